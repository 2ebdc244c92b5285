"""What a LogitsProcessor costs on the CPU: one call beside XGrammar's, and a token of a real model beside unguided.

XGrammar masks in place, which corrupts `output_logits`, so it is given a copy of the logits. Compiling is not timed.
"""

import argparse
import itertools
import json
import statistics
import time

import torch
import xgrammar
from transformers import AutoModelForCausalLM, StoppingCriteria
from xgrammar.contrib.hf import LogitsProcessor as XGrammarProcessor

from benchmarks.generation import MODEL
from gen_client import Json, MaskClient
from harness import workload
from harness.fleet import Service
from harness.tables import table

STEPS = 40
"""Every row replays this many tokens, so that none of a batch is finished."""


def call_times(processor, cases, scores, copies=False):
    ids, times = torch.tensor([[1, *case.tokens[:STEPS]] for case in cases]), []
    for length in range(1, STEPS + 1):
        seen = ids[:, :length].contiguous()
        start = time.perf_counter()
        processor(seen, scores.clone() if copies else scores)
        times.append(time.perf_counter() - start)
    return times


def shared_cases(tokenizer, corpus, compiler):
    """The long enough cases that both engines accept, each with XGrammar's grammar."""
    candidates = (case for case in workload.cases(tokenizer, corpus) if len(case.tokens) >= STEPS)
    for case in workload.accepted(MaskClient(tokenizer), candidates):
        try:
            grammar = compiler.compile_json_schema(json.dumps(case.schema), strict_mode=False)
        except RuntimeError:
            continue
        if all(map(xgrammar.GrammarMatcher(grammar).accept_token, case.tokens[:STEPS])):
            yield case, grammar


def compare_calls(tokenizer, corpus, count):
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    pairs, rows = list(itertools.islice(shared_cases(tokenizer, corpus, compiler), count)), []
    for size in (1, min(64, count)):
        # A new client, so that its masks are computed within the timed calls.
        client, scores, ours, theirs = MaskClient(tokenizer), torch.randn(size, len(tokenizer)), [], []
        for start in range(0, count - size + 1, size):
            cases, grammars = zip(*pairs[start : start + size], strict=True)
            ours += call_times(client.logits_processor([case.guide for case in cases]), cases, scores)
            theirs += call_times(XGrammarProcessor(list(grammars)), cases, scores, copies=True)
        for name, average in (("mean", statistics.mean), ("median", statistics.median)):
            we, they = average(ours), average(theirs)
            rows.append([f"Batch {size}, {name}", f"{we * 1e6:,.0f}", f"{they * 1e6:,.0f}", f"{we / they:.2f}"])
    table([f"One call, {len(tokenizer):,} tokens", "maskwire, µs", "XGrammar and a copy, µs", "Ratio"], rows)


class Clock(StoppingCriteria):
    """Notes when each token is sampled."""

    def __init__(self):
        self.times = []

    def __call__(self, input_ids, scores, **kwargs):
        self.times.append(time.perf_counter())
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


def token_seconds(model, inputs, processors):
    """The mean time from one token to the next, which leaves the prompt out."""
    clock, lengths = Clock(), {"min_new_tokens": STEPS, "max_new_tokens": STEPS}
    model.generate(**inputs, logits_processor=processors, stopping_criteria=[clock], **lengths)
    return (clock.times[-1] - clock.times[0]) / (len(clock.times) - 1)


def compare_tokens(rounds):
    tokenizer, model = workload.load_tokenizer(MODEL), AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    inputs = tokenizer("Here is a list of records in JSON:\n", return_tensors="pt")
    token_seconds(model, inputs, [])
    with Service() as service, MaskClient(tokenizer, target=service.target) as remote:
        clients = {"Unguided": None, "Embedded": MaskClient(tokenizer), "Over gRPC": remote}
        times, order = {name: [] for name in clients}, list(clients)
        for case in itertools.islice(workload.cases(tokenizer), rounds):
            # A new schema each round, too long to finish. The order turns, since a machine's speed drifts.
            guide = Json({"type": "array", "items": case.schema, "minItems": STEPS})
            order = [*order[1:], order[0]]
            for name in order:
                processors = [] if clients[name] is None else [clients[name].logits_processor(guide)]
                times[name].append(token_seconds(model, inputs, processors))
    rows = []
    for name, own in times.items():
        ratio = statistics.median(guided / plain for guided, plain in zip(own, times["Unguided"], strict=True))
        rows.append([name, f"{statistics.median(own) * 1e3:.2f}", f"{ratio - 1:+.1%}"])
    table([f"SmolLM2-135M-Instruct, median of {rounds} rounds", "A token, ms", "Beside unguided"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--schemas", type=int, default=128, help="for the calls; 0 leaves them out")
    parser.add_argument("--rounds", type=int, default=21, help="for the real model; 0 leaves it out")
    arguments = parser.parse_args()
    if arguments.schemas:
        compare_calls(workload.load_tokenizer(arguments.tokenizer), arguments.corpus, arguments.schemas)
    if arguments.rounds:
        compare_tokens(arguments.rounds)


if __name__ == "__main__":
    main()
