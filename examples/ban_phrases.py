"""Keep stock phrases out of a story, however they are split into tokens."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Ban, MaskClient, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

prompt = "Begin a fairy tale about a lighthouse."
stock = Ban(["Once upon a time", "nestled", "a testament to", "In the heart of", "Little did"])
print("As it comes:", generate(model, client, prompt, max_new_tokens=16).text)
print("With the ban:", generate(model, client, prompt, rewrite=[stock], max_new_tokens=16).text)
