"""Going back where the masks overruled the model."""

import collections
import datetime
import enum
import json
import math
import random

import pytest
import torch
from pydantic import BaseModel

from client.decoding.scripted import Scripted
from gen_client import Ban, Choice, Concat, Json, Quote, Regex, Replace, Text, Tools, generate, stream

TURN = "assistant\n"
STRING, NUMBER, INTEGER, BOOLEAN = ({"type": name} for name in ("string", "number", "integer", "boolean"))
DATE = STRING | {"format": "date"}


def fields(**properties):
    return Json({"type": "object", "properties": properties, "required": list(properties)})


def pattern(regex):
    return STRING | {"pattern": f"^{regex}$"}


@pytest.fixture
def scripted(make_tiny_model, embedded):
    def make(script):
        model = make_tiny_model(hidden_size=8, intermediate_size=8, num_hidden_layers=1)
        Scripted(model, embedded, script)
        return model

    return make


def both_ways(model, client, guide, prompt="Go on.", **options):
    """The result, which a stream must give too, without taking any text back."""
    options = {"guide": guide, "max_new_tokens": 40} | options
    result, pieces = generate(model, client, prompt, **options), stream(model, client, prompt, **options)
    assert "".join(pieces) == result.text and pieces.generation == result
    return result


MEANT = [
    (STRING, '"The 27" monitor"', {'27\\"': ' monitor"}'}, 'The 27" monitor'),
    (STRING, '"Hit "Go", then wait"', {'\\"Go': '", then', '\\", then': ' wait"}'}, 'Hit "Go", then wait'),
    (STRING, '"one\ntwo"', {"\\ntwo": '"}'}, "one\ntwo"),
    (STRING, '"C:\\dir"', {"\\\\dir": '"}'}, "C:\\dir"),
    (STRING, '"Ann", "b": 1', {'Ann"': "}"}, "Ann"),
    (STRING, '"Ann\n', {'Ann"': "}"}, "Ann"),
    (NUMBER, "84,212.7", {"84212.7": "}"}, 84212.7),
    (NUMBER, "1.399,50", {"1399.50": "}"}, 1399.5),
    (NUMBER, "3,5", {"3.5": "}"}, 3.5),
    (INTEGER, "12 400 000", {"12400000": "}"}, 12400000),
    (INTEGER, "1,20,000", {"120000": "}"}, 120000),
    (INTEGER, "004517", {" 4517": "}"}, 4517),
    (NUMBER, "85 cm", {"85 ": "}", "85\n": "}"}, 85),
    (DATE, '"23/06/2025"', {}, "2025-06-23"),
    (DATE, '"12/25/2026"', {}, "2026-12-25"),
    (DATE, '"March 9th, 2026"', {}, "2026-03-09"),
    (DATE, '"03/04/2025"', {"2025-0": '4-03"}'}, "2025-04-03"),
    (STRING | {"format": "date-time"}, '"2025-06-23 14:00:00-05:00"', {}, "2025-06-23T14:00:00-05:00"),
    (INTEGER | {"minimum": 0, "maximum": 100}, "7.5", {"7 ": "}"}, 7),
    ({"type": "array", "items": INTEGER, "maxItems": 2}, "[100,200,300]", {"200]": "}"}, [100, 200]),
    ({"type": "array", "items": STRING}, '["a", 5]', {'"a", "': '5"]}'}, ["a", "5"]),
    ({"type": "array", "items": BOOLEAN}, '[true, "No"]', {", false": "]}"}, [True, False]),
    (pattern(r"\d\d:\d\d"), '"7:45 pm"', {}, "19:45"),
    (pattern(r"\d{10}"), '"617-555-0175"', {}, "6175550175"),
    (pattern(r"\d{3}-\d{4}"), '"555.0175"', {}, "555-0175"),
    (pattern("[a-z]+"), '"Paris"', {"paris": '"}'}, "paris"),
    (BOOLEAN, '"No"', {"false": "}"}, False),
    (BOOLEAN, "True", {"true": "}"}, True),
    ({"enum": ["bug", "service_issue"]}, '"Service issue"', {}, "service_issue"),
    ({"enum": ["New", "New York", "Old"]}, '"new"', {}, "New"),
]


@pytest.mark.parametrize(("schema", "written", "then", "meant"), MEANT, ids=[repr(case[1]) for case in MEANT])
def test_a_value_is_spelled_as_the_model_meant_it(scripted, client, schema, written, then, meant):
    model = scripted({TURN: f'{{"a": {written}}}', **then})
    guide = fields(a=schema)
    result = both_ways(model, client, guide, fit=True)
    assert result.value == {"a": meant}
    assert generate(model, client, "Go on.", guide=guide, weigh=False, fit=True, max_new_tokens=40).overruled


