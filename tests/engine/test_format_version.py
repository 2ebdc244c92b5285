"""Replicas of one format version share programs, stored indices and states, so their bytes must not change without it.

Run as a module, by `make format-digests`, this records the present bytes' digests.
"""

import hashlib
import itertools
import json
from pathlib import Path

from engine import samples
from engine.native import GUIDE_ID, Served, engine_of, program_of
from gen_client import AnyOf, Choice, Concat, Grammar, Json, Quote, Regex, Repeat, Tag, Tagged, Text
from gen_client.tokens.vocabulary import byte_vocabulary
from mask_service import _engine

RECORD = Path(__file__).with_name("format_digests.json")
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
# Each guide with a text whose states are recorded. No pattern has a Unicode class, which differs between Pythons.
EXAMPLES = {
    "regex": (Regex("[a-c]{2,900}(é|x+)"), "abcé"),
    "nested counts": (Regex(r"([a-z ]{1,200}\n?){9,200}"), "one\ntwo"),
    "repeat": (Repeat(AnyOf(Choice(["yes", "no"]), Regex("[0-9]+")), separator=", ", min=2, max=5000), "no, 12, y"),
    "text": (Concat(Text(until="</t>", max_tokens=50), Quote("one two three")), "hm</t>two t"),
    "tagged": (Tagged(Tag("<a>", Json(INTEGER), "</a>")), "x<a>12</a>y"),
    "object": (
        Json({"properties": {"a": STRING | {"maxLength": 9}, "b": INTEGER}, "required": ["b"]}, extra_keys=True),
        '{"b": 1, "c": [{"d": null}], "a": "\\u00e9',
    ),
    "unique strings": (Json({"type": "array", "uniqueItems": True, "items": STRING}), '["a", "ab", "a'),
    "unique arrays": (
        Json({"type": "array", "uniqueItems": True, "items": {"type": "array", "items": INTEGER}}),
        "[[1], [1, 2], [1",
    ),
    "gbnf": (Grammar('root ::= "(" root* ")" | [a-z]+'), "(a(b"),
    "lark": (Grammar('start: NAME "=" (NAME | start)\nNAME: /[a-z]+/\n%ignore " "'), "a = bc = d"),
}


def digest(pieces):
    return hashlib.sha256(repr(list(pieces)).encode()).hexdigest()[:16]


def states_along(program, text):
    engine = engine_of(byte_vocabulary())
    served = Served(engine, engine.bind(program))
    for end in range(len(text) + 1):
        yield served.step(guide_id=GUIDE_ID, tokens=list(text[:end])).states[0].state


def stored_indices():
    letters = "abcdefghijklm,"
    engine = engine_of(samples.vocabulary([*letters, *map("".join, itertools.product(letters, repeat=4))]), 1 << 26)
    guide = engine.bind(program_of(Concat(Regex("[a-l,]*[a-f][a-l,]{2}[^b]"), Regex("m,?"))))
    _engine.Matcher(guide, b"", None).allowed_tokens()
    stored = engine.take_costly_indices()
    assert stored, "this needs a guide with an index that is costly enough to store"
    return stored


def present_record():
    record = {"format version": _engine.FORMAT_VERSION, "stored indices": digest(stored_indices())}
    for name, (guide, text) in EXAMPLES.items():
        program = program_of(guide)
        record |= {
            f"program: {name}": digest([program]),
            f"states: {name}": digest(states_along(program, text.encode())),
        }
    return record


def test_no_stored_bytes_change_without_the_format_version():
    assert present_record() == json.loads(RECORD.read_text()), (
        "raise kFormatVersion in native/common.h, unless no release has its present value; then run "
        "`make format-digests`"
    )


if __name__ == "__main__":
    RECORD.write_text(json.dumps(present_record(), indent=2) + "\n")
