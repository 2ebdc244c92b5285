"""Extract a record whose every field is word for word from the document, and show where each one stands."""

from typing import Annotated

from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Json, MaskClient, Quote, generate

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
client = MaskClient(AutoTokenizer.from_pretrained(NAME))

LEASE = "The tenant is Maria Okafor. The flat is in Leeds. The rent is 950 pounds a month."
Quoted = Annotated[str, Quote(LEASE), Field(max_length=40)]


class Lease(BaseModel):
    tenant_name: Quoted
    city: Quoted
    monthly_rent: Quoted


prompt = f"{LEASE}\n\nWho is the tenant, in which city, and what is the monthly rent?"
lease = generate(model, client, prompt, guide=Json(Lease), max_new_tokens=80, fit=True).value
for name, quote in lease:
    start = LEASE.index(quote)
    print(f"{name} = {quote!r}, from characters {start} to {start + len(quote)}")
