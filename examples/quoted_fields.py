"""Extract a record in which each field comes with a quote that is certain to be in the document."""

from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Json, MaskClient, Quote, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

LEASE = "The tenant is Maria Okafor. The flat is in Leeds. The rent is 950 pounds a month."
Value = TypeVar("Value")


class Cited(BaseModel, Generic[Value]):
    # The quote comes first, so that the model writes the value with its evidence before it.
    quote: Annotated[str, Quote(LEASE), Field(max_length=40)]
    value: Value


class Lease(BaseModel):
    tenant: Cited[Annotated[str, Field(max_length=30)]]
    city: Cited[Annotated[str, Field(max_length=30)]]
    rent: Cited[int]


prompt = f"{LEASE}\n\nGive the tenant, the city and the rent, each with the sentence that says so."
lease = generate(model, client, prompt, guide=Json(Lease), max_new_tokens=120, fit=True).value
for name, field in lease:
    start = LEASE.index(field.quote)
    print(f"{name} = {field.value!r}, from characters {start} to {start + len(field.quote)}: {field.quote!r}")
