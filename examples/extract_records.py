"""Extract a record from each line of a file, in batches, with a confidence for each field.

Usage: python examples/extract_records.py [FILE], where each line of FILE is a prompt in JSON.
"""

import json
import math
import sys
from pathlib import Path

from pydantic import BaseModel, Field, field_validator
from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import InvalidOutput, Json, MaskClient, generate, read_prompt_lines

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))


class Order(BaseModel):
    customer: str = Field(max_length=24)
    quantity: int = Field(ge=0, le=9999)

    @field_validator("quantity")
    @classmethod
    def is_in_stock(cls, quantity):
        if quantity > 100:
            raise ValueError("only 100 are in stock")
        return quantity


path = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("orders.jsonl")
lines = read_prompt_lines(path.read_bytes())
prompts = {line.number: line.prompt for line in lines if line.error is None}
results = generate(model, client, prompts.values(), guide=Json(Order), fit=True, max_new_tokens=48, progress=True)
by_line = dict(zip(prompts, results, strict=True))

for line in lines:
    record = {"error": line.error}
    if result := by_line.get(line.number):
        try:
            order = result.value.model_dump()
            confidence = {name: round(math.exp(result.fields[f"/{name}"].logprob), 3) for name in order}
            record = {"order": order, "confidence": confidence}
        except InvalidOutput as error:
            record = {"error": error.reason}
    print(json.dumps({"line": line.number, **record}))
