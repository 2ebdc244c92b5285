"""Forward passes and processor time for whole generations, on one thread, beside transformers' own loop.

`extraction` races llguidance's masks, `poem` is text that drafts cannot guess, and `overhead` is the time between the
passes. `tools` races the unguided model on the Berkeley Function Calling Leaderboard, whose data is in the bfcl-eval
package: give its folder as --bfcl.
"""

import argparse
import contextlib
import functools
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.extraction.task import SCHEMAS, documents, prompt
from benchmarks.kinds.cases import KINDS
from benchmarks.transformers_loop import TransformersLoop, counted_passes, seconds_outside_passes
from gen_client import InvalidOutput, Json, MaskClient, Tools, generate
from harness.tables import table

LIMIT = 160
CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")


class Race:
    """The sides take turns, a batch each, so that they share the machine's ups and downs."""

    def __init__(self, arguments):
        self.model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
        self.tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        self.client, self.size = MaskClient(self.tokenizer), arguments.batch_size
        self.peer = TransformersLoop(self.model, self.tokenizer, self.size, LIMIT)

    def ours(self, prompts, guides, **options):
        options |= {"do_sample": False, "max_new_tokens": LIMIT, "batch_size": self.size}
        return generate(self.model, self.client, prompts, guide=guides, **options)

    @contextlib.contextmanager
    def measured(self, totals):
        start = time.process_time()
        with counted_passes(self.model) as passes:
            yield
        totals.update(passes=len(passes), seconds=time.process_time() - start)


def report(title, sides):
    """The last side is the one to compare with."""
    *_, base = sides.values()

    def row(name, own):
        ratios = (own[key] / own["tokens"] / (base[key] / base["tokens"]) for key in ("passes", "seconds"))
        return [name, own["tokens"], own["passes"], f"{own['seconds']:.1f}", *(f"{ratio:.2f}" for ratio in ratios)]

    table([title, "Tokens", "Passes", "Time, s", "Passes a token", "Time a token"], map(row, sides, sides.values()))


def extraction(race, arguments):
    cases, sides = documents("reported")[:: arguments.every], {"maskwire": Counter(), "llguidance": Counter()}
    _ = race.peer.llguidance_vocabulary
    for at in range(0, len(cases), race.size):
        batch = cases[at : at + race.size]
        guides = [Json(SCHEMAS[case["domain"]]) for case in batch]
        # Both sides get the same prompt, which names the keys.
        prompts = [
            f"{prompt(case)}\n\nThe keys are {', '.join(SCHEMAS[case['domain']]['properties'])}." for case in batch
        ]
        with race.measured(sides["maskwire"]):
            sides["maskwire"]["tokens"] += sum(
                len(each.token_ids) for each in race.ours(prompts, guides, describe=False)
            )
        with race.measured(sides["llguidance"]):
            sides["llguidance"]["tokens"] += sum(
                each.token_count for each in race.peer.with_llguidance(prompts, guides)
            )
    report(f"{len(cases)} extractions, {race.size} at a time", sides)


def poem(race, arguments):
    guide = Json({"type": "object", "properties": {"poem": {"type": "string"}}, "required": ["poem"]})
    sides = {"With drafts": Counter(), "`jump_forward=False`": Counter()}
    topics = ("the sea", "autumn", "an old bicycle", "a city at night")
    asked = [f'Write a poem about {topic}, as JSON with the key "poem".' for topic in topics]
    for at in range(0, len(asked), race.size):
        for totals, jumps in zip(sides.values(), (True, False), strict=True):
            with race.measured(totals):
                results = race.ours(asked[at : at + race.size], guide, jump_forward=jumps)
                totals["tokens"] += sum(len(each.token_ids) for each in results)
    report(f"4 poems in a JSON string, {race.size} at a time", sides)


