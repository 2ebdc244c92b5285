import enum
import json
import pickle
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from gen_client import AnyOf, Choice, Concat, InvalidOutput, Json, Regex, Repeat, Tag, Tagged, Text, generate
from gen_client.results.parts import PartReader
from gen_client.results.values import ValueParser
from gen_client.tokens.text import TokenText


class Cat(BaseModel):
    lives: int

    @field_validator("lives")
    @classmethod
    def at_most_nine(cls, lives):
        if lives > 9:
            raise ValueError("too many lives")
        return lives


NUMBER, CAT, ANY = Json(int), Json(Cat), Json({})
VERDICTS = Tagged(Tag("<v>", AnyOf(Choice(["接受", "拒绝"]), NUMBER), "</v>"), Tag("<cat>", CAT))


Size = enum.Enum("Size", {"BIG": "big", "NONE": 0})


def read(guide, text, is_cut=False):
    return PartReader(guide, text).read(TokenText.empty(), 0, is_cut=is_cut)


def value(guide, text, is_cut=False):
    return ValueParser(text).value(read(guide, text, is_cut))


@pytest.mark.parametrize(
    ("guide", "text", "expected"),
    [
        (Concat(Text(until="</think>"), Regex(r"\s*"), CAT), '{"lives": 1}</think>\n{"lives": 2}', Cat(lives=2)),
        (Concat(Text(until="So: "), Choice(["yes", "no"])), "no? So: yes", "yes"),
        (Concat(Text(), CAT), 'say {"x": 1} {"lives": 3}', Cat(lives=3)),
        (Concat(NUMBER, "0", Regex("x*")), "100", 10),
        (Concat(NUMBER, ",", CAT), '1,{"lives":2}', [1, Cat(lives=2)]),
        (Concat(Text(until="!"), Regex(r"\n{0,2}"), Choice(["wet", "dry"])), "Hm!\n\ndry", "dry"),
        (Concat(Regex(r"\d+"), Repeat(" ", min=0), Choice(["kg", "g"])), "12 g", ["12", "g"]),
        (Concat(Json(int | float), Text()), "1.5 m", 1.5),
        (Concat(Tagged(Tag("<", NUMBER, ">")), Text()), "a <1> b <2> c", [1, 2]),
        (AnyOf(Concat(ANY, "x"), CAT, ANY), '{"lives": 1}', Cat(lives=1)),
        (Repeat(Choice(Size), separator=Regex(", | and ")), "big, NONE and big", [Size.BIG, Size.NONE, Size.BIG]),
        (Repeat(Regex("a*")), "aa", ["aa"]),
        (Repeat(Concat(Regex("a*"), Regex("b*"))), "bab", [["", "b"], ["a", "b"]]),
        (Concat(Regex(r"(\w+ ?){1,5000}"), NUMBER), "some words " * 2000 + "1", 1),
        (Concat(Text(), Regex(r"[\w ]+"), "\n", NUMBER), "more words " * 2000 + ". x\n1", 1),
        (Concat("a", "b"), "ab", "ab"),
        (Tagged(Tag("<tool", NUMBER, ">"), Tag("<tools", Json(bool), ">")), "<toolstrue> <tool1>", [True, 1]),
        (AnyOf(CAT, ANY), '{"lives": "7"}', {"lives": "7"}),
        (AnyOf(Json({"type": "array"}), CAT), '{"lives": 7}', Cat(lives=7)),
        (Tag("<a>", Text(), "</a>"), "<a>x</a>y</a>", "x</a>y"),
        (Repeat(ANY, separator=","), '[1,2],"a,b",3', [[1, 2], "a,b", 3]),
        (Repeat(Regex(r"\d+"), min=3, max=3), "12345", ["123", "4", "5"]),
        (Repeat(Text(), separator="\n"), "a\n\nb", ["a", "", "b"]),
        (Repeat(NUMBER, min=0), "", []),
        (Repeat(NUMBER, separator="\n"), "\n".join(["7"] * 3000), [7] * 3000),
        (VERDICTS, 'a <v>接受</v><v>87</v> < <cat>{"lives":1} </v>', ["接受", 87, Cat(lives=1)]),
        (Tagged(Tag("<j>", ANY, "</j>")), '<j>"</j><j>"</j>', ["</j><j>"]),
    ],
    ids=lambda item: item[:20] if isinstance(item, str) else "",
)
def test_the_value_of_a_composite_guide(guide, text, expected):
    assert value(guide, text) == expected