def test_the_rows_of_a_batch_go_back_on_their_own(scripted, embedded):
    script = {f"Case {at}<|im_end|>\n<|im_start|>{TURN}": f'{{"a": {case[1]}}}' for at, case in enumerate(MEANT)}
    model = scripted(script | {key: value for case in MEANT for key, value in case[2].items()})
    prompts, guides = [f"Case {at}" for at in range(len(MEANT))], [fields(a=case[0]) for case in MEANT]
    results = generate(model, embedded, prompts, guide=guides, batch_size=5, fit=True, max_new_tokens=40)
    assert [result.value["a"] for result in results] == [case[3] for case in MEANT]


def test_a_comma_that_could_part_two_members_is_taken_back_too(scripted, embedded):
    model = scripted(
        {TURN: '{"a": 12,400, "b": "say "hi", ok"}', "12400": ', "b": "say "hi', '\\"hi': '", ok', '\\", ok': '"}'}
    )
    assert both_ways(model, embedded, fields(a=INTEGER, b=STRING)).value == {"a": 12400, "b": 'say "hi", ok'}


def test_it_reaches_into_a_tools_arguments_and_a_composed_guide(scripted, embedded):
    call = '<tool_call>\n{"name": "pay", "arguments": {"sum": 1,200}}\n</tool_call>'
    tools = Tools([{"name": "pay", "parameters": fields(sum=INTEGER).schema}], choice="required", parallel=False)
    model = scripted({TURN: call, "1200": "}}\n</tool_call>"})
    assert both_ways(model, embedded, tools).tool_calls[0].arguments == {"sum": 1200}
    guide = Concat(Text(until="so "), Choice(["yes", "no"]))
    assert both_ways(scripted({TURN: "It rains, so No."}), embedded, guide).value == "no"


@pytest.mark.parametrize(("then", "meant"), [(' nail"}', 'A 6" nail'), ('"}', "A 6")])
def test_a_model_that_would_stop_after_a_mark_is_asked_what_follows_it_as_text(scripted, embedded, then, meant):
    model = scripted({TURN: '{"a": "A 6"', '6\\"': then})
    assert both_ways(model, embedded, fields(a=STRING), fit=True).value == {"a": meant}


def test_a_string_that_a_length_limit_closed_stays_closed(scripted, embedded):
    model = scripted({TURN: '{"a": "one two three"}', 'two"': " three"})
    assert both_ways(model, embedded, fields(a=STRING | {"maxLength": 7}), fit=True).value == {"a": "one two"}


@pytest.mark.parametrize(("written", "meant"), [('"Rome" is the capital.', "Rome"), ('"A 6" nail"', 'A 6" nail')])
def test_a_whole_string_goes_on_only_if_the_model_closes_it_later(scripted, embedded, written, meant):
    assert both_ways(scripted({TURN: written, '6\\"': ' nail"'}), embedded, Json(str)).value == meant


@pytest.mark.parametrize(
    ("own_words", "meant"), [('Click "Go" now', 'Click "Go" now'), ("Click 'Go' now", "Click 'Go' now")]
)
def test_a_copy_gets_the_quotation_marks_that_the_model_writes_outside_json(scripted, embedded, own_words, meant):
    model = scripted({TURN: own_words, TURN + "{": '"a": "Click \'Go\' now"}'})
    assert both_ways(model, embedded, fields(a=STRING), 'Copy: Click "Go" now').value == {"a": meant}


def test_a_model_that_talks_first_is_asked_again_with_its_words_in_view(scripted, client):
    model = scripted({"The answer is": " 7 times 8, so 56.", "so 56.\n\nAnswer:": " 56."})
    result = both_ways(model, client, Json(int), max_new_tokens=3)
    assert (result.value, result.finish_reason) == (56, "complete")
    assert result.prompt.endswith("The answer is 7 times 8, so 56.\n\nAnswer: ")
    assert client.tokenizer.decode(result.token_ids[:-1]) == result.text


@pytest.mark.parametrize(("pattern", "value"), [("[A-Z]{3}", "EUR"), ("[a-z]+", "eur")])
def test_a_model_that_says_its_sentence_again_gets_the_value_in_it(scripted, client, pattern, value):
    sentence = "The code is EUR."
    model = scripted({"The answer is": " 1: " + sentence, "Answer:": " " + sentence})
    assert both_ways(model, client, Regex(pattern), "What is the code?").value == value


