"""The share of fields that a small model extracts correctly, under our defaults and llguidance's masks."""

import argparse
import functools
from statistics import mean

from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.extraction.task import SCHEMAS, SPLITS, documents, marks, prompt, slips
from benchmarks.transformers_loop import TransformersLoop
from gen_client import Json, MaskClient, generate
from harness.tables import table

MAX_NEW_TOKENS = 128
BATCH_SIZE = 30


def ours(model, tokenizer, cases, **options):
    options |= {"batch_size": BATCH_SIZE, "max_new_tokens": MAX_NEW_TOKENS, "do_sample": False}
    results = generate(model, MaskClient(tokenizer), map(prompt, cases), guide=guides(cases), **options)
    return [result.text for result in results]


def guides(cases):
    return [Json(SCHEMAS[case["domain"]]) for case in cases]


def with_llguidance(model, tokenizer, cases):
    loop = TransformersLoop(model, tokenizer, BATCH_SIZE, MAX_NEW_TOKENS)
    return [output.text for output in loop.with_llguidance(list(map(prompt, cases)), guides(cases))]


SETTINGS = {"defaults": ours, "weigh=False": functools.partial(ours, weigh=False), "llguidance": with_llguidance}


def shares(cases, texts):
    marked = [(case["domain"], mark) for case, text in zip(cases, texts, strict=True) for mark in marks(case, text)]
    return [f"{mean(mark for domain, mark in marked if name in (domain, None)):.1%}" for name in [*SCHEMAS, None]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--split", choices=SPLITS, default="reported", help="choose defaults on the tuning split only")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    tokenizer, cases = AutoTokenizer.from_pretrained(arguments.model), documents(arguments.split)
    outputs = ((name, SETTINGS[name](model, tokenizer, cases)) for name in arguments.settings)
    rows = (
        (name, *shares(cases, texts), *map(sum, zip(*map(slips, cases, texts), strict=True))) for name, texts in outputs
    )
    table(["Fields right", *SCHEMAS, "all", "made up", "missed"], rows)


if __name__ == "__main__":
    main()
