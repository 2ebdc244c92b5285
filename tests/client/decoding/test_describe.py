import pytest
from pydantic import BaseModel, Field

from gen_client import AnyOf, Concat, Json, Tag, Tagged, Text, Tools, generate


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
    assert "lines[each item] is shaped like first.\n\nRead this.<|im_end|>" in text
    assert chat == [{"role": "user", "content": "Read this."}]


@pytest.mark.parametrize(
    ("prompt", "guide", "options"),
    [
        ("Go on.", TOTAL, {"describe": False}),
        ("Go on.", TOTAL, {"raw": True}),
        ("Give JSON with the total, in cents.", TOTAL, {}),
        ('Give "total".', Json({"properties": {"total": {"type": "integer"}}}), {}),
        ("Go on.", Json(list[int]), {}),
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