def test_a_colon_after_the_lead_in_joins_the_prompt(scripted, client):
    result = both_ways(scripted({"The answer is": ": Au."}), client, Regex("[A-Z][a-z]?"))
    assert result.value == "Au" and result.prompt.rstrip().endswith("The answer is:")


def test_a_number_that_is_spelled_anew_gets_no_second_space(scripted, embedded):
    result = both_ways(scripted({"The answer is": " 12,400.", "is 124": "00."}), embedded, Json(int))
    assert result.prompt.endswith("The answer is ") and embedded.tokenizer.decode(result.token_ids[:-1]) == "12400"


def test_options_are_told_once_the_model_has_talked(scripted, client):
    model = scripted({TURN: "A hammer is not a fruit, but C is.", '"answer": "': {'C"}': 0.7, 'A"}': 0.3}})
    result = both_ways(model, client, Choice(["A", "B", "C"]))
    assert result.prompt.endswith('but C is.\n\n{"options": ["A", "B", "C"], "answer": "')
    assert result.value == "C" and result.probabilities == pytest.approx({"A": 0.3, "B": 0, "C": 0.7}, abs=1e-3)
    assert generate(model, client, "Go on.", guide=Choice(["A", "B", "C"]), describe=False).prompt.endswith(TURN)


class Verdict(enum.Enum):
    YES = "yes"
    NO = "no"


@pytest.mark.parametrize(
    ("guide", "yes", "no"),
    [
        (Choice(["yes", "no"]), "yes", "no"),
        (Choice(["Y", "N"]), "Y", "N"),
        (Choice(Verdict), Verdict.YES, Verdict.NO),
        (Json(bool), True, False),
        (Json({"enum": ["YES", "NO"]}), "YES", "NO"),
    ],
    ids=repr,
)
def test_an_option_earns_the_models_own_spellings_of_it(scripted, embedded, guide, yes, no):
    model = scripted({TURN: {"No, never.": 0.4, "no": 0.1, "yes": 0.2, "Maybe": 0.3}})
    result = both_ways(model, embedded, guide)
    assert result.value == no and result.probabilities == pytest.approx({yes: 2 / 7, no: 5 / 7}, abs=1e-3)


def test_an_option_that_begins_another_is_counted_once(scripted, embedded):
    model = scripted({TURN: {"Yes.": 0.3, "Yes, it is.": 0.25, "Yes, sir.": 0.1, "No.": 0.35}})
    result = both_ways(model, embedded, Choice(["Yes", "Yes, it is", "No"]))
    assert result.value == "Yes"
    assert result.probabilities == pytest.approx({"Yes": 0.4, "Yes, it is": 0.25, "No": 0.35}, abs=1e-3)


def test_an_option_counts_though_more_words_follow_it(scripted, embedded):
    model = scripted({"Mood:": {" good overall": 0.9, " bad.": 0.1}, TURN: {"No because": 0.9, "yes.": 0.1}})
    result = both_ways(model, embedded, Choice(["good", "bad"]), "Mood:", raw=True)
    assert result.probabilities == pytest.approx({"good": 0.9, "bad": 0.1}, abs=1e-3)
    assert both_ways(model, embedded, Concat(Choice(["yes", "no"]), " because")).value == "no"


def test_the_model_does_not_talk_past_its_context(make_tiny_model, embedded):
    result = generate(
        make_tiny_model("gpt2", n_positions=48), embedded, "Hi", guide=Choice(["a", "b"]), max_new_tokens=4
    )
    assert result.prompt.endswith(TURN) and result.is_complete


def test_apostrophes_stay_in_a_copy_that_a_stream_has_given_out(scripted, embedded):
    model = scripted({TURN: '{"a": "Click \'Go\' in C:\\dir"}', "\\\\dir": '"}'})
    assert both_ways(model, embedded, fields(a=STRING), 'Click "Go" in C:\\dir').value == {"a": "Click 'Go' in C:\\dir"}


def test_many_options_are_scored_in_one_pass(scripted, embedded):
    options = [f"{first} {second}" for first in ("red", "green", "blue") for second in ("car", "van", "bus", "tram")]
    model = scripted({TURN: dict.fromkeys(options, 1.0) | {"blue van": 2.0}})
    result = generate(model, embedded, "Go on.", guide=Choice(options))
    assert result.probabilities["blue van"] == pytest.approx(2 / 13, abs=1e-3)
    assert model.lm_head.passes == 3  # The prompt, the trie, and the option's own tokens.


