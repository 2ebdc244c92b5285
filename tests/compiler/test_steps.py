"""One count of steps bounds a whole compile."""

import pytest

from gen_client import AnyOf, Concat, GuideTooLarge, Json, Regex, Repeat, Tag, Tagged, Text
from mask_service.compiler import compile_guide
from mask_service.limits import Limits

PARTS = {
    "schemas": lambda n: Json({"patternProperties": {letter: {"minimum": n} for letter in "abcd"}}),
    "patterns": lambda n: Json({"pattern": f"^[ab]*a[ab]{{8}}c?{n}$"}),
    "regexes": lambda n: Regex(f"[ab]*a[ab]{{8}}c?{n}"),
    "texts": lambda n: Text(until=f"{'a' * 200}{n}"),
    "tags": lambda n: Tagged(*(Tag(f"<{n}{'<' * size}>", "x") for size in range(20))),
}


def compiles(guide, steps):
    try:
        return bool(compile_guide(guide.message(), Limits(max_schema_steps=steps)))
    except GuideTooLarge as error:
        assert "max_schema_steps" in str(error)
        return False


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_the_parts_of_a_guide_share_the_steps(part):
    assert compiles(part(0), 10_000)
    assert not compiles(AnyOf(*map(part, range(200))), 10_000)


def test_long_conjunctions_are_charged():
    assert not compiles(Json({"allOf": [{"items": {"items": {"minimum": n}}} for n in range(2000)]}), 20_000)


def test_a_warm_cache_changes_no_answer():
    def guide(name):
        schema = Json({"properties": {name: {"pattern": rf"^{name}\s[ab]*a[ab]{{6}}c?$", "format": "uri"}}})
        return Concat(Regex(f"{name}[ab]*a[ab]{{6}}c?"), schema, Repeat(schema))

    least = next(steps for steps in range(100, 10_000, 10) if compiles(guide("g"), steps))
    assert not compiles(guide("h"), least - 10)
    assert compiles(guide("i"), least)
    assert not compiles(guide("i"), least - 10)
