"""What masks over gRPC cost a generation worker, the wire and the service, beside llguidance in the worker's process.

Every row has a schema of its own that the client has not seen. A pause stands for the forward pass. Compiling is
not part of a step for either engine.
"""

import argparse
import itertools
import json
import time

import llguidance
import llguidance.hf
import numpy as np
import psutil

from gen_client import MaskClient
from harness import workload
from harness.fleet import Service
from harness.recording import record, replay
from harness.tables import print_header, print_row

FORWARD_SECONDS = 0.01
# gRPC's and HTTP/2's headers, on a request and on its response.
FRAMING_BYTES = 2 * (5 + 9)


class Peer:
    """llguidance in the worker's process, on one thread."""

    def __init__(self, tokenizer, vocabulary):
        self.vocabulary = vocabulary
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer)

    def matcher(self, case):
        grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(case.schema))
        return llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)

    def accepts(self, case):
        try:
            matcher = self.matcher(case)
        except ValueError:
            return False
        return not matcher.is_error() and matcher.consume_tokens(case.tokens)

    def step_times(self, cases, rows, steps, forward_seconds):
        """As workload.Decoder does it. Also returns the number of rows stepped."""
        masks = workload.mask_rows(self, rows)
        addresses, size = [row.ctypes.data for row in masks], masks[0].nbytes
        supply, batch, times, row_steps = iter(cases), [], [], 0
        for _ in range(steps):
            batch = [(matcher, tokens) for matcher, tokens in batch if tokens]
            batch += [(self.matcher(case), case.tokens[::-1]) for case in itertools.islice(supply, rows - len(batch))]
            if not batch:
                break
            work = [(matcher, tokens.pop(), at) for (matcher, tokens), at in zip(batch, addresses, strict=False)]
            if forward_seconds:
                time.sleep(forward_seconds)
            started = time.perf_counter()
            for matcher, token, address in work:
                matcher.unsafe_compute_mask_ptr(address, size)
                matcher.consume_token(token)
            times.append(time.perf_counter() - started)
            row_steps += len(work)
        return times, row_steps


def enough_for(cases, rows, steps):
    """As many cases as keep that many rows busy for that many steps."""
    taken, free_at = [], [0] * rows
    while min(free_at) < steps:
        taken.append(next(cases))
        free_at[free_at.index(min(free_at))] += len(taken[-1].tokens)
    return taken


def remote_step_times(service, tokenizer, cases, rows, steps):
    """Also returns the bytes on the wire for each row step."""

    def wire_bytes():
        messages = service.metric("maskwire_request_seconds_count", method="Step")
        return service.metric("maskwire_step_bytes_total") + FRAMING_BYTES * messages

    before = wire_bytes()
    with MaskClient(tokenizer, target=service.target) as client:
        decoder = workload.Decoder(client, cases, rows)
        times = [decoder.step(FORWARD_SECONDS) for _ in range(steps) if decoder.refill()]
    return times, (wire_bytes() - before) / decoder.row_steps


def compare_steps(tokenizer, peer, supply, batch_sizes, steps):
    print(f"Microseconds that a step adds for the worker, over {steps} steps\n")
    print_header("Rows", "Engine", "Mean", "p99", "Mean ratio", "p99 ratio", "Bytes a row")
    for rows in batch_sizes:
        cases = enough_for(supply, rows, steps)
        theirs, _ = peer.step_times(cases, rows, steps, FORWARD_SECONDS)
        their_mean, their_p99 = np.mean(theirs), np.percentile(theirs, 99)
        print_row(rows, "llguidance", f"{their_mean * 1e6:,.0f}", f"{their_p99 * 1e6:,.0f}", "", "", "")
        with Service() as service:
            for name in ("gRPC, service cold", "gRPC, service warm"):
                ours, row_bytes = remote_step_times(service, tokenizer, cases, rows, steps)
                mean, p99 = np.mean(ours), np.percentile(ours, 99)
                ratios = f"{mean / their_mean:.2f}", f"{p99 / their_p99:.2f}"
                print_row(rows, name, f"{mean * 1e6:,.0f}", f"{p99 * 1e6:,.0f}", *ratios, f"{row_bytes:.0f}")


def compare_throughput(peer, cases, seconds):
    times, row_steps = peer.step_times(cases, 64, 10**9, 0)
    theirs = row_steps / sum(times)
    print(f"\nRow steps for each second of processor time, on {len(cases)} schemas\n")
    print_header("Engine", "Row steps", "Ratio")
    print_row("llguidance", f"{theirs:,.0f}", "")
    with Service(stream_seconds=3600) as service:
        process = psutil.Process(service.process.pid)
        for rows in (8, 64, 256):
            requests = record(service.target, peer.vocabulary, cases, rows)
            rows_before, before = service.metric("maskwire_rows_total"), sum(process.cpu_times()[:2])
            replay(service.target, requests, seconds)
            used = sum(process.cpu_times()[:2]) - before
            ours = (service.metric("maskwire_rows_total") - rows_before) / used
            print_row(f"warm service, {rows} rows a message", f"{ours:,.0f}", f"{ours / theirs:.1f}")


def compare_first_masks(tokenizer, peer, cases):
    """Each schema is new to all, and its text is then replayed, as a worker would."""
    theirs, ours, (mask,) = [], [], workload.mask_rows(peer, 1)
    for case in cases:
        started = time.perf_counter()
        (matcher := peer.matcher(case)).unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)
        theirs.append(time.perf_counter() - started)
        matcher.consume_tokens(case.tokens)
    with Service() as service, MaskClient(tokenizer, target=service.target) as client:
        for case in cases:
            started = time.perf_counter()
            (matcher := client.compile(case.guide).matcher()).fill_mask(mask)
            ours.append(time.perf_counter() - started)
            for token in case.tokens:
                matcher.advance(token)
    print(f"\nThe median first mask of {len(cases)} new schemas\n")
    print_header("Over gRPC, µs", "llguidance in process, µs", "Ratio")
    we, they = np.median(ours), np.median(theirs)
    print_row(f"{we * 1e6:,.0f}", f"{they * 1e6:,.0f}", f"{we / they:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--rows", type=int, nargs="*", default=[1, 8, 64, 256])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=3, help="for each measurement of throughput")
    arguments = parser.parse_args()
    tokenizer = workload.load_tokenizer(arguments.tokenizer)
    embedded = MaskClient(tokenizer)
    peer = Peer(tokenizer, embedded.vocabulary)
    supply = workload.accepted(embedded, filter(peer.accepts, workload.cases(tokenizer, arguments.corpus)))

    compare_steps(tokenizer, peer, supply, arguments.rows, arguments.steps)
    compare_throughput(peer, list(itertools.islice(supply, 100)), arguments.seconds)
    compare_first_masks(tokenizer, peer, list(itertools.islice(supply, 200)))


if __name__ == "__main__":
    main()
