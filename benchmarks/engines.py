"""maskwire and its peers behind one interface.

`compile(schema)` gives a function that starts a sequence, as a pair: one that writes the next mask into `mask`, and one
that takes a token. `refusal` is the exception with which an engine declines a schema, which may be a Grammar.
"""

import json
from functools import partial

import numpy as np

from gen_client import Grammar, GuideError, Json, MaskClient, vocabulary_of


class Engine:
    refusal = Exception

    def __init__(self, tokenizer):
        self.mask = np.zeros((len(tokenizer) + 31) // 32, np.int32)
        self._eos = tokenizer.eos_token_id

    def allows(self, token):
        return bool(self.mask[token >> 5] >> (token & 31) & 1)

    def may_end(self):
        return self.allows(self._eos)


class Maskwire(Engine):
    refusal = GuideError

    def __init__(self, tokenizer, **options):
        super().__init__(tokenizer)
        self._client, self._options = MaskClient(tokenizer), options

    def compile(self, schema):
        guide = schema if isinstance(schema, Grammar) else Json(schema, **self._options)
        compiled, mask = self._client.compile(guide), self.mask

        def start():
            matcher = compiled.matcher()
            return lambda: matcher.fill_mask(mask), matcher.advance

        return start


class Llguidance(Engine):
    def __init__(self, tokenizer):
        import llguidance.gbnf_to_lark
        import llguidance.hf

        super().__init__(tokenizer)
        self._matcher, self._tokenizer = llguidance.LLMatcher, llguidance.hf.from_tokenizer(tokenizer)
        self._as_lark = {"lark": str, "gbnf": llguidance.gbnf_to_lark.gbnf_to_lark}

    def compile(self, schema):
        if isinstance(schema, Grammar):
            grammar = self._matcher.grammar_from_lark(self._as_lark[schema.syntax](schema.text))
        else:
            grammar = self._matcher.grammar_from_json_schema(json.dumps(schema))
        matcher = self._matcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        address, size = self.mask.ctypes.data, self.mask.nbytes

        def start():
            matcher.reset()
            return lambda: matcher.unsafe_compute_mask_ptr(address, size), matcher.consume_token

        return start


class Glrmask(Engine):
    def __init__(self, tokenizer):
        import glrmask

        super().__init__(tokenizer)
        table = vocabulary_of(tokenizer)
        ordinary = {token: data for token, data in enumerate(table.tokens) if data and token not in table.special_ids}
        self._grammar, self._vocabulary = glrmask.Grammar, glrmask.Vocab.from_id_to_bytes(ordinary)

    def compile(self, schema):
        is_grammar = isinstance(schema, Grammar)
        grammar = (
            self._grammar.from_lark(schema.text) if is_grammar else self._grammar.from_json_schema(json.dumps(schema))
        )
        constraint, mask = grammar.compile(self._vocabulary), self.mask

        def start():
            state = self._state = constraint.start()
            return lambda: state.fill_mask(mask), state.commit_token

        return start

    def may_end(self):
        return self._state.is_accepting()


class Xgrammar(Engine):
    def __init__(self, tokenizer):
        import torch
        import xgrammar

        super().__init__(tokenizer)
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=len(tokenizer))
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=1, cache_limit_bytes=1 << 30)
        self._matcher, self._rows = xgrammar.GrammarMatcher, torch.from_numpy(self.mask)[None]

    def compile(self, schema):
        if isinstance(schema, Grammar):
            compiled = (self._compiler.compile_lark if schema.syntax == "lark" else self._compiler.compile_grammar)(
                schema.text
            )
        else:
            compiled = self._compiler.compile_json_schema(json.dumps(schema), strict_mode=False)
        rows = self._rows

        def start():
            matcher = self._matcher(compiled)
            return lambda: matcher.fill_next_token_bitmask(rows), matcher.accept_token

        return start


ENGINES = {
    "maskwire": Maskwire,
    "maskwire, extra keys": partial(Maskwire, extra_keys=True),
    "maskwire, any order": partial(Maskwire, extra_keys=True, order="any"),
    "llguidance": Llguidance,
    "GLRMask": Glrmask,
    "XGrammar": Xgrammar,
}
