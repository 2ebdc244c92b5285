"""The token budget on a corpus: whether uniform choices always finish in time, and what an idle budget costs."""

import argparse
import json
import time
from collections import Counter

import numpy as np
from jsonschema import Draft202012Validator, validators
from referencing import Registry

from gen_client import GuideError, Json, MaskClient
from harness import corpus
from harness.tables import table
from harness.walks import walk
from harness.workload import Replay, accepted, load_tokenizer, mask_rows

IDLE_BUDGET = 4096


def outcome(client, case, max_tokens, rng):
    try:
        compiled = client.compile(Json(case.schema, extra_keys=True))
    except GuideError:
        return "does not compile"
    try:
        matcher = compiled.matcher(max_tokens=max_tokens)
    except GuideError:
        return "does not fit"
    tokens = walk(matcher, lambda allowed: allowed[rng.integers(len(allowed))], max_tokens)
    if not matcher.is_finished:
        return "FAULT: unfinished"
    text = client.tokenizer.decode(tokens[:-1], clean_up_tokenization_spaces=False)
    judge = validators.validator_for(case.schema, default=Draft202012Validator)(case.schema, registry=Registry())
    value = json.loads(text)
    try:
        error = next(judge.iter_errors(value), None)
    except Exception:
        return "jsonschema cannot read the schema"
    if error:
        print(case.name, error.validator, ascii(error.message[:200]))
    return "FAULT: invalid" if error else "valid"


def step_micros(tokenizer, cases, max_tokens):
    """The mean cold and warm step, in a new engine."""
    client = MaskClient(tokenizer)
    (mask,), seconds = mask_rows(client, 1), [0.0, 0.0]
    for case in cases:
        compiled = client.compile(case.guide)
        for replay in range(2):
            matcher, began = compiled.matcher(max_tokens=max_tokens), time.perf_counter()
            for token in case.tokens:
                matcher.fill_mask(mask)
                matcher.advance(token)
            seconds[replay] += time.perf_counter() - began
    return np.array(seconds) * 1e6 / sum(len(case.tokens) for case in cases)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    corpus.add_arguments(parser, every=5)
    parser.add_argument("--max-tokens", type=int, default=96)
    arguments = parser.parse_args()
    cases, tokenizer = corpus.read(arguments.corpus, arguments.every), load_tokenizer(arguments.tokenizer)
    client, rng = MaskClient(tokenizer), np.random.default_rng(0)
    counts = Counter(outcome(client, case, arguments.max_tokens, rng) for case in cases)
    title = f"{len(cases):,} schemas, max_tokens={arguments.max_tokens}"
    table([title, ""], ((name, f"{count:,}") for name, count in counts.most_common()))

    replays = (Replay(c.schema, tokenizer.encode(c.accept[0], add_special_tokens=False)) for c in cases if c.accept)
    short = [case for case in accepted(client, replays) if len(case.tokens) < IDLE_BUDGET // 2]
    plain, idle = (np.min([step_micros(tokenizer, short, n) for _ in range(3)], axis=0) for n in (None, IDLE_BUDGET))
    rows = [
        (name, f"{without:.2f}", f"{within:.2f}", f"{within / without:.2f}")
        for name, without, within in zip(("cold", "warm"), plain, idle, strict=True)
    ]
    table(["Mean step, µs", "No budget", f"max_tokens={IDLE_BUDGET}", "Ratio"], rows)


if __name__ == "__main__":
    main()
