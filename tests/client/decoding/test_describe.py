import datetime
import re
from typing import Annotated, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from gen_client import AnyOf, Choice, Concat, Grammar, Json, Quote, Regex, Repeat, Tag, Tagged, Text, Tools, generate


class Line(BaseModel):
    cents: int = Field(description="The price in cents")
    parts: list["Line"] = []


class Order(BaseModel):
    """An order by post."""

    first: Line
    lines: list[Line] | None = None


TOTAL = Json({"type": "object", "properties": {"total": {"type": "integer", "description": "In cents"}}})


@pytest.fixture
def shown(tiny_model, embedded):
    def shown(prompt, guide, **options):
        seen = []
        watch = [lambda ids, scores: seen.append(embedded.tokenizer.decode(ids[0])) or scores]
        generate(tiny_model, embedded, prompt, guide=guide, logits_processor=watch, max_new_tokens=1, **options)
        return seen[0]

    return shown


def test_a_chat_is_told_every_key_and_description_once(shown):
    chat = [{"role": "user", "content": "Read this."}]
    text = shown(chat, Concat(Text(until="!"), Json(Order)))
    assert "An order by post. first.cents means the price in cents. The JSON has the keys first." in text
    assert "lines[each item] is shaped like first. first.cents is an integer." in text
    assert 'Answer with free text that ends in "!", then the JSON\n\nRead this.<|im_end|>' in text
    assert chat == [{"role": "user", "content": "Read this."}]


@pytest.mark.parametrize(
    ("prompt", "guide", "options"),
    [
        ("Go on.", TOTAL, {"describe": False}),
        ("Go on.", TOTAL, {"raw": True}),
        ("Give JSON with the total, in cents.", TOTAL, {}),
        ('Give "total".', Json({"properties": {"total": {"type": "integer"}}}), {}),
        ("Go on.", Text(), {}),
        ("Go on.", Regex("It is (red|blue)"), {}),
        ("Go on.", Json(int), {"describe": False}),
    ],
)
def test_the_prompt_stays_as_it_is(shown, prompt, guide, options):
    assert shown(prompt, guide, **options) == shown(prompt, None, **options)


def test_a_key_that_is_there_by_chance_costs_no_description(shown):
    assert "in cents" in shown("What is the total?", TOTAL)


def test_a_chat_that_names_the_keys_is_told_only_what_they_mean(shown):
    assert "user\ntotal means in cents.\n\nGive JSON with the total.<" in shown("Give JSON with the total.", TOTAL)


def test_every_schema_of_a_composed_guide_is_told(shown):
    assert "in cents" in shown("Go on.", AnyOf(Tools([{"name": "wait"}], choice="required"), TOTAL))
    text = shown("Go on.", Tagged(Tag("<a>", TOTAL, "</a>"), Tag("<b>", Json(Line), "</b>")))
    assert "JSON 1 may have the keys total" in text
    assert "JSON 2 has the keys cents" in text


class Visit(BaseModel):
    day: datetime.date
    code: Annotated[str, Field(pattern="^[A-Z]{3}$")]
    size: Literal["S", "M"]
    stars: Annotated[int, Field(ge=1, le=5)]
    note: str


@pytest.mark.parametrize(
    ("guide", "told", "ending"),
    [
        (Json(int), "Answer with an integer.", "The answer is"),
        (Json(datetime.date), "Answer with a date as YYYY-MM-DD.", "The answer is"),
        (Json(list[float]), "Answer with a JSON array in which each item is a number.", ""),
        (Json(Visit), "stars is an integer from 1 to 5. day is a date as YYYY-MM-DD.", ""),
        (Json(Literal["S", "M"]), "Answer with S or M.", "The answer is"),
        (Json(bool), "Answer with true or false.", "The answer is"),
        (Choice(["wet", "dry"]), "Answer with wet or dry", "The answer is"),
        (Regex(r"\d{3}-\d{4}"), r"text that matches the regex \d{3}-\d{4}", "The answer is"),
        (Regex(r"Total: \d+"), "Total: ", ""),
        (Regex(r"[\w ]+"), r"[\w ]+", ""),
        (Grammar("root ::= [a-h] [1-8]"), "this grammar:\nroot ::= [a-h] [1-8]", "The answer is"),
        (Quote("Go on."), "an exact quotation", ""),
        (Repeat(Json(int), separator=",", max=3), '1 to 3 of (an integer), separated by ","', ""),
    ],
    ids=repr,
)
def test_every_kind_of_guide_is_told_and_a_bare_value_gets_a_lead_in(shown, guide, told, ending):
    question, _, answer = shown("Go on.", guide).rpartition("assistant\n")
    assert told in question and answer == ending


def test_a_chat_that_names_the_keys_is_still_told_their_spellings(shown):
    text = shown("Give JSON with day, code, size, stars and note.", Json(Visit))
    assert "YYYY-MM-DD" in text and "has the keys" not in text and "an integer" not in text


def test_escaping_is_told_only_where_a_quotation_mark_could_be_copied(shown):
    assert "Escape double quotes" in shown('Copy "this".', Json(Visit))
    assert "Escape" not in shown("Copy this.", Json(Visit)) + shown('Count "this".', Json(Line))


def test_a_prefix_or_a_continued_answer_gets_no_lead_in(shown):
    assert shown("Go on.", Json(int), prefix="1").endswith("assistant\n1")
    chat = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": "It is"}]
    assert shown(chat, Json(int)).endswith("assistant\nIt is")


@pytest.mark.parametrize(
    "schema", [int | str, datetime.date | str, {"type": ["array", "null"], "items": {"$ref": "#"}}], ids=str
)
def test_a_union_is_not_told_as_one_of_its_branches(shown, schema):
    assert not {"integer", "YYYY", "answer is"} & set(
        re.findall("integer|YYYY|answer is", shown("Go on.", Json(schema)))
    )


def test_a_required_value_that_may_be_null_is_told_so(shown):
    class Invoice(BaseModel):
        total: int
        due: datetime.date | None
        note: str | None = None

    assert re.findall(r"(\w+) is null if it is not mentioned", shown("Read this.", Json(Invoice))) == ["due"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": ["string", "null"]},
        {"type": ["string", "null"], "enum": ["a", "b"]},
        {"enum": ["a", None]},
        {"anyOf": [{"type": "integer"}, {"const": None}]},
        {"allOf": [{"type": ["string", "null"]}, {"type": "string"}]},
    ],
)
def test_null_is_offered_where_the_schema_allows_it(shown, schema):
    guide = Json({"type": "object", "properties": {"a": schema}, "required": ["a"]})
    assert ("a is null if" in shown("Read this.", guide)) == Draft202012Validator(schema).is_valid(None)
