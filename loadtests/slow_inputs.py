"""Legal guides, prefixes and outputs at ten times the usual size or more, and a search for the slowest."""

import json
import time
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np

from gen_client import AnyOf, Choice, Concat, Guide, Json, MaskError, Regex, Repeat, Tag, Tagged, Text, Tools
from harness.workload import mask_rows


class SlowInput(NamedTuple):
    name: str
    guide: Callable[[], Guide]
    prefix: str = ""
    max_tokens: int | None = None


def _unique(items, **more):
    return lambda: Json({"type": "array", "uniqueItems": True, "items": items} | more)


def _string(**more):
    return lambda: Json({"type": "string"} | more)


def _fields(count, **more):
    return {"type": "object", "properties": {f"field_{n}": {"type": "string"} for n in range(count)}} | more


def _open(value):
    return json.dumps(value)[:-1]


_STRING, _WORDS = {"type": "string"}, "word " * 4000
_TREE = {"anyOf": [{"type": "object", "properties": {"a": {"$ref": "#"}, key: {}}} for key in "bc"]}
_CYCLES = "^(" + "|".join(f"(.{{{length}}})*" for length in (7, 11, 13)) + ")$"
_TOOLS = [{"name": f"tool_{n}", "parameters": _fields(8)} for n in range(1000)]
_GUIDES = [
    SlowInput("1,000 unique strings due", _unique(_STRING, minItems=1000), '["apple'),
    SlowInput("16 unique strings due", _unique(_STRING, minItems=16), '["'),
    SlowInput("20,000 unique strings seen", _unique(_STRING), _open([f"item {n}" for n in range(20000)])),
    SlowInput("20,000 unique integers seen", _unique({"type": "integer"}), _open(list(range(20000)))),
    SlowInput(
        "unique enum, nearly used up",
        _unique({"enum": [f"é{n}" for n in range(5000)]}),
        _open([f"é{n}" for n in range(4900)]),
    ),
    SlowInput("unique short words", _unique(_STRING | {"pattern": r"^\p{L}{1,3}$"}, minItems=300), '["'),
    SlowInput("unique under contains", _unique(_STRING, contains={"minLength": 2}, minContains=100), '["'),
    SlowInput("a 200 KB unique item", _unique(_STRING), '["' + "ab " * 70000),
    SlowInput("20,000 keys seen", lambda: Json(dict[str, int]), _open({f"key {n}": n for n in range(20000)})),
    SlowInput("a 1 MB prefix of objects", lambda: Json({}), _open([{f"{n * 7919**7:032x}": 0} for n in range(22000)])),
    SlowInput("500 keys due", lambda: Json({"type": "object", "minProperties": 500}), '{"'),
    SlowInput("2,000 fields in any order", lambda: Json(_fields(2000), order="any", extra_keys=True), '{"'),
    SlowInput("500 fields, 400 due", lambda: Json(_fields(500, minProperties=400), order="any"), '{"'),
    SlowInput("JSON nested 20,000 deep", lambda: Json({}), "[" * 20000),
    SlowInput("ambiguous recursion", lambda: Json(_TREE), '{"a":' * 5000),
    SlowInput(
        "a long string of letters", _string(pattern=r"^[\p{L}\p{N} .,-]+$", minLength=2000, maxLength=9000), '"The'
    ),
    SlowInput("periodic lengths", _string(pattern=_CYCLES, minLength=5003, maxLength=5006), '"'),
    SlowInput("addresses", lambda: Json({"type": "array", "items": _STRING | {"format": "iri"}, "minItems": 50}), '["'),
    SlowInput("counts in counts", lambda: Regex(r"([^,\n]{1,40},[^,\n]{1,40},\d{1,6}\n){1,500}")),
    SlowInput("400 words", lambda: Regex(r"\w+( \w+){30,400}\.")),
    SlowInput("a window of 12", lambda: Regex(r"[\w ]*e[\w ]{12}")),
    SlowInput("100,000 choices", lambda: Repeat(Choice([f"{n * 7919:x} " for n in range(100_000)]), min=50)),
    SlowInput("an ambiguous count", lambda: Repeat(Regex(r"\w+ ?"), max=50000), _WORDS),
    SlowInput("an exact ambiguous count", lambda: Repeat(Regex(r"\w+ ?"), min=2000, max=2000), _WORDS[:2000]),
    SlowInput("counts in ambiguous counts", lambda: Repeat(Repeat(Regex(r"\w{1,9} ?"), max=50), max=500), _WORDS[:300]),
    SlowInput("text, then a count", lambda: Concat(Text(), Regex(r"[\w ]{900,1000}")), _WORDS),
    SlowInput("200 free texts", lambda: Concat(*[Text(max_tokens=50)] * 200), "The"),
    SlowInput("300 wide branches", lambda: AnyOf(*(Regex(rf"[^{chr(0x100 + n)}]+\.") for n in range(300)))),
    SlowInput("2,000 banned phrases", lambda: Text(excluding=[f" {n * 7919:x}" for n in range(2000)], until="END")),
    SlowInput("500 tags", lambda: Tagged(*(Tag(f"<t{n}>", Json(_fields(3)), f"</t{n}>") for n in range(500)))),
    SlowInput("1,000 tools", lambda: Tools(_TOOLS, choice="required")),
]
# The tight budget is the least of these that is taken.
_TIGHT_BUDGETS = [round(16 * 1.5**power) for power in range(20)]


def run(client, slow, seconds, random):
    """Yields the seconds of the start, and then of each step of random tokens, until the time is up."""
    mask, end = mask_rows(client, 1)[0], time.monotonic() + seconds
    compiled = client.compile(slow.guide())
    started = time.perf_counter()
    matcher = compiled.matcher(slow.prefix, slow.max_tokens)
    while not matcher.is_finished:
        matcher.fill_mask(mask)
        yield time.perf_counter() - started
        if time.monotonic() > end:
            return
        word = int(random.choice(np.flatnonzero(mask)))
        bit = random.choice([bit for bit in range(32) if int(mask[word]) >> bit & 1])
        started = time.perf_counter()
        matcher.advance(32 * word + bit)


def _with_budgets(client, slow):
    yield slow
    yield slow._replace(name=f"{slow.name}, ample budget", max_tokens=100_000)
    for budget in _TIGHT_BUDGETS:
        try:
            client.compile(slow.guide()).matcher(slow.prefix, budget)
        except MaskError as error:
            if "max_tokens is" in str(error):
                continue
        yield slow._replace(name=f"{slow.name}, tight budget", max_tokens=budget)
        return


def search(new_client, seconds_each):
    """Each input, with its longest call and mean step in seconds and any refusal. The slowest is first."""
    found = []
    for guide in _GUIDES:
        for slow in _with_budgets(new_client(), guide):
            times, refusal, client = [], "", new_client()
            client.compile(slow.guide())
            started = time.perf_counter()
            try:
                times.extend(run(client, slow, seconds_each, Random(0)))
            except MaskError as error:
                times.append(time.perf_counter() - started - sum(times))
                refusal = str(error)
            found.append((slow, max(times), np.mean(times[1:] or times), refusal))
    return sorted(found, key=lambda row: -row[1])


def named(name):
    """Guides are made by lambdas, so another process gets only their names."""
    return next(slow for slow in _GUIDES if name.startswith(slow.name))
