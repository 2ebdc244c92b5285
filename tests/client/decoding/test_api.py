"""Seeds, partial values, `async for`, types, and what stops and bans make of a model that wants one text."""

import asyncio
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pydantic import BaseModel
from transformers import GenerationConfig

from gen_client import Ban, Choice, Concat, InvalidOutput, Json, Regex, Repeat, Text, Tools, generate, stream
from gen_client.decoding.options import TransformersOptions


class Pet(BaseModel):
    name: str
    age: int


@pytest.fixture
def wanting(tiny_model, embedded):
    def run(text, call=generate, **options):
        token_ids, lengths = [*embedded.tokenizer.encode(text), embedded.tokenizer.eos_token_id], []

        def prefer(input_ids, scores):
            lengths.append(input_ids.shape[1])
            scores[:, token_ids[min(lengths[-1] - lengths[0], len(token_ids) - 1)]] += 100
            return scores

        options = {"max_new_tokens": len(token_ids), "raw": True} | options
        return call(tiny_model, embedded, "Go", logits_processor=[prefer], **options)

    return run


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}], ids=str)
def test_a_seed_repeats_and_leaves_the_global_generator(tiny_model, embedded, options):
    def texts(**more):
        results = generate(tiny_model, embedded, ["a", "a"], do_sample=True, max_new_tokens=5, **options, **more)
        return [result.text for result in results]

    before = torch.get_rng_state()
    first = texts(seed=1)
    assert first == texts(seed=1) != texts(seed=2)
    assert options or (first[0] != first[1] and texts(seed=1, batch_size=1) == first)
    assert torch.equal(before, torch.get_rng_state())


def test_values_grow_and_end_with_the_typed_one(wanting):
    guide = Concat(Text(until="!"), Json(Pet))
    values = list(wanting('Hm!{"name": "Sir Rex", "age": 123}', stream, guide=guide).values())
    assert values[-1] == Pet(name="Sir Rex", age=123)
    assert {"name": "Sir"} in values and all(
        value.get("age", 123) == 123 for value in values[:-1] if isinstance(value, dict)
    )


def test_async_for_leaves_the_loop_free_and_survives_a_time_out(wanting):
    async def read():
        pieces = wanting("one two three", stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(pieces), 1e-6)
        lists = wanting("1,2", stream, guide=Repeat(Json(int), separator=",")).values()
        return "".join([piece async for piece in pieces]), [value async for value in lists]

    assert asyncio.run(read()) == ("one two three", [[], [1], [1, 2]])


@pytest.mark.parametrize("stop", ["<|user|>", "[INST]", "<turn|>", r"\.<|user|>"])
def test_a_marker_is_a_literal_stop(wanting, stop):
    text = "If a <b> user, I say." + stop.removeprefix("\\.")
    assert wanting(text + " More", stop=stop).text == text


@pytest.mark.parametrize(
    ("separator", "stop", "ending"), [(",", "b", "},"), (Regex(",|;"), ";", "};"), (",", '"b"}', "}")], ids=str
)
def test_a_stop_ends_an_endless_repeat_between_its_parts(wanting, separator, stop, ending):
    guide = Repeat(Json(dict[str, str]), separator=separator, endless=True)
    result = wanting('{"k":"a"},{"k":"b"}' + (";" if stop == ";" else ",") + '{"k":"c"}', guide=guide, stop=stop)
    assert (result.finish_reason, result.value) == ("stop", [{"k": "a"}, {"k": "b"}])
    assert result.text.endswith(ending)


def test_a_number_at_the_length_limit_may_be_cut(wanting):
    with pytest.raises(InvalidOutput, match="cut short"):
        _ = wanting("123456", guide=Json(int), max_new_tokens=3).value
    assert wanting("[1]", guide=Json(list[int]), max_new_tokens=3).value == [1]


@pytest.mark.parametrize(
    ("ban", "pattern"),
    [(Ban("paris", ignore_case=True), "(?i)paris"), *((Ban(re.compile(p)), p) for p in (r"\d+", r"\bin\b", r"é\w$"))],
    ids=str,
)
def test_a_ban_of_a_regex_or_any_case(wanting, ban, pattern):
    text = "PARIS in 1999 is an inner café, or cafés"
    assert re.search(pattern, wanting(text).text)
    pieces = wanting(text, stream, rewrite=ban)
    assert "".join(pieces) == pieces.generation.text and not re.search(pattern, pieces.generation.text)


def test_a_banned_regex_does_not_see_eos_or_match_nothing(wanting):
    assert wanting("Done", rewrite=Ban(re.compile("[<|]"))).finish_reason == "complete"
    with pytest.raises(ValueError, match="empty text"):
        Ban(re.compile("a*"))


def test_pickles_and_reprs_are_small(wanting, embedded):
    result = wanting('{"name": "Rex", "age": 3}', guide=Json(Pet))
    assert result.value.age == 3 and len(pickled := pickle.dumps(result)) < 3000
    assert pickle.loads(pickled).fields["/age"] == result.fields["/age"]
    many = [f"word{number}" for number in range(500)]
    guides = [Choice(many), Json({"enum": many}), Tools([{"name": name} for name in many]), Concat(*many)]
    assert all(len(repr(one)) < 200 for one in [*guides, result, embedded, embedded.compile(guides[0])])
    assert pickle.loads(pickle.dumps(guides)) == guides
    assert pickle.loads(pickle.dumps(embedded.compile(Regex("a")))).matcher(prefix="a").is_complete


