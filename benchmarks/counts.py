"""Regexes with counts inside counts, each written in six ways, which should all compile and cost about the same.

The regexes are model-written: 25 shapes, each at 8 sizes. A step is a mask and an advance, on the first replay of a
text, in processor time. Each way of writing has a new client for each size, so that none finds another's indices.
"""

import argparse
import itertools
import json
import random
import re
import time
from statistics import mean, median
from typing import NamedTuple

from gen_client import AnyOf, Concat, Grammar, GuideError, Json, MaskClient, Regex, Repeat, StructuralTag
from harness.tables import print_header, print_row
from harness.workload import load_tokenizer, mask_rows

PROSE = (
    "The ferry leaves at nine and comes back before the evening tide. An audit of 1987 found that 42 of its lamps, "
    "most of them on the lower deck, had never been lit. Passengers who bring bicycles should board first, since the "
    "ramp is narrow and the crew needs time. In winter the crossing takes about 55 minutes. "
)
QUICK_SECONDS, SLOW_SECONDS, WIDEST_RATIO = 50e-6, 5e-3, 5


class OneCharacter(NamedTuple):
    """A class, in syntax that means the same to every front end."""

    text: str


class Times(NamedTuple):
    """In a shape, a string is a literal, a tuple is a sequence and a list is a choice."""

    part: object
    least: int
    most: int | None


ANY, LETTER, LOWER, UPPER, DIGIT, WORD, FILLED, BLANK, CELL, CLAUSE = map(
    OneCharacter,
    (
        *(r"[^\n\r]", "[a-zA-Z]", "[a-z]", "[A-Z]", "[0-9]", "[a-zA-Z0-9_]"),
        *(r"[^ \n]", r"[ \n]", r"[^,\n]", r"[^.!?\n]"),
    ),
)


def maybe(part):
    return Times(part, 0, 1)


