"""Every kind of guide, small and large, through each interface, beside llguidance and XGrammar.

Each figure is a median over new guides. A step is one row's mask and advance, on the first replay of a text.
"""

import argparse
import functools
import json
import random
import statistics
import time

import llguidance
import llguidance.hf
import torch
import xgrammar
from llguidance.gbnf_to_lark import gbnf_to_lark

from benchmarks.kinds.cases import KINDS, trigger, triggered
from benchmarks.transformers_loop import seconds_outside_passes
from gen_client import MaskClient, generate
from harness.fleet import Service
from harness.tables import print_header, print_row
from harness.workload import load_tokenizer, mask_rows, random_model

ROWS = 8


def llguidance_grammar(regex=None, schema=None, gbnf=None, tags=None, pieces=None):
    if tags:
        listed = [llguidance.StructTag(trigger=trigger(tags), begin=b, grammar=s, end=e) for b, s, e in tags]
        return llguidance.StructTag.to_grammar(listed, assume_special=False)
    if gbnf or pieces:
        lark = gbnf_to_lark(gbnf) if gbnf else f"start: %regex {json.dumps({'substring_chunks': pieces})}"
        return llguidance.LLMatcher.grammar_from_lark(lark)
    if regex:
        return llguidance.LLMatcher.grammar_from_regex(regex)
    return llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema))


def xgrammar_compiled(compiler, regex=None, schema=None, gbnf=None, tags=None):
    if tags:
        return compiler.compile_structural_tag(json.dumps(triggered(tags)))
    if gbnf:
        return compiler.compile_grammar(gbnf)
    return compiler.compile_regex(regex) if regex else compiler.compile_json_schema(json.dumps(schema))


def starters(client, with_xgrammar):
    """By engine: a function from a case to one that writes the next mask, and one that takes a token."""
    tokenizer, masks = client.tokenizer, mask_rows(client, 1)
    theirs, mask, rows = llguidance.hf.from_tokenizer(tokenizer), masks[0], torch.from_numpy(masks)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer), max_threads=1)
    address = mask.ctypes.data

    def ours(case):
        matcher = client.compile(case.guide).matcher()
        return lambda: matcher.fill_mask(mask), matcher.advance

    def with_llguidance(case):
        matcher = llguidance.LLMatcher(theirs, llguidance_grammar(**case.for_peers))
        return lambda: matcher.unsafe_compute_mask_ptr(address, mask.nbytes), matcher.consume_token

    def with_theirs(case):
        matcher = xgrammar.GrammarMatcher(xgrammar_compiled(compiler, **case.for_peers))
        return lambda: matcher.fill_next_token_bitmask(rows), matcher.accept_token

    return {"maskwire": ours, "llguidance": with_llguidance} | ({"XGrammar": with_theirs} if with_xgrammar else {})


def alone(start, case, tokens):
    """Seconds to the first mask and for a step."""
    began = time.perf_counter()
    fill, take = start(case)
    fill()
    ready = time.perf_counter()
    for token in tokens:
        if take(token) is False:
            raise ValueError(f"an engine refuses {case.text!r}")
        fill()
    return ready - began, (time.perf_counter() - ready) / len(tokens)


def batched(client, pairs):
    """Seconds for a row's step, with no forward pass for a round trip to hide behind."""
    matchers, batch, masks = (
        [client.compile(case.guide).matcher() for case, _ in pairs],
        client.batch(),
        mask_rows(client, ROWS),
    )
    steps, began = list(zip(*(tokens for _, tokens in pairs), strict=False)), time.perf_counter()
    for sampled in steps:
        batch.submit(matchers)
        batch.collect(masks)
        for matcher, token in zip(matchers, sampled, strict=True):
            matcher.advance(token)
    return (time.perf_counter() - began) / (ROWS * len(steps))


def processed(client, pairs):
    """Seconds for a row's step, with the masking of its logits."""
    processor, steps = client.logits_processor([case.guide for case, _ in pairs]), min(len(t) for _, t in pairs)
    ids, scores = torch.tensor([[1, *tokens[:steps]] for _, tokens in pairs]), torch.zeros(ROWS, len(client.tokenizer))
    began = time.perf_counter()
    for length in range(1, steps + 1):
        processor(ids[:, :length], scores)
    return (time.perf_counter() - began) / (ROWS * steps)


def generated(model, client, pairs):
    """The model's weights are random, so the masks overrule it at nearly every step."""
    guides, options = [case and client.compile(case.guide) for case, _ in pairs], {"raw": True, "max_new_tokens": 32}
    return seconds_outside_passes(model, lambda: generate(model, client, ["x\n"] * ROWS, guide=guides, **options))


def measure(client, remote, runs, with_xgrammar):
    engines, rng = starters(client, with_xgrammar), random.Random(0)
    peers = ", ".join(list(engines)[1:])
    through_generate = functools.partial(generated, random_model(client.tokenizer, width=16))
    interfaces = {"Batch": (batched, client), "Processor": (processed, client), "gRPC": (batched, remote)}
    interfaces["generate"] = through_generate, client
    unguided = min(through_generate(client, [(None, None)] * ROWS) for _ in range(3))
    print(f"Without a guide, a token of `generate` takes {unguided * 1e6:.0f} µs outside the forward passes.\n")
    print_header("Kind", "First mask, ms", peers, "Step, µs", peers, *(f"{name}, µs" for name in interfaces))

    def fresh(make, is_large, count):
        cases = [make(rng, is_large) for _ in range(count)]
        return [(case, client.tokenizer.encode(case.text, add_special_tokens=False)) for case in cases]

    for name, make in KINDS.items():
        for is_large in (False, True):
            pairs, firsts, steps = fresh(make, is_large, runs), [], []
            for engine, start in engines.items():
                can_run = engine != "XGrammar" or "pieces" not in pairs[0][0].for_peers
                first, step = zip(*(alone(start, *pair) for pair in pairs), strict=True) if can_run else ((), ())
                firsts.append(f"{statistics.median(first) * 1e3:.2f}" if first else "none")
                steps.append(f"{statistics.median(step) * 1e6:.1f}" if step else "none")
            rows = (f"{run(own, fresh(make, is_large, ROWS)) * 1e6:.1f}" for run, own in interfaces.values())
            label = f"{name}, {'large' if is_large else 'small'}"
            print_row(label, firsts[0], ", ".join(firsts[1:]), steps[0], ", ".join(steps[1:]), *rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="tekken", help="`wide` has 262,144 tokens")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--no-xgrammar", action="store_true", help="it takes most of the time")
    options = parser.parse_args()
    tokenizer = load_tokenizer(options.tokenizer)
    with Service() as service, MaskClient(tokenizer, target=service.target) as remote:
        measure(MaskClient(tokenizer), remote, options.runs, not options.no_xgrammar)


main()