@pytest.mark.parametrize(
    ("guide", "text", "expected"),
    [
        (Repeat(CAT, separator="\n", endless=True), '{"lives":1}\n{"lives":2}', [Cat(lives=1), Cat(lives=2)]),
        (Repeat(CAT, separator="\n", endless=True), '{"lives":1}\n{"liv', [Cat(lives=1)]),
        (Repeat(NUMBER, separator=", ", endless=True), "1, 2, 3", [1, 2]),
        (Repeat(NUMBER, separator=", ", endless=True), "1, 2,", [1, 2]),
        (VERDICTS, "<v>1</v> <v>2</", [1]),
        (VERDICTS, "<v>1</v> <v>接", [1]),
        (Concat(Text(until="!"), Repeat(NUMBER, separator=" ", min=9)), "1 2!3 4 ", [3, 4]),
    ],
)
def test_a_list_that_is_cut_short_keeps_its_completed_bodies(guide, text, expected):
    assert value(guide, text, is_cut=True) == expected


@pytest.mark.parametrize("text", ["still thinking", '</think>{"lives":'])
def test_an_answer_that_is_cut_short_raises(text):
    with pytest.raises(InvalidOutput, match="cut short") as caught:
        value(Concat(Text(until="</think>"), CAT), text, is_cut=True)
    assert caught.value.text == text


@pytest.mark.parametrize(
    ("guide", "text", "pointer"),
    [
        (NUMBER, "123", ""),
        (AnyOf(Choice(["yes"]), Choice(["yes, but"])), "yes", ""),
        (ANY, '{"a": [1, {"b": "x\\', "/a/1/b"),
        (ANY, '{"a": [1, {"b": 2, "c', "/a/1"),
        (ANY, '{"a": {"b":', "/a/b"),
        (Concat(NUMBER, ",", CAT), '1,{"lives": 2', "/1/lives"),
    ],
)
def test_a_value_that_may_be_cut_names_its_open_field(guide, text, pointer):
    with pytest.raises(InvalidOutput, match=f"cut short.*{pointer}") as caught:
        value(guide, text, is_cut=True)
    assert caught.value.pointer == pointer


class Price(BaseModel, strict=True):
    kind: Literal["price"]
    amount: Decimal | None


class Weight(BaseModel):
    kind: Literal["weight"]
    amount: float


def test_a_decimal_keeps_its_digits():
    long = "12345678901234567890.123"
    rows = [("price", "2.50"), ("weight", "2.5"), ("price", "2.5"), ("price", long)]
    text = "[" + ",".join(f'{{"kind":"{kind}","amount":{amount}}}' for kind, amount in rows) + "]"
    amounts = [row.amount for row in value(Json(list[Price | Weight]), text)]
    assert list(map(repr, amounts)) == ["Decimal('2.50')", "2.5", "Decimal('2.5')", f"Decimal('{long}')"]
    assert str(value(Json(dict[str, tuple[float, Decimal]]), '{"a":[1.10,1.10]}')) == "{'a': (1.1, Decimal('1.10'))}"
    assert value(Json(Decimal | str), "1.5") == Decimal("1.5")


def test_a_validators_refusal_is_invalid_output():
    with pytest.raises(InvalidOutput, match="too many lives"):
        value(Repeat(CAT), '{"lives":10}')


def test_each_field_is_the_json_text_of_its_value():
    document = {"a/b~": [1, {"": None, 'q"': 'x\\", ]'}, [], -1.5e30], "é": {"k": True}, "z": "}"}
    line = json.dumps(document, indent=1)
    text = f"<j>{line}</j> and <j>7</j>"
    ranges = ValueParser(text).field_ranges(read(Tagged(Tag("<j>", ANY, "</j>")), text))
    assert {pointer: json.loads(text[start:end]) for pointer, (start, end) in ranges.items()} == {
        "/0": document,
        "/0/a~1b~0": document["a/b~"],
        **{f"/0/a~1b~0/{index}": item for index, item in enumerate(document["a/b~"])},
        "/0/a~1b~0/1/": None,
        '/0/a~1b~0/1/q"': 'x\\", ]',
        "/0/é": {"k": True},
        "/0/é/k": True,
        "/0/z": "}",
        "/1": 7,
    }


def test_a_prefix_is_part_of_the_value_and_a_result_can_be_pickled(tiny_model, embedded):
    guide = Json({"type": "array", "items": {"enum": [1, 2]}, "minItems": 2, "maxItems": 2}, whitespace="")
    result = pickle.loads(pickle.dumps(generate(tiny_model, embedded, "x", guide=guide, prefix="[1,")))
    assert result.value == json.loads("[1," + result.text)
    assert (result.fields["/1"].start, result.fields["/1"].text) == (0, result.text[0])
