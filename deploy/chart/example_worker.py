"""A generation worker that takes its masks from the service."""

import os

import torch
from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from gen_client import Json, MaskClient, generate


class Person(BaseModel):
    name: str
    age: int


model = AutoModelForCausalLM.from_pretrained(os.environ["MODEL"]).to("cuda" if torch.cuda.is_available() else "cpu")
with MaskClient(
    AutoTokenizer.from_pretrained(os.environ["MODEL"]),
    target=os.environ["MASKS_TARGET"],
    token=os.environ.get("MASKS_TOKEN"),
    tls_ca=os.environ.get("MASKS_TLS_CA"),
    tls_cert=os.environ.get("MASKS_TLS_CERT"),
    tls_key=os.environ.get("MASKS_TLS_KEY"),
    allow_insecure=os.environ.get("MASKS_ALLOW_INSECURE") == "true",
) as client:
    result = generate(model, client, "Maria Lopez is 34. Who is she?", guide=Json(Person), max_new_tokens=48, fit=True)
print(result.value.model_dump_json())
