"""`generate` with a real model and 16 rows, embedded and with a service at the far end of a slow link.

Each round has new schemas, and compiling them is part of its time. Both sides generate the same tokens. The model
leaves one core to the service and the link, which stand for other machines.
"""

import argparse
import itertools
import os
import statistics
import time

import torch
from transformers import AutoModelForCausalLM

from benchmarks.generation import MODEL
from gen_client import MaskClient, generate
from harness import workload
from harness.fleet import Service, SlowLink
from harness.tables import table

ROWS = 16


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0.002, help="seconds, each way")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    torch.set_num_threads(max(1, min(torch.get_num_threads(), os.cpu_count() - 1)))
    tokenizer, model = workload.load_tokenizer(MODEL), AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    supply, seconds = workload.cases(tokenizer), {"Embedded": [], "Far service": []}
    with (
        Service() as service,
        SlowLink(service.target.rpartition(":")[2], delay_seconds=arguments.delay) as link,
        MaskClient(tokenizer, target=link.target) as remote,
    ):
        turns = list(zip(seconds.values(), (MaskClient(tokenizer), remote), strict=True))
        for _ in range(1 + arguments.rounds):
            guides, outputs = [case.guide for case in itertools.islice(supply, ROWS)], set()
            turns.reverse()  # A machine's speed drifts.
            for times, client in turns:
                began = time.perf_counter()
                results = generate(
                    model, client, ["A record:\n"] * ROWS, guide=guides, raw=True, max_new_tokens=40, batch_size=ROWS
                )
                times.append(time.perf_counter() - began)
                outputs.add(tuple(result.text for result in results))
            if len(outputs) > 1:
                raise ValueError("the two sides wrote different texts")
    # The first round connects, and uploads the vocabulary.
    near, far = (times[1:] for times in seconds.values())
    ratio = statistics.median(there / here for here, there in zip(near, far, strict=True))
    row = [f"{statistics.median(near):.2f}", f"{statistics.median(far):.2f}", f"{ratio - 1:+.1%}"]
    table(["Embedded, s", f"With {arguments.delay * 1e3:g} ms each way, s", "Median difference"], [row])


if __name__ == "__main__":
    main()