def test_the_listed_options_are_those_of_transformers(tiny_model):
    known = {*vars(GenerationConfig()), *inspect.signature(tiny_model.generate).parameters}
    assert TransformersOptions.__annotations__.keys() <= known


TYPED = """
import enum
from typing import Any, assert_type
from pydantic import BaseModel
from gen_client import AnyOf, Choice, Concat, Generation, Json, MaskClient, Repeat, Text, generate, stream
class Pet(BaseModel):
    name: str
class Size(enum.Enum):
    BIG = "big"
async def use(model: Any, client: MaskClient) -> None:
    generate(model, client, "x", guide=Json(Pet)).value.nmae  # type: ignore[attr-defined]
    generate(model, client, "x", max_new_token=3)  # type: ignore[call-overload]
    stream(model, client, "x", temprature=0.5)  # type: ignore[call-arg]
    assert_type(generate(model, client, [{"role": "user", "content": "x"}], do_sample=True).value, str)
    assert_type(generate(model, client, ["x"], guide=Choice(Size)), list[Generation[Size]])
    assert_type(generate(model, client, "x", guide=Choice(["a"]), num_return_sequences=2)[0].value, str)
    assert_type(generate(model, client, "x", guide=client.compile(Repeat(Json(Pet)))).value, list[Pet])
    assert_type(generate(model, client, "x", guide=Concat(Text("!"), Json(list[int]))).value, list[int])
    assert_type(generate(model, client, "x", guide=AnyOf(Json(Pet), Text())).value, Pet | str)
    assert_type(generate(model, client, "x", guide=Json({"type": "object"})).value, Any)
    async for piece in stream(model, client, "x", guide=Json(Pet)):
        assert_type(piece, str)
"""


def test_mypy_knows_values_and_options(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "typed.py"]
    checked = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_an_option_of_sampling_turns_it_on(tiny_model, embedded):
    def texts(**options):
        return {generate(tiny_model, embedded, "Hi", max_new_tokens=3, seed=seed, **options).text for seed in (1, 2)}

    assert len(texts(temperature=1.5)) == len(texts(top_p=0.9)) == 2
    assert texts(temperature=0) == texts(temperature=1.5, do_sample=False) == texts()


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        (".", "Dry or wet."),
        ("Dr.", "Dry or wet. Dr."),
        ("?", "Dry or wet. Dr. Who?"),
        ("|", "Dry or wet. Dr. Who? A |"),
        ("w.t", "Dry or wet"),
        (re.compile("."), "D"),
    ],
)
def test_punctuation_is_a_literal_stop(wanting, stop, text):
    assert wanting("Dry or wet. Dr. Who? A | B", stop=stop).text == text


def test_a_generation_config_takes_effect_under_the_options(tiny_model, embedded):
    def length(config, **options):
        guide = Regex("[0-9]{30}")
        return len(generate(tiny_model, embedded, "x", guide=guide, generation_config=config, **options).token_ids)

    assert length(GenerationConfig(max_new_tokens=5)) == 5
    assert length(GenerationConfig(max_new_tokens=5), max_new_tokens=7) == 7
    with pytest.raises(ValueError, match="use max_new_tokens"):
        length(GenerationConfig(max_length=9))


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("output_scores", "the result's logprobs"),
        ("tools", r"guide=Tools\("),
        ("max_tokens", "use max_new_tokens"),
        ("response_format", r"guide=Json\("),
        ("wiegh", "did you mean weigh"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused_with_what_to_use(tiny_model, embedded, option, advice):
    for call in (generate, stream):
        with pytest.raises(ValueError, match=advice):
            call(tiny_model, embedded, "x", **{option: 1})


def test_json_that_is_too_deep_for_python_is_an_invalid_output(wanting):
    result = wanting("]" * 1200, guide=Json({}), prefix="[" * 1200)
    assert result.is_complete
    with pytest.raises(InvalidOutput, match="nested more deeply"):
        _ = result.value


def test_overruled_steps_name_the_favourite_and_the_open_field(wanting, embedded):
    result = wanting('{"name": "Rex", "age": old}', guide=Json(Pet, whitespace=" ?"), max_new_tokens=24, fit=True)
    first = result.overruled[0]
    assert (first.wanted, first.pointer) == (" old", "/age") and first.allowed_probability < 1e-9
    assert embedded.tokenizer.decode(result.token_ids[: first.index]) == '{"name": "Rex", "age":'
    assert wanting("Well", guide=Json(Pet), max_new_tokens=1).overruled[0].pointer is None
    assert wanting('{"name": "Rex", "age": 3}', guide=Json(Pet)).overruled == []
    assert pickle.loads(pickle.dumps(result)).overruled == result.overruled


def test_the_notebook_view_keeps_text_as_text(wanting):
    view = wanting("<b>x<script>", guide=Regex("<b>[0-9]"))._repr_html_()
    assert "<b>" not in view and "<script" not in view and "&lt;" in view
    assert "the model wanted &#x27;x&#x27;" in view
