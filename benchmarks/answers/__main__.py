"""How many answers are right in a model's own words and under a guide, and how many the guide spoils.

A case has a `prompt`; a `schema`, `options`, `regex` or `grammar`; the right `value`; and `free`, a regex that a right
answer in the model's own words contains. An answer is spoiled if it is right in those words and wrong under the guide.
"""

import argparse
import contextlib
import json
import re
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.transformers_loop import TransformersLoop, counted_passes
from gen_client import Choice, Grammar, Json, MaskClient, Regex, generate
from harness.tables import print_header, print_row

GUIDES = {"schema": Json, "options": Choice, "regex": Regex, "grammar": Grammar}
OWN_WORDS, GUIDED_TOKENS, PEER_BATCH = 36, 64, 20


def is_right(text, case):
    with contextlib.suppress(ValueError):
        return (json.loads(text) if "schema" in case else text) == case["value"]
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--batch-size", type=int, default=1, help="ours; at 1, the passes are each question's own")
    parser.add_argument("--split", choices=("tuning", "reported"), default="reported", help="choose on tuning only")
    arguments = parser.parse_args()
    lines = Path(__file__).with_name(f"{arguments.split}.jsonl").read_text(encoding="utf-8").splitlines()
    cases = list(map(json.loads, lines))
    prompts = [case["prompt"] for case in cases]
    guides = [kind(case[key]) for case in cases for key, kind in GUIDES.items() if key in case]
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)

    own = TransformersLoop(model, tokenizer, PEER_BATCH, OWN_WORDS).freely(prompts)
    knows = [bool(re.search(case["free"], each.text, re.IGNORECASE)) for case, each in zip(cases, own, strict=True)]

    def report(name, texts, passes):
        right = list(map(is_right, texts, cases))
        print_row(name, sum(right), sum(known and not kept for known, kept in zip(knows, right, strict=True)), passes)

    print_header(f"{arguments.model}, {len(cases)} questions", "Right", "Spoiled", "Passes")
    print_row("In its own words", sum(knows), "", sum(each.token_count for each in own))
    masked = TransformersLoop(model, tokenizer, PEER_BATCH, GUIDED_TOKENS).with_llguidance(prompts, guides)
    report("llguidance", [each.text for each in masked], sum(each.token_count for each in masked))
    for name, weigh in (("`weigh=False`", False), ("The defaults", True)):
        options = {
            "weigh": weigh,
            "do_sample": False,
            "max_new_tokens": GUIDED_TOKENS,
            "batch_size": arguments.batch_size,
        }
        with counted_passes(model) as passes:
            results = generate(model, MaskClient(tokenizer), prompts, guide=guides, **options)
        report(name, [result.text for result in results], len(passes))


if __name__ == "__main__":
    main()