def test_options_are_scored_after_reasoning(scripted, embedded):
    template = embedded.tokenizer.chat_template + "{% if add_generation_prompt %}<think>{% endif %}"
    model = scripted({"<think>": "No rain.</think>", "<think>No rain.</think>": {"No": 0.6, "yes": 0.3, "no": 0.1}})
    options = {"reasoning": True, "chat_template_kwargs": {"chat_template": template}}
    result = both_ways(model, embedded, Choice(["yes", "no"]), **options)
    assert (result.reasoning, result.value) == ("No rain.", "no")
    assert result.probabilities == pytest.approx({"yes": 0.3, "no": 0.7}, abs=1e-3)


def test_samples_follow_the_options_probabilities_where_the_masks_are_in_the_way(scripted, embedded):
    model = scripted({TURN: {"No.": 0.7, "Yes.": 0.25, "yes": 0.05}})
    options = {"do_sample": True, "seed": 0, "num_return_sequences": 200}
    counts = collections.Counter(each.value for each in generate(model, embedded, "Go", guide=Json(bool), **options))
    assert abs(counts[False] / 200 - 0.7) < 3 * math.sqrt(0.7 * 0.3 / 200)


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "seed": 1, "num_return_sequences": 6}], ids=str)
def test_where_the_masks_agree_nothing_changes_and_no_pass_is_added(scripted, embedded, options):
    texts = {'{"a": "it\'s \\"so\\"", "b": 1.5, "c": true}': 0.5, '{"a": "x", "b": 10, "c": false}': 0.5}
    outputs = []
    for weigh in (True, False):
        model = scripted({TURN: texts})
        results = generate(
            model, embedded, ['Say "so".'], guide=fields(a=STRING, b=NUMBER, c=BOOLEAN), weigh=weigh, **options
        )
        assert all(result.text in texts and not result.overruled for result in results)
        outputs.append((results, model.lm_head.passes))
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("options", [{"weigh": False}, {"num_beams": 2}, {"suppress_tokens": [5]}], ids=str)
def test_what_turns_it_off(tiny_model, embedded, options):
    result = generate(tiny_model, embedded, "Go on.", guide=Choice(["wet", "dry"]), **options)
    assert result.probabilities is None and "Answer with wet or dry" in result.prompt


ARCHITECTURES = {
    "llama": {},
    "gpt2": {},
    "bloom": {},
    "openai-gpt": {},
    "mistral": {"sliding_window": 9},
    "ministral": {"sliding_window": 9, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ARCHITECTURES),
        ("llama", {"cache_implementation": "static"}),
        ("llama", {"use_cache": False}),
    ],
    ids=str,
)
def test_going_back_keeps_true_log_probabilities_under_every_cache(make_tiny_model, embedded, kind, options):
    model, tokenizer = make_tiny_model(kind, **ARCHITECTURES[kind]), embedded.tokenizer
    bias = torch.zeros(model.config.vocab_size)
    bias[[tokenizer.encode(text)[0] for text in (",", " the", "1", "2", '"', " No", ".", "\n")]] = 12
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + bias)
    guides = [Choice(["one thing", "or other", "odd"]), Json(int), fields(a=STRING, b=BOOLEAN, c=NUMBER)] * 2
    prompts = [f"Pick{' one' * count}" for count in range(len(guides))]
    options = options | {"max_new_tokens": 20, "fit": True}
    results = generate(model, embedded, prompts, guide=guides, batch_size=2, **options)
    assert results != generate(model, embedded, prompts, guide=guides, batch_size=2, weigh=False, **options)
    for prompt, guide, result in zip(prompts, guides, results, strict=True):
        assert result.is_complete and len(result.token_ids) <= 20
        alone = generate(model, embedded, prompt, guide=guide, **options)
        assert (result.prompt, result.token_ids) == (alone.prompt, alone.token_ids)
        assert result.logprobs == pytest.approx(alone.logprobs, abs=2e-3)
        if guide is guides[2]:
            shown = tokenizer.encode(result.prompt)
            logits = model(torch.tensor([shown + result.token_ids[:-1]])).logits[0, len(shown) - 1 :]
            fresh = logits.log_softmax(dim=-1)[range(len(logits)), result.token_ids]
            assert result.logprobs == pytest.approx(fresh.tolist(), abs=2e-3)


