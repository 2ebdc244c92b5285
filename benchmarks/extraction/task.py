"""The schemas, the documents and the marking. The documents are model-written, and their answers model-labelled."""

import json
from pathlib import Path


def _schema(required, **properties):
    return {"type": "object", "properties": properties, "required": required.split(), "additionalProperties": False}


SCHEMAS = {
    "invoice": _schema(
        "vendor invoice_number total currency",
        vendor={"type": "string", "description": "The business that issued the invoice"},
        invoice_number={"type": "string"},
        due_date={"type": "string", "format": "date"},
        purchase_order={"type": "string", "description": "The customer's PO number"},
        total={"type": "number", "description": "The amount to pay, with tax"},
        currency={"enum": ["USD", "EUR", "GBP"]},
    ),
    "job": _schema(
        "title company contract",
        title={"type": "string", "description": "The job title"},
        company={"type": "string"},
        city={"type": "string"},
        salary={"type": "integer", "description": "Dollars a year"},
        years_experience={"type": "integer", "description": "The years of experience asked for"},
        contract={"enum": ["full-time", "part-time", "internship"]},
    ),
    "booking": _schema(
        "name guests time",
        name={"type": "string", "description": "Whose booking it is"},
        phone={"type": "string"},
        allergy={"type": "string", "description": "The food to avoid"},
        guests={"type": "integer", "description": "The number of people"},
        time={"type": "string", "pattern": "^[0-2][0-9]:[0-5][0-9]$"},
        seating={"enum": ["inside", "outside", "bar"]},
    ),
}
_NAMES = {"invoice": "invoice", "job": "job posting", "booking": "restaurant booking"}
SPLITS = ("tuning", "reported")


def documents(split):
    lines = Path(__file__).with_name(f"{split}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def prompt(document):
    return f"Extract the details of this {_NAMES[document['domain']]} as JSON.\n\n{document['text']}"


def marks(document, text):
    """For each key of the schema, whether it is right. One that the document lacks is right if left out or empty."""
    keys = SCHEMAS[document["domain"]]["properties"]
    try:
        value = json.loads(text)
    except json.JSONDecodeError:
        return [False] * len(keys)
    return [_plain(value.get(key, "")) == _plain(document["answer"].get(key, "")) for key in keys]


def slips(document, text):
    """How many keys that the document lacks have a value, and how many that it has lack one."""
    try:
        given = {key for key, value in json.loads(text).items() if _plain(value) != ""}
    except json.JSONDecodeError:
        return 0, 0
    return len(given - document["answer"].keys()), len(document["answer"].keys() - given)


def _plain(value):
    return value.strip().casefold() if isinstance(value, str) else value