def shapes(inner, least, most):
    """`inner` bounds a stretch of text, and `least` and `most` the number of stretches."""
    short = max(inner // 8, 4)
    line, word, number = Times(ANY, 1, inner), Times(LETTER, 1, short), Times(DIGIT, 1, 4)

    def several(*item):
        return Times(item, least, most)

    return {
        "lines": several(line, maybe("\n")),
        "ended lines": several(line, "\n"),
        "long lines": several(Times(ANY, 5, inner), maybe("\n")),
        "bullets": several("- ", line, maybe("\n")),
        "numbered": several(number, ". ", line, "\n"),
        "words": several(word, maybe(" ")),
        "spaced words": (word, several(" ", word)),
        "word limit": several(Times(FILLED, 1, None), Times(BLANK, 0, None)),
        "titles": several(maybe(UPPER), Times(LOWER, 1, short), maybe(" ")),
        "sentences": several(UPPER, Times(CLAUSE, 3, inner), OneCharacter("[.!?]"), maybe(" ")),
        "cells": several(Times(CELL, 0, inner), maybe(",")),
        "rows": several(Times((Times(CELL, 1, short), ","), 2, 5), number, "\n"),
        "pairs": several(Times(WORD, 1, short), ": ", line, maybe("\n")),
        "paragraphs": several(Times((line, "\n"), 1, 4), maybe("\n")),
        "lines of words": several(Times((word, maybe(" ")), 1, 8), "\n"),
        "path": several("/", Times(WORD, 1, short)),
        "host": (several(LOWER, Times(WORD, 0, short), "."), Times(LOWER, 2, 6)),
        "numbers": several(Times(DIGIT, 1, short), maybe(",")),
        "words or numbers": several([word, number], Times(BLANK, 0, 2)),
        "quoted": several("'", Times([OneCharacter("[^']"), "''"], 1, inner), "'", maybe(" ")),
        "keyword": (Times(ANY, 0, inner), "audit", Times(ANY, 0, inner + 100), several("\n", line)),
        "heading": (Times(ANY, 1, inner), maybe("\n"), several(word, maybe(" "))),
        "last word": (several(word, maybe(" ")), Times(LETTER, 2, short), "."),
        "tags": several("<b>", Times(OneCharacter("[^<]"), 1, inner), "</b>", Times(BLANK, 0, 3)),
        "turns": several(["Q: ", "A: "], line, Times("\n", 1, 2)),
    }


SIZES = [(20, 1, 5), (60, 2, 8), (100, 3, 10), (200, 1, 10), (80, 9, 40), (200, 9, 200), (300, 0, 50), (1000, 1, 500)]


def fold(shape, literal, character, sequence, choice, times):
    def build(part):
        if isinstance(part, str | OneCharacter):
            return literal(part) if isinstance(part, str) else character(part.text)
        if isinstance(part, Times):
            return times(build(part.part), part.least, part.most)
        return (choice if isinstance(part, list) else sequence)([build(inner) for inner in part])

    return build(shape)


def as_text(shape, literal, character, space):
    """The three syntaxes differ only in their leaves, and in what stands between those."""
    return fold(
        shape,
        literal,
        character,
        space.join,
        lambda options: f"({'|'.join(options)})",
        lambda part, least, most: f"({part}){{{least},{'' if most is None else most}}}",
    )


def as_regex(shape):
    return as_text(shape, lambda text: text.replace(".", r"\.").replace("\n", r"\n"), str, "")


def as_tag(shape):
    return fold(
        shape,
        lambda text: {"type": "const_string", "value": text},
        lambda text: {"type": "regex", "pattern": text},
        lambda parts: {"type": "sequence", "elements": parts},
        lambda parts: {"type": "or", "elements": parts},
        lambda part, least, most: {"type": "repeat", "content": part, "min": least, "max": most or -1},
    )


def as_guides(shape):
    return fold(
        shape,
        str,
        Regex,
        lambda parts: Concat(*parts),
        lambda parts: AnyOf(*parts),
        lambda part, least, most: Repeat(part, min=least, max=most),
    )


WAYS = {
    "Regex": lambda shape: Regex(as_regex(shape)),
    "pattern": lambda shape: Json({"type": "string", "pattern": f"^{as_regex(shape)}$"}),
    "composed": as_guides,
    "GBNF": lambda shape: Grammar("root ::= " + as_text(shape, json.dumps, str, " ")),
    "Lark": lambda shape: Grammar("start: " + as_text(shape, json.dumps, "/{}/".format, " ")),
    "tag": lambda shape: StructuralTag({"format": as_tag(shape)}),
}


def sample(shape, rng):
    """A text of the shape, in which each run of a class is the next stretch of prose that the class allows."""
    prose = itertools.cycle(PROSE)

    def draw(part):
        if isinstance(part, str):
            return part
        if isinstance(part, OneCharacter):
            return next(filter(re.compile(part.text).match, prose))
        if not isinstance(part, Times):
            return draw(rng.choice(part)) if isinstance(part, list) else "".join(map(draw, part))
        if not isinstance(part.part, OneCharacter):
            most = part.least + 6 if part.most is None else min(part.most, part.least + 6)
            return "".join(draw(part.part) for _ in range(rng.randint(max(part.least, 1), most)))
        start = "".join(draw(part.part) for _ in range(part.least))
        room = min(part.most or 100, rng.choice([30, 120, 250])) - part.least
        return start + "".join(itertools.takewhile(re.compile(part.part.text).match, itertools.islice(prose, room)))

    return draw(shape)


class Replayed(NamedTuple):
    compile_seconds: float
    mean_step: float
    worst_step: float


def replayed(client, guide, text):
    """None if the guide is refused."""
    clock, mask, steps = time.thread_time, mask_rows(client, 1)[0], []
    before = clock()
    try:
        matcher = client.compile(guide).matcher()
    except GuideError:
        return None
    compile_seconds = clock() - before
    for token in client.tokenizer.encode(text, add_special_tokens=False):
        before = clock()
        matcher.fill_mask(mask)
        matcher.advance(token)
        steps.append(clock() - before)
    assert matcher.is_complete, text
    return Replayed(compile_seconds, mean(steps), max(steps))


def faults(results):
    found = [result for result in results if result]
    means = [result.mean_step for result in found]
    if 0 < len(found) < len(results):
        yield "only some ways compile"
    if found and max(means) > max(QUICK_SECONDS, WIDEST_RATIO * min(means)):
        yield "the ways differ in cost"
    if any(result.worst_step >= SLOW_SECONDS for result in found):
        yield "a step takes 5 ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="tekken")
    parser.add_argument("--only", default="", help="a regex for the names of the cases to run")
    parser.add_argument("--each", action="store_true", help="list every case, and not only those at fault")
    args = parser.parse_args()
    tokenizer = load_tokenizer(args.tokenizer)
    rows = []

    print_header("Compile in ms / mean step in µs / worst step in ms", *WAYS, "Faults")
    for size in SIZES:
        cases = {
            f"{name} {size}": shape for name, shape in shapes(*size).items() if re.search(args.only, f"{name} {size}")
        }
        clients = {way: MaskClient(tokenizer) for way in WAYS if cases}
        for name, shape in cases.items():
            text = sample(shape, random.Random(name))
            texts = dict.fromkeys(WAYS, text) | {"pattern": json.dumps(text)}
            rows.append(row := [replayed(clients[way], write(shape), texts[way]) for way, write in WAYS.items()])
            if (found := list(faults(row))) or args.each:
                cells = [f"{r[0] * 1e3:.0f} / {r[1] * 1e6:.0f} / {r[2] * 1e3:.1f}" if r else "refused" for r in row]
                print_row(name, *cells, ", ".join(found))

    print(f"\n{sum(not any(faults(row)) for row in rows)} of {len(rows)} regexes have no fault.\n")
    print_header("", "Compiled", "Median compile, ms", "Median step, µs", "Highest mean step, µs", "Worst step, ms")
    for way, column in zip(WAYS, zip(*rows, strict=True), strict=True):
        compiles, means, worst = zip(*filter(None, column), strict=True)
        figures = (
            median(compiles) * 1e3,
            median(means) * 1e6,
            max(means) * 1e6,
            max(worst) * 1e3,
        )
        print_row(way, len(means), *(f"{figure:.1f}" for figure in figures))


if __name__ == "__main__":
    main()