def test_a_trie_in_one_pass_scores_as_one_path_at_a_time_does(make_tiny_model, embedded):
    model, options = make_tiny_model(), ["one thing", "one other thing", "or else", "odd"]
    bias = torch.zeros(49152).index_fill(0, torch.tensor(embedded.tokenizer.encode("one thing other else.")), 9)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + bias)
    together, apart = (
        generate(model, embedded, ["Pick", "Pick one now"], guide=Choice(options), describe=False, use_cache=uses)
        for uses in (True, False)
    )
    for one, other in zip(together, apart, strict=True):
        assert one.probabilities == pytest.approx(other.probabilities, abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_whatever_a_model_wants_the_output_is_valid_and_a_stream_agrees(scripted, embedded, seed):
    rng = random.Random(seed)
    bits = ['"', '",', "1", "200", ",", ".", " ", "'", "\\", "\n", "No", "/", "March", "é", '"b": ', "}", ":"]
    script = {rng.choice(bits): "".join(rng.choices(bits, k=6)) for _ in range(12)}
    schemas = rng.choices(
        [STRING, NUMBER, BOOLEAN, DATE, {"enum": ["no", "1"]}, {"type": "array", "items": NUMBER}], k=2
    )
    model = scripted(script | {TURN: '{"a": ' + "".join(rng.choices(bits, k=6))})
    guide, rules = fields(a=schemas[0], b=schemas[1]), [Ban(["March", "00"]), Replace(rng.choice(bits), "7")]
    for rewrite in ((), rules):
        result = both_ways(model, embedded, guide, "Say \"1\" or '1'", fit=True, max_new_tokens=48, rewrite=rewrite)
        assert json.loads(result.text).keys() == {"a", "b"}
    assert "March" not in result.text


class Delivery(BaseModel):
    day: datetime.date


def test_a_real_model_keeps_its_answers(smol_model, embedded):
    assert generate(smol_model, embedded, "What is 2 plus 3?", guide=Json(int)).value == 5
    assert (
        generate(smol_model, embedded, "We deliver on 23/06/2025. When?", guide=Json(Delivery)).value.day.year == 2025
    )
    cities = Choice(["madrid", "paris", "oslo"])
    result = generate(smol_model, embedded, "What is the capital of France?", guide=cities)
    assert result.value == "paris" and result.probabilities["paris"] > 0.9
    assert generate(smol_model, embedded, "What is the capital of France?", guide=Regex("[A-Z][a-z]+")).value == "Paris"


HALL = "The hall opens at nine.\nDogs may not enter the café.\nTickets cost £12.50 for adults."


@pytest.mark.parametrize(
    ("said", "unit", "quoted"),
    [
        ("The text says that dogs may not enter.", "word", "Dogs may not enter"),
        ('The sentence is:\n\n"Tickets cost £12.50 for adults."', "word", "Tickets cost £12.50 for adults"),
        ("The price is £12.50 for adults.", "line", "Tickets cost £12.50 for adults"),
        ("The answer is tickets.", "word", "The"),
    ],
)
def test_a_quote_starts_at_the_passage_that_the_model_means(scripted, client, said, unit, quoted):
    assert both_ways(scripted({TURN: said}), client, Quote(HALL, unit=unit)).text.startswith(quoted)


@pytest.mark.parametrize(
    ("source", "unit", "said", "quoted"),
    [
        (HALL, "word", "dogs", "Dogs"),
        ("It was signed by Bob. Rent is the first item in the list.", "word", "Bob, as stated in the text.", "Bob"),
        ("Dogs may enter the garden.\nCats may not enter the garden.", "line", "Cats cannot enter the garden.", "Cats"),
        ("Room B costs 150 euros.\nRoom A costs 50 euros.", "line", "It is 50 euros.", "Room A"),
    ],
)
def test_a_quote_is_not_drawn_to_a_passage_that_only_looks_alike(scripted, client, source, unit, said, quoted):
    assert both_ways(scripted({TURN: said}), client, Quote(source, unit=unit)).text.startswith(quoted)


def test_rules_apply_to_what_weighing_writes_and_leave_it_on(scripted, client):
    model = scripted({TURN: '{"a": "cat", "b": 1,018.5', '"dog': '", "b": 1,018.5', "1018.5": "}", "1019": ".5}"})
    for rule, value in [
        (Ban("zebra"), {"a": "cat", "b": 1018.5}),
        (Replace("cat", "dog"), {"a": "dog", "b": 1018.5}),
        (Replace("1018", "1019"), {"a": "cat", "b": 1019.5}),
    ]:
        assert both_ways(model, client, fields(a=STRING, b=NUMBER), rewrite=rule).value == value


@pytest.mark.parametrize("ban", [Ban("wet"), Ban("WET", ignore_case=True)])
def test_the_best_option_that_is_not_banned_is_chosen(scripted, client, ban):
    model = scripted({TURN: {"Wet": 0.6, "Dry": 0.39, "damp": 0.01}})
    result = both_ways(model, client, Choice(["wet", "damp", "dry"]), rewrite=ban)
    assert result.value == "dry" and result.probabilities["wet"] == pytest.approx(0.6, abs=0.02)
