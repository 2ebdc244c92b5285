"""Make a model think longer, by replacing the end of its reasoning up to three times."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import MaskClient, Replace, stream

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

# A reasoning model writes these tags by itself. This one learns them from the prompt.
prompt = """Q: What is 2 + 3?
<think>2 and 3 make 5.</think> A: 5
Q: What is 9 - 4?
<think>9 less 4 is 5.</think> A: 5
Q: What is 6 + 7?
<think>"""
wait = Replace("</think>", "\nWait, but", max_replacements=3)
for piece in stream(model, client, prompt, raw=True, rewrite=[wait], stop=r"A: \d+", max_new_tokens=60):
    print(piece, end="", flush=True)
print()
