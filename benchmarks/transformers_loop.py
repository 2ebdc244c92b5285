"""Greedy generation in transformers' own loop, freely or under llguidance's masks: what users have without maskwire."""

import contextlib
import functools
import json
import time
from typing import NamedTuple

import torch

from gen_client import Choice, Grammar, Regex


class Output(NamedTuple):
    text: str
    token_count: int
    """With the EOS."""


@contextlib.contextmanager
def counted_passes(model):
    """A list that gets the number of tokens in each forward pass."""
    sizes = []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: sizes.append(ids[0].numel())):
        yield sizes


class TransformersLoop:
    def __init__(self, model, tokenizer, batch_size, max_new_tokens):
        self._model, self._tokenizer, self._batch_size, self._limit = model, tokenizer, batch_size, max_new_tokens

    def freely(self, prompts, **template_options):
        return [output for batch in self._batches(prompts) for output in self._run(batch, [], template_options)]

    def with_llguidance(self, prompts, guides):
        outputs = []
        for batch, own in zip(self._batches(prompts), self._batches(guides), strict=True):
            outputs += self._run(batch, [_Masks([self._matcher(guide) for guide in own])], {})
        return outputs

    def _batches(self, items):
        return [items[at : at + self._batch_size] for at in range(0, len(items), self._batch_size)]

    @functools.cached_property
    def llguidance_vocabulary(self):
        import llguidance.hf

        return llguidance.hf.from_tokenizer(self._tokenizer)

    def _matcher(self, guide):

        import llguidance

        if isinstance(guide, Choice):
            grammar = llguidance.grammar_from("choice", json.dumps(guide.options))
        elif isinstance(guide, Regex):
            grammar = llguidance.grammar_from("regex", guide.pattern)
        elif isinstance(guide, Grammar):
            grammar = llguidance.grammar_from("gbnf" if "::=" in guide.text else "lark", guide.text)
        else:
            grammar = llguidance.grammar_from("json_schema", guide.text)
        return llguidance.LLMatcher(self.llguidance_vocabulary, grammar)

    def _run(self, prompts, processors, template_options):
        tokenizer = self._tokenizer
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"} | template_options
        inputs = tokenizer.apply_chat_template(chats, tokenizer_kwargs={"padding_side": "left"}, **options)
        rows = self._model.generate(**inputs, logits_processor=processors, max_new_tokens=self._limit, do_sample=False)
        for row in rows[:, inputs["input_ids"].shape[1] :].tolist():
            end = row.index(tokenizer.eos_token_id) if tokenizer.eos_token_id in row else len(row)
            yield Output(tokenizer.decode(row[:end]), min(end + 1, len(row)))


class _Masks:
    def __init__(self, matchers):
        self._matchers, self._has_begun = matchers, False

    def __call__(self, token_ids, scores):
        for matcher, row, row_scores in zip(self._matchers, token_ids, scores, strict=True):
            if self._has_begun and not matcher.is_stopped():
                assert matcher.consume_token(int(row[-1])), matcher.get_error()
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            row_scores.masked_fill_(allowed[: len(row_scores)] == 0, -torch.inf)
        self._has_begun = True
        return scores


def seconds_outside_passes(model, run):
    """Processor time for each token of the results of `run`, with sampling and the call's own work."""
    clock = []

    def note(*_):
        clock.append(time.thread_time())

    with model.register_forward_pre_hook(note), model.register_forward_hook(note):
        note()
        results = run()
        note()
    return (sum(clock[1::2]) - sum(clock[::2])) / sum(len(result.token_ids) for result in results)
