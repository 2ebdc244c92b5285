"""Sends a server many schemas, and has `jsonschema` judge what comes back."""

import json
import os
import random
from collections import Counter
from pathlib import Path

import jsonschema
import openai

from harness import corpus, workload
from serving.servers import together

MAX_TOKENS = 64


def schemas():
    """Evenly spaced through CORPUS, or else made up."""
    count = int(os.environ.get("SCHEMAS", "200"))
    if path := os.environ.get("CORPUS"):
        entries = corpus.read(Path(path))
        return [entries[at * len(entries) // count].schema for at in range(count)]
    return made_up(count)


def made_up(count, seed=0):
    rng = random.Random(seed)
    return [workload.made_up(rng)[0] for _ in range(count)]


def is_valid(text, schema):
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(json.loads(text))
    except json.JSONDecodeError:
        return False


def outcome(server, schema, fit):
    try:
        choice = server.ask("Give an example", schema=schema, max_tokens=MAX_TOKENS, fit=fit)
    except openai.BadRequestError as error:
        return ("does not fit" if "shortest known output" in error.message else "refused"), error.message
    except openai.APIError as error:
        return "server error", error.message
    text = choice.message.content or ""
    return "valid" if is_valid(text, schema) else "cut short" if choice.finish_reason == "length" else "invalid", text


def count_outcomes(server, label, *, fit):
    outcomes = together(lambda schema: outcome(server, schema, fit), schemas())
    counts = Counter(kind for kind, _ in outcomes)
    print(f"\n{server.kind}, {label}: {dict(counts.most_common())}")
    for at, (kind, detail) in enumerate(outcomes):
        if fit and kind not in ("valid", "does not fit"):
            print(f"  schema {at}, {kind}: {detail[:300]}")
    return counts
