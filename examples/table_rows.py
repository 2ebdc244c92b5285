"""Use one row schema for many tables, and stream JSON Lines until there are enough."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Json, MaskClient, Repeat, stream

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

word, number = {"type": "string", "pattern": "^[A-Z][a-z]{2,9}$"}, {"type": "integer", "minimum": 0, "maximum": 9999}
row = Json({"type": "object", "properties": {"a": word, "b": number, "c": word}, "required": ["a", "b", "c"]})

for table, names in {"cities": ["city", "founded", "country"], "pets": ["name", "age"]}.items():
    guide = Repeat(row.with_fields(names), separator="\n", endless=True)
    prompt = f"List {table} as JSON Lines, with the keys {', '.join(names)}."
    text = ""
    for piece in stream(model, client, prompt, guide=guide, max_new_tokens=4096):
        text += piece
        if text.count("\n") == 2:
            break
    print(*text.split("\n")[:2], sep="\n")
