"""The round trip of warm steps, on a quiet service and while it compiles pathological guides."""

import argparse
import contextlib
import multiprocessing
import random
import threading
import time

import numpy as np

from gen_client import MaskClient, MaskError
from harness import workload
from harness.fleet import Service, wait_until
from harness.recording import record, replay

ROWS = 32


def send_pathological_guides(target, tokenizer_name, seconds):
    client = MaskClient(workload.load_tokenizer(tokenizer_name), target=target)

    def send(seed):
        rng = random.Random(seed)
        while True:
            with contextlib.suppress(MaskError):
                client.compile(workload.pathological(rng))

    for seed in range(4):
        threading.Thread(target=send, args=(seed,), daemon=True).start()
    time.sleep(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--seconds", type=float, default=20, help="for each of the two measurements")
    arguments = parser.parse_args()
    tokenizer = workload.load_tokenizer(arguments.tokenizer)
    embedded = MaskClient(tokenizer)
    cases = workload.first_accepted(embedded, arguments.corpus, ROWS)

    with Service(stream_seconds=3600) as service:
        requests = record(service.target, embedded.vocabulary, cases, ROWS)
        quiet = replay(service.target, requests, arguments.seconds, pause_seconds=0.005)

        sender = multiprocessing.get_context("spawn").Process(
            target=send_pathological_guides, args=(service.target, arguments.tokenizer, arguments.seconds + 60)
        )
        sender.start()
        try:
            wait_until(lambda: service.metric("maskwire_compile_queue") >= 2, 60)
            before = service.metric("maskwire_compile_seconds_sum")
            busy = replay(service.target, requests, arguments.seconds, pause_seconds=0.005)
            compiling = service.metric("maskwire_compile_seconds_sum") - before
        finally:
            sender.kill()

    print(f"Round trips of {ROWS} warm rows, in microseconds. The workers compiled for {compiling:.0f} s meanwhile.")
    for name, times in (("quiet", quiet), ("compiling", busy)):
        p50, p99 = np.percentile(times, [50, 99]) * 1e6
        print(f"{name:10} p50 {p50:8,.0f}   p99 {p99:8,.0f}   ({len(times):,} steps)")
    print(f"p99 ratio  {np.percentile(busy, 99) / np.percentile(quiet, 99):.2f}")


if __name__ == "__main__":
    main()
