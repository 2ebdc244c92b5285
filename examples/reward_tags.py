"""Free text in which each <v> must be followed by a verdict or a score, and then by </v>."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import AnyOf, Choice, Json, MaskClient, Tag, Tagged, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

verdict = AnyOf(Choice(["接受", "拒绝"]), Json({"type": "integer", "minimum": 0, "maximum": 100}))
guide = Tagged(Tag("<v>", verdict, "</v>"))

prompt = "Claim: 2 + 2 = 4. Score: <v>100</v>\nClaim: 2 + 2 = 9. Score: <v>0</v>\nClaim: 3 + 3 = 6. Score: <v>"
# The prompt ends with the trigger, and `prefix` tells the guide so.
result = generate(model, client, prompt, raw=True, guide=guide, prefix="<v>", stop="\n", max_new_tokens=24)
print(result.text.strip())
print("Verdicts:", result.value)
