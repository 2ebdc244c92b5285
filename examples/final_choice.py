"""Let a model reason, stop at its verdict, and read the probability of both verdicts."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Choice, Concat, MaskClient, Text, generate, score

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

VERDICT = r"Final choice: (Yes|No)"
question = 'Is Lisbon in Portugal? Give a reason, then write "Final choice: Yes" or "Final choice: No".'
# The stop is all that a capable model needs. The guide brings a small one to a verdict after 24 tokens at most.
guide = Concat(Text(until="Final choice: ", max_tokens=24), Choice(["Yes", "No"]), Text())
result = generate(model, client, question, guide=guide, stop=VERDICT)
print(result.text)

verdict = result.spans(VERDICT)[0].group(1)
print(f"{verdict.text!r} is tokens {verdict.start}:{verdict.end}, with log-probability {verdict.logprob:.2f}")

reasoning = result.text.removesuffix(verdict.text)
chat = [{"role": "user", "content": question}, {"role": "assistant", "content": reasoning}]
for option in score(model, client, chat, ["Yes", "No"]):
    print(f"P({option.option}) = {option.probability:.3f}")
