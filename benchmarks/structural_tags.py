"""Every tool format that XGrammar knows, checked against its matcher, and the time to the first mask beside the peers.

A case is a model, a tool choice, reasoning on or off, and for some models markers as tokens. Our walks, with and
without a token budget, must be accepted by XGrammar, and its ordinary walks by us. Any failure sets the exit status.
"""

import argparse
import itertools
import json
import random
import re
import time
from collections import Counter

import numpy as np
import torch
import xgrammar
from xgrammar import builtin_structural_tag as builtin

from benchmarks.large_guides import tool
from gen_client import MaskClient, MaskError, StructuralTag, Vocabulary
from harness.tables import print_header, print_row
from harness.walks import walk
from harness.workload import load_tokenizer, mask_rows

EOS = 256
STOP = {"type": "object", "properties": {"city": {"type": "string"}, "nights": {"type": "integer"}}}
TRIP = {
    "title": {"type": "string"},
    "unit": {"enum": ["km", "mi"]},
    "days": {"type": "integer", "minimum": 1, "maximum": 30},
    "note": {"type": ["string", "null"]},
    "flags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 3},
    "stops": {"type": "array", "items": {**STOP, "required": ["city"]}},
}
PARAMETERS = {
    "plan_trip": {"type": "object", "properties": TRIP, "required": ["title", "days"]},
    "plan_nothing": {"type": "object", "properties": {}},
    "find": STOP,
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": one}} for name, one in PARAMETERS.items()]
CHOICES = [
    "auto",
    "required",
    "none",
    {"type": "function", "function": {"name": "plan_trip"}},
    {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": "find"}}]},
    },
]
ARGUMENT_ENDS = {
    "</parameter>",
    "</arg_value>",
    "</cofl:value>",
    "<|close|>argument<|sep|>",
    '<|"|>',
    "]<]minimax[>[</",
}
ARGUMENT_ENDS |= {f"</\uff5cDSML\uff5c{gap}parameter>" for gap in ("", " ")}
ORDINARY = frozenset(b'abc12 \n"')


def strings_in(value):
    if isinstance(value, dict):
        value = [inner for name, inner in value.items() if name not in ("json_schema", "type", "style", "pattern")]
    if isinstance(value, list | tuple):
        return {text for inner in value for text in strings_in(inner)}
    return {value} if isinstance(value, str) and len(value) > 1 else set()


class TagCase:
    """Its vocabulary is the bytes and the tag's own strings, so that a walk soon opens and closes calls."""

    def __init__(self, spec, has_token_formats):
        self.has_token_formats = has_token_formats
        words = sorted(strings_in(spec) | ARGUMENT_ENDS)
        self.tokens = [bytes([byte]) for byte in range(256)] + [b""] + [word.encode() for word in words]
        vocabulary = Vocabulary(self.tokens, frozenset({EOS}), (EOS,))
        self.ours = MaskClient(vocabulary).compile(StructuralTag(spec))
        info = xgrammar.TokenizerInfo(self.tokens, stop_token_ids=[EOS])
        self.theirs = xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(json.dumps(spec))

    def text(self, tokens):
        return b"".join(self.tokens[token] for token in tokens)

    def our_walk(self, rng, max_tokens):
        def choose(allowed):
            for chance, likely in ((0.05, [EOS]), (0.4, range(EOS + 1, len(self.tokens))), (0.5, b'"]},<')):
                if rng.random() < chance and (found := sorted(set(likely).intersection(allowed))):
                    return rng.choice(found)
            return rng.choice(allowed)

        tokens = walk(matcher := self.ours.matcher(max_tokens=max_tokens), choose, 3000)
        assert matcher.is_finished or max_tokens is None, f"over the budget: {self.text(tokens)}"
        theirs = xgrammar.GrammarMatcher(self.theirs)
        for count, token in enumerate(tokens, 1):
            assert theirs.accept_token(token), f"XGrammar refuses {self.text(tokens[:count])}"
        return tokens

    def their_walk(self, rng):
        """Ordinary: with plain characters and short numbers."""
        theirs, ours, tokens = xgrammar.GrammarMatcher(self.theirs), self.ours.matcher(), []
        mask = np.zeros((1, (len(self.tokens) + 31) // 32), np.int32)
        rows = torch.from_numpy(mask)
        while not theirs.is_terminated() and len(tokens) < 600:
            theirs.fill_next_token_bitmask(rows)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")[: len(self.tokens)]).tolist()
            if len(allowed) > 100:
                allowed = [token for token in allowed if token in ORDINARY or token >= EOS]
            if self.has_token_formats and tokens[-1:] == [ord("\n")]:
                # Only XGrammar lets one token end a constant, and then count as a whole token of a token format.
                allowed = [token for token in allowed if not re.match(rb"\n.", self.tokens[token], re.DOTALL)]
            if self.text(tokens[-20:]).endswith(b'key="note" type="'):
                # For a value of several types, XGrammar's kimi_k3_xml takes the name of any type, even a false one.
                allowed = [ord("s")]
            if re.search(rb"\d{5}$", self.text(tokens[-5:])):
                allowed = [token for token in allowed if not self.tokens[token].isdigit()] or allowed
            tokens.append(token := rng.choice(allowed))
            assert theirs.accept_token(token)
            assert token in ours.allowed_tokens(), f"we refuse {[self.tokens[one] for one in tokens]}"
            ours.advance(token)
        return tokens


def check(models, walks):
    failures = []
    print_header("Model", "Cases", "Failed", "Walks", "That ended", "With a call")
    for model in models:
        counts, rng = Counter(), random.Random(model)
        markers = [False, True] if model in builtin._structural_tag_marker_tokens else [False]
        for choice, reasoning, as_tokens in itertools.product(CHOICES, (True, False), markers):
            counts["cases"] += 1
            spec = xgrammar.get_model_structural_tag(model, TOOLS, choice, reasoning, token_markers=as_tokens)
            try:
                case = TagCase(spec.model_dump(mode="json"), as_tokens)
                for _ in range(walks):
                    for tokens in (case.our_walk(rng, None), case.our_walk(rng, 250), case.their_walk(rng)):
                        has_call = re.search(rb"plan_|find", case.text(tokens)) is not None
                        counts.update(walks=1, ended=int(tokens[-1] == EOS), calls=int(has_call))
            except (AssertionError, MaskError) as error:
                counts["failed"] += 1
                failures.append(f"{model}, {choice}, reasoning {reasoning}, tokens {as_tokens}: {error}")
        print_row(model, *(counts[name] for name in ("cases", "failed", "walks", "ended", "calls")))
    return failures


def first_masks(tokenizer):
    """For each engine, a function from tools and a structural tag to its first mask."""
    import llguidance.hf

    client, theirs = MaskClient(tokenizer), llguidance.hf.from_tokenizer(tokenizer)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer), max_threads=1)
    (mask,), rows = mask_rows(client, 1), xgrammar.allocate_token_bitmask(1, len(tokenizer))

    def with_llguidance(spec):
        """It takes only triggers with JSON after them, as the servers translate the legacy form."""
        given = spec["format"]
        if given["type"] != "triggered_tags" or given["tags"][0]["content"]["style"] != "json":
            raise NotImplementedError
        tags = [
            llguidance.StructTag(
                trigger=given["triggers"][0], begin=tag["begin"], grammar=tag["content"]["json_schema"], end=tag["end"]
            )
            for tag in given["tags"]
        ]
        matcher = llguidance.LLMatcher(theirs, llguidance.StructTag.to_grammar(tags, assume_special=False))
        matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        assert not matcher.is_error(), matcher.get_error()

    def with_xgrammar(spec):
        xgrammar.GrammarMatcher(compiler.compile_structural_tag(json.dumps(spec))).fill_next_token_bitmask(rows)

    return {
        "maskwire": lambda spec: client.compile(StructuralTag(spec)).matcher().fill_mask(mask),
        "llguidance": with_llguidance,
        "XGrammar": with_xgrammar,
    }


def measure(tokenizer, runs):
    """Medians of processor time, in ms. The tools are new in each run, and each engine keeps its caches."""
    engines, rng = first_masks(tokenizer), random.Random(0)
    print_header("Model", "Tools", *engines)
    for model, count in itertools.product(("qwen_3", "qwen_3_coder"), (1, 20, 200)):
        times = {name: [] for name in engines}
        for _ in range(runs):
            tools = [tool(rng) for _ in range(count)]
            spec = xgrammar.get_model_structural_tag(model, tools, "auto", False).model_dump(mode="json")
            for name, first_mask in engines.items():
                began = time.process_time()
                try:
                    first_mask(spec)
                except NotImplementedError:
                    continue
                times[name].append((time.process_time() - began) * 1e3)
        print_row(model, count, *(f"{np.median(one):.1f}" if one else "unsupported" for one in times.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["check", "time"])
    parser.add_argument("--models", nargs="+", default=list(builtin._structural_tag_registry))
    parser.add_argument("--runs", type=int, default=5, help="walks of each kind for a case, or timings")
    parser.add_argument("--tokenizer", default="tekken")
    arguments = parser.parse_args()
    if arguments.job == "time":
        measure(load_tokenizer(arguments.tokenizer), arguments.runs)
    elif failures := check(arguments.models, arguments.runs):
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
