"""The generation client: how its costs grow with the output, and what renaming, budgets and a full batch give.

`growth` and `renaming` are timings, on the Tekken vocabulary. `budget` is a count, on SmolLM2-135M-Instruct,
and `refilling` times that model.
"""

import argparse
import functools
import itertools
import json
import random
import statistics
import time
from collections import Counter

import torch
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM

from gen_client import InvalidOutput, Json, MaskClient, Regex, RegexStoppingCriteria, find_spans, generate
from harness import workload
from harness.tables import table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT, LONG = 800, 8000
WINDOW = 200
"""A time at some length is the mean over this many steps before it, so that occasional long ones count."""


@functools.cache
def client_for(name):
    return MaskClient(workload.load_tokenizer(name))


@functools.cache
def small_model():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def step_means(step, ids, scores):
    """The mean time of a step near SHORT and near LONG new tokens. The first token is the prompt."""
    times = [seconds(step, ids[:, :length], scores) for length in range(1, LONG + 2)]
    return [statistics.mean(times[end - WINDOW : end]) for end in (SHORT, LONG)]


def growth():
    client, rng = client_for("tekken"), random.Random(0)
    tokenizer = client.tokenizer
    records = [{"note": " ".join(rng.choices(workload.WORDS, k=6)), "count": rng.randrange(999)} for _ in range(600)]
    ids = torch.tensor([[1, *tokenizer.encode(json.dumps(records), add_special_tokens=False)]])
    scores = torch.randn(1, len(tokenizer))
    record = {"type": "object", "properties": {"note": {"type": "string"}, "count": {"type": "integer"}}}
    guide = client.compile(Json({"type": "array", "items": record}))

    def stop(pattern):
        return lambda: step_means(RegexStoppingCriteria(tokenizer, pattern, prompt_length=1), ids, scores)

    def spans():
        return [seconds(find_spans, ids[0, 1 : 1 + length], tokenizer, r"\d+") for length in (SHORT, LONG)]

    measures = {
        "A stop check, `Final choice: [YN]`": stop("Final choice: [YN]"),
        "A stop check, with a match open from the start: `(?s)note.*?</answer>`": stop("(?s)note.*?</answer>"),
        "A processor step": lambda: step_means(guide.logits_processor(), ids, scores),
        "Finding all spans of `\\d+` (linear is 10)": spans,
    }
    rows = []
    for name, measure in measures.items():
        short, long = map(statistics.median, zip(*(measure() for _ in range(5)), strict=True))
        rows.append([name, f"{short * 1e6:,.1f}", f"{long * 1e6:,.1f}", f"{long / short:.2f}"])
    table(["", f"At {SHORT} tokens, µs", f"At {LONG:,} tokens, µs", "Ratio"], rows)


def renaming():
    client, rng = client_for("tekken"), random.Random(0)
    kinds = [
        *({"type": name} for name in ("string", "integer", "number", "boolean")),
        {"type": "string", "format": "date"},
        {"type": "string", "maxLength": 40},
        {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{4}$"},
        {"type": "integer", "minimum": 0, "maximum": 120},
        {"enum": ["low", "medium", "high"]},
        {"type": "array", "items": {"type": "string"}},
    ]
    properties = {f"field{index}": kind for index, kind in enumerate(kinds)}
    row = Json({"type": "object", "properties": properties, "required": list(properties)})
    (mask,) = workload.mask_rows(client, 1)
    client.compile(row).matcher().fill_mask(mask)
    pairs = ["_".join(pair) for pair in itertools.product(workload.WORDS, repeat=2)]

    def rename(names):
        client.compile(row.with_fields(names)).matcher().fill_mask(mask)

    percentiles = statistics.quantiles([seconds(rename, rng.sample(pairs, 10)) for _ in range(500)], n=100)
    figures = [f"{percentiles[at] * 1e3:.2f}" for at in (49, 98)]
    table(["", "Median, ms", "p99, ms"], [["From `with_fields` with ten new names to the first mask", *figures]])


class Answer(BaseModel):
    title: str
    summary: str
    keywords: list[str] = Field(min_length=1)
    confidence: int = Field(ge=0, le=100)


def is_valid(result):
    try:
        return isinstance(result.value, Answer)
    except InvalidOutput:
        return False


def budget(max_new_tokens=48):
    topics = ["tides", "chess", "Lisbon", "vaccines", "jazz", "compilers", "bread", "inflation", "owls", "glaciers"]
    forms = [
        "Explain {}.",
        "What is the history of {}?",
        "Tell a joke about {}.",
        "Name a book on {}.",
        "{}: why care?",
    ]
    prompts = [form.format(topic) + " Answer in JSON." for topic in topics for form in forms]
    options = {"guide": Json(Answer), "max_new_tokens": max_new_tokens, "batch_size": 25}
    rows = []
    for fit in (False, True):
        results = generate(small_model(), client_for(MODEL), prompts, fit=fit, **options)
        reasons = Counter(result.finish_reason for result in results)
        counts = [reasons[reason] for reason in ("complete", "budget", "length")]
        rows.append([f"`fit={fit}`", f"{sum(map(is_valid, results))} of {len(prompts)}", *counts])
    table([f"`max_new_tokens={max_new_tokens}`", "Valid values", "`complete`", "`budget`", "`length`"], rows)


def refilling(size=8):
    """One call for each batch is what `generate` would do without it."""
    rng, client, passes = random.Random(0), client_for(MODEL), Counter()
    counts = [rng.choice([2, 3, 4, 6, 8, 12, 20, 40]) for _ in range(8 * size)]
    prompts = [f"Here are {count} words about the {rng.choice(workload.WORDS)}:" for count in counts]
    guides = [client.compile(Regex(f"( [a-z]{{2,9}}){{{count}}}")) for count in counts]
    rows, outputs = [], []
    for name, step in (("One batch after another", size), ("A batch that is kept full", len(prompts))):
        started, results = time.process_time(), []
        with small_model().register_forward_pre_hook(lambda *_, key=name: passes.update([key])):
            for at in range(0, len(prompts), step):
                part = slice(at, at + step)
                results += generate(small_model(), client, prompts[part], guide=guides[part], raw=True, batch_size=size)
        outputs.append([result.token_ids for result in results])
        same = sum(map(list.__eq__, outputs[0], outputs[-1]))
        rows.append([name, passes[name], f"{time.process_time() - started:.1f}", same])
    table([f"{len(prompts)} lists of 2 to 40 words", "Forward passes", "Processor time, s", "Same output"], rows)


def main():
    parts = {part.__name__: part for part in (growth, renaming, budget, refilling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
