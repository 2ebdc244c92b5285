"""A batch that is kept full gives what one call for each batch gives."""

import pytest
import torch

from gen_client import Ban, GuideError, Regex, VocabularyError, generate
from gen_client.decoding.job import Job
from gen_client.decoding.refilling import RunningBatch

COUNTS = [1, 24, 2, 3, 22, 1, 2, 19, 1, 25, 4]
PROMPTS = [" ".join(["Some words"] * (1 + 5 * at % 7)) + " an" * (at % 2) for at in range(len(COUNTS))]
GUIDES = [Regex(f"(d| and)( [a-z]{{1,4}}){{{count}}}, that is all") for count in COUNTS]
SIZE = 3
WINDOW = {"sliding_window": 9}
MODELS = {"llama": {}, "gpt2": {}, "mistral": WINDOW, "gemma2": WINDOW, "bloom": {}, "mamba": {}}
AS_BEFORE = ("bloom", "mamba")


@pytest.fixture(scope="module")
def models(make_tiny_model):
    made = {name: make_tiny_model(name, **options) for name, options in MODELS.items()}
    for model in made.values():
        for parameter in model.parameters():  # So that attention and positions decide the output.
            torch.nn.init.normal_(parameter, std=0.3)
    return made


def run(model, client, step, **options):
    """The results, and the rows of each forward pass."""
    passes, results = [], []
    with model.register_forward_hook(lambda _, __, output: passes.append(len(output.logits))):
        for at in range(0, len(PROMPTS), step):
            part = slice(at, at + step)
            results += generate(model, client, PROMPTS[part], guide=GUIDES[part], raw=True, batch_size=SIZE, **options)
    return results, passes


def assert_same(ours, theirs):
    assert [(each.token_ids, each.finish_reason) for each in ours] == [
        (each.token_ids, each.finish_reason) for each in theirs
    ]
    for one, other in zip(ours, theirs, strict=True):
        assert one.logprobs == pytest.approx(other.logprobs, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "is_refilled"),
    [
        *((name, {}, name not in AS_BEFORE) for name in MODELS),
        ("llama", {"repetition_penalty": 3.0}, True),
        ("llama", {"max_new_tokens": 22, "prefill_chunk_size": 4}, True),
        ("llama", {"max_new_tokens": 40, "fit": True, "stop": "that"}, True),
        ("llama", {"no_repeat_ngram_size": 2}, False),
        ("llama", {"rewrite": Ban(" a ")}, True),
        ("mistral", {"rewrite": Ban(" a ")}, False),
    ],
    ids=str,
)
def test_it_changes_no_result_and_saves_passes(models, embedded, name, options, is_refilled):
    (apart, before), (together, after) = (run(models[name], embedded, step, **options) for step in (SIZE, len(PROMPTS)))
    assert_same(together, apart)
    assert max(after) == SIZE
    assert (len(after) < 0.85 * len(before)) == is_refilled


def test_seeded_samples_do_not_depend_on_it(models, client):
    def sample(size):
        options = {"temperature": 0.9, "top_k": 20, "seed": 3, "num_return_sequences": 2, "token_healing": False}
        return generate(models["llama"], client, PROMPTS, guide=GUIDES, raw=True, batch_size=size, **options)

    assert_same(sample(2), sample(len(PROMPTS)))


def test_an_error_says_which_prompt_or_guide_it_is_about(models, embedded):
    model = models["llama"]
    with pytest.raises(GuideError, match="the guide at index 1"):
        generate(model, embedded, ["a", "b"], guide=[Regex("a"), Regex("(")])
    with pytest.raises(ValueError, match=r"(?s)surrogate.*the prompt at index 2"):
        generate(model, embedded, ["a", "b", "c\ud800"])


def started(model, client, prompt, guide, **options):
    job = Job(model, client, raw=True, **options)
    (loop,) = job.start([job.request(prompt, guide and client.compile(guide), "")])
    loop.run_pass()
    return loop


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_rows_of_different_calls_share_passes_and_keep_their_results(models, client, name):
    calls = [
        (PROMPTS[1], GUIDES[1], {}),
        (PROMPTS[2], None, {"max_new_tokens": 9, "temperature": 0.7, "seed": 1}),
        (PROMPTS[3], GUIDES[4], {"temperature": 1.5, "top_k": 5, "seed": 2}),
        (PROMPTS[4], None, {"max_new_tokens": 30, "stop": "[st]", "repetition_penalty": 2.0}),
        (PROMPTS[5], GUIDES[7], {"max_new_tokens": 40, "fit": True}),
    ]
    model, batch, rows = models[name], RunningBatch(len(calls)), []
    for prompt, guide, options in calls:
        rows += (loop := started(model, client, prompt, guide, **options)).rows
        assert batch.fill_from(loop)
        (shared,) = batch.loops
        shared.run_pass()
    list(shared.run())
    alone = [generate(model, client, prompt, guide=guide, raw=True, **options) for prompt, guide, options in calls]
    assert_same([row.generation() for row in rows], alone)


@pytest.mark.parametrize("jump_forward", [True, False])
def test_a_row_whose_guide_fails_costs_no_other(make_tiny_model, embedded, jump_forward):
    model, batch, rows = make_tiny_model(), RunningBatch(2), []
    model.lm_head = torch.nn.Linear(32, 110)  # It has no logits for the tokens that spell the first guide's end.
    for guide in Regex("[a-z]{3}[一-丐]"), Regex("[a-z]{12}"):
        rows += (loop := started(model, embedded, [40, 41], guide, jump_forward=jump_forward)).rows
        batch.fill_from(loop)
    list(batch.loops[0].run())
    with pytest.raises(VocabularyError):
        rows[0].generation()
    assert_same([rows[1].generation()], [generate(model, embedded, [40, 41], guide=guide, jump_forward=jump_forward)])
