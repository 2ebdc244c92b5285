"""A light client's steps on two replicas: quiet, beside the slowest inputs that a search finds, beside an engine call
that stalls, and beside pathological compiles. It also reads the resident memory of the replicas and the heavy client.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import random
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from gen_client import Json, MaskClient, MaskError
from harness import stall, tables, workload
from harness.fleet import Service, wait_until
from loadtests import slow_inputs
from mask_service.limits import MIB, Limits

ROWS = 8
WORST = 10
PAUSE_SECONDS = 0.005


def repeat_slow_input(client, name, max_tokens):
    slow, rng = slow_inputs.named(name)._replace(max_tokens=max_tokens), random.Random()
    while True:
        with contextlib.suppress(MaskError):
            list(slow_inputs.run(client, slow, 2, rng))


def ask_for_stalled_mask(client):
    client.compile(stall.GUIDE).matcher("b").allowed_tokens()


def compile_pathological_guides(client):
    rng = random.Random()
    while True:
        with contextlib.suppress(MaskError):
            client.compile(workload.pathological(rng))


def heavy_client(vocabulary, targets, jobs, seconds, baseline):
    """Each job runs against each replica. This stands for other machines, so it takes only idle processor time."""
    os.nice(19)
    budget = Limits().max_cache_bytes // len(targets)
    clients = [MaskClient(vocabulary, target=target, max_cache_bytes=budget) for target in targets]
    baseline.put(psutil.Process().memory_info().rss)
    for client in clients:
        for work, *arguments in jobs:
            threading.Thread(target=work, args=(client, *arguments), daemon=True).start()
    time.sleep(seconds)


class LightClient:
    """On each replica, eight rows whose counts make every state new, and eight that replay the corpus."""

    def __init__(self, vocabulary, targets, cases):
        self._tokens = [vocabulary.tokens.index(text) for text in (b"1", b",")]
        self._clients = [MaskClient(vocabulary, target=target) for target in targets]
        self._decoders = [workload.Decoder(client, itertools.cycle(cases), ROWS) for client in self._clients]
        self._runs = 0

    def step_for(self, seconds, after_step=lambda: None):
        """The seconds of each step. Any error ends the run."""
        self._runs += 1
        guide = Json({"type": "array", "items": {"type": "integer"}, "maxItems": 10**6 + self._runs})
        rows = [[c.compile(guide).matcher("[" + "1," * 5000 * row) for row in range(ROWS)] for c in self._clients]
        batches, masks = [client.batch() for client in self._clients], workload.mask_rows(self._clients[0], ROWS)
        times, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            for token in self._tokens:
                for batch, matchers in zip(batches, rows, strict=True):
                    started = time.perf_counter()
                    for matcher in matchers:
                        matcher.advance(token)
                    batch.submit(matchers)
                    batch.collect(masks)
                    times.append(time.perf_counter() - started)
                    time.sleep(PAUSE_SECONDS)
            for decoder in self._decoders:
                decoder.refill()
                started = time.perf_counter()
                decoder.step()
                times.append(time.perf_counter() - started)
            after_step()
        return times


def beside(jobs, light, vocabulary, services, seconds, is_ready):
    """The light client's times, and the most that a replica's and the heavy client's resident memory was."""
    spawn = multiprocessing.get_context("spawn")
    baseline = spawn.SimpleQueue()
    heavy = spawn.Process(
        target=heavy_client, args=(vocabulary, [s.target for s in services], jobs, seconds + 180, baseline)
    )
    heavy.start()
    try:
        before, readings = baseline.get(), []
        wait_until(is_ready, 120)
        processes = [psutil.Process(pid) for pid in (heavy.pid, *(service.process.pid for service in services))]
        times = light.step_for(seconds, lambda: readings.append([process.memory_info().rss for process in processes]))
    finally:
        heavy.kill()
    most = np.max(readings, axis=0)
    return times, max(most[1:]), most[0] - before


def search(vocabulary):
    found = slow_inputs.search(lambda: MaskClient(vocabulary), 0.1)
    print(f"The slowest of {len(found)} inputs, embedded and cold:\n")
    rows = [
        (slow.name, f"{longest * 1e3:,.0f}", f"{mean * 1e3:,.1f}", "yes" if refusal else "")
        for slow, longest, mean, refusal in found[:WORST]
    ]
    tables.table(["Input", "Longest call, ms", "Mean step, ms", "Refused"], rows)
    return [(repeat_slow_input, slow.name, slow.max_tokens) for slow, *_ in found[:WORST]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--seconds", type=float, default=20, help="for each of the four measurements")
    arguments = parser.parse_args()
    embedded = MaskClient(workload.load_tokenizer(arguments.tokenizer))
    vocabulary, cases = embedded.vocabulary, workload.first_accepted(embedded, arguments.corpus, 500)
    worst = search(vocabulary)

    with contextlib.ExitStack() as stack:
        stalls = [stall.Stall(Path(stack.enter_context(tempfile.TemporaryDirectory()))) for _ in range(2)]
        services = [stack.enter_context(Service(env=each.env)) for each in stalls]

        def each_has(metric, least):
            return lambda: all(service.metric(metric) >= least for service in services)

        light = LightClient(vocabulary, [service.target for service in services], cases)
        light.step_for(1)
        idle = max(psutil.Process(service.process.pid).memory_info().rss for service in services)
        quiet = light.step_for(arguments.seconds)
        tables.print_header(
            "Beside",
            "p50, ms",
            "p99, ms",
            "p99 over quiet",
            "Longest, ms",
            "A replica grew, MiB",
            "The heavy client grew, MiB",
        )

        def report(name, times, replica=idle, client=0):
            p50, p99, longest = np.percentile(times, [50, 99, 100]) * 1e3
            ratio = p99 / np.percentile(quiet, 99) / 1e3
            tables.print_row(
                name,
                f"{p50:.2f}",
                f"{p99:.2f}",
                f"{ratio:.2f}",
                f"{longest:.1f}",
                (replica - idle) // MIB,
                client // MIB,
            )

        def measure(name, jobs, is_ready):
            report(name, *beside(jobs, light, vocabulary, services, arguments.seconds, is_ready))

        report("Nothing", quiet)
        for each in stalls:
            each.hold()
        measure("A stalled engine call", [(ask_for_stalled_mask,)], lambda: all(each.is_reached() for each in stalls))
        for each in stalls:
            each.release()
        measure(f"The {WORST} slowest inputs", worst, each_has("maskwire_slow_tasks_total", WORST))
        measure("Pathological compiles", [(compile_pathological_guides,)] * 4, each_has("maskwire_compile_queue", 2))
    print(f"\nEach budget is {Limits().max_cache_bytes // MIB} MiB.")


if __name__ == "__main__":
    main()