def overhead(race, arguments):
    """The model is asked to write a text of each kind again, with and without its guide."""
    rng, rows = random.Random(0), []
    for name, make in KINDS.items():
        cases, costs = [make(rng, False) for _ in range(race.size * 4)], []
        asked = [f"Write this again, exactly:\n\n{case.text}" for case in cases]
        for guides in ([race.client.compile(case.guide) for case in cases], [None] * len(cases)):
            run = functools.partial(generate, race.model, race.client, do_sample=False, max_new_tokens=48)
            run(asked[0], guide=guides[0])  # The first use builds what a process keeps for its vocabulary.
            later = functools.partial(run, asked[1:], guide=guides[1:], batch_size=race.size)
            costs.append(seconds_outside_passes(race.model, later) * 1e6)
        rows.append([name, *(f"{cost:.0f}" for cost in costs), f"{costs[0] / costs[1]:.1f}"])
    table(["Outside the passes, µs a token", "Guided", "Unguided", "Ratio"], rows)


def bfcl_cases(folder, every):
    def lines(path):
        return list(map(json.loads, path.read_text(encoding="utf-8").splitlines())) if path.exists() else []

    for category in CATEGORIES:
        (questions,) = Path(folder).glob(f"data/BFCL_v?_{category}.json")
        answers = {
            each["id"]: each["ground_truth"] for each in lines(questions.parent / "possible_answer" / questions.name)
        }
        yield from (case | {"calls": answers.get(case["id"], [])} for case in lines(questions)[::every])


def fits(value, accepted):
    """As BFCL compares: a string without case, spaces or punctuation, and each member among its accepted values."""
    if isinstance(accepted, dict):
        is_shaped = isinstance(value, dict) and value.keys() <= accepted.keys()
        return is_shaped and all(any(fits(value.get(key, ""), one) for one in ones) for key, ones in accepted.items())
    if isinstance(accepted, list):
        return isinstance(value, list) and len(value) == len(accepted) and all(map(fits, value, accepted))
    if isinstance(accepted, str) and isinstance(value, str):
        return re.sub(r"[\W_]", "", value.lower()) == re.sub(r"[\W_]", "", accepted.lower())
    return value == accepted


def are_right(calls, expected):
    def is_made(wanted):
        return any(name in wanted and fits(arguments, wanted[name]) for name, arguments in calls)

    return calls is not None and len(calls) == len(expected) and all(map(is_made, expected))


def unguided_calls(text):
    with contextlib.suppress(ValueError, KeyError, TypeError):
        calls = map(json.loads, re.findall(r"<tool_call>(.*?)(?:</tool_call>|\Z)", text, re.DOTALL))
        return [(call["name"], call["arguments"]) for call in calls]


def guided_calls(result):
    with contextlib.suppress(InvalidOutput):
        return [(call.name, call.arguments) for call in result.tool_calls]


def tools(race, arguments):
    sides, counts = {"maskwire": Counter(), "Unguided": Counter()}, Counter()
    for case in bfcl_cases(arguments.bfcl, arguments.every * 5):
        asked, guide, own = case["question"][0][-1]["content"], Tools(case["function"]), (Counter(), Counter())
        with race.measured(own[0]):
            result = race.ours(asked, guide)
        with race.measured(own[1]):
            (free,) = race.peer.freely([asked], tools=guide.definitions)
        guided, unguided = (
            are_right(calls, case["calls"]) for calls in (guided_calls(result), unguided_calls(free.text))
        )
        counts.update(questions=1, guided=guided, unguided=unguided, spoiled=unguided and not guided)
        if guided_calls(result):
            for totals, added, tokens in zip(
                sides.values(), own, (len(result.token_ids), free.token_count), strict=True
            ):
                totals.update(added, tokens=tokens)
    table(["Questions", "Right, guided", "Right, unguided", "Spoiled"], [counts.values()])
    report("The answers that are calls", sides)


def main():
    parts = {part.__name__: part for part in (extraction, poem, overhead, tools)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--every", type=int, default=3, help="take every Nth document, and every 5Nth question")
    parser.add_argument("--bfcl", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    if "tools" in (arguments.only or ()) and arguments.bfcl is None:
        parser.error("tools needs --bfcl")
    torch.set_num_threads(1)
    race = Race(arguments)
    for name in arguments.only or [name for name in parts if name != "tools" or arguments.bfcl]:
        parts[name](race, arguments)


if __name__ == "__main__":
    main()
