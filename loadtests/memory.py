"""Resident memory of the service and of a client as they go through ever-new schemas."""

import argparse
import itertools

import psutil

from gen_client import MaskClient
from harness import workload
from harness.fleet import Service

MIB = 1 << 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="tekken")
    parser.add_argument("--schemas", type=int, default=20_000, help="memory is read after each quarter of them")
    parser.add_argument("--cache-mib", type=int, default=256, help="the budget of the service, and of the client")
    arguments = parser.parse_args()
    tokenizer = workload.load_tokenizer(arguments.tokenizer)
    budget = arguments.cache_mib * MIB

    with (
        Service(max_cache_bytes=budget) as service,
        MaskClient(tokenizer, target=service.target, max_cache_bytes=budget) as client,
    ):
        supply = workload.cases(tokenizer)
        readings = []
        print(f"{'schemas':>8}{'service':>10}{'its workers':>13}{'client':>10}   MiB")
        for quarter in range(1, 5):
            decoder = workload.Decoder(client, itertools.islice(supply, arguments.schemas // 4), rows=64)
            while decoder.refill():
                decoder.step()
            parts = ([psutil.Process(service.process.pid)], service.children(), [psutil.Process()])
            readings.append([sum(process.memory_info().rss for process in part) / MIB for part in parts])
            print("{:8,}{:10.0f}{:13.0f}{:10.0f}".format(quarter * arguments.schemas // 4, *readings[-1]), flush=True)
    growth = (last / first - 1 for first, last in zip(readings[0], readings[-1], strict=True))
    print("{:>8}{:+10.1%}{:+13.1%}{:+10.1%}".format("growth", *growth))


if __name__ == "__main__":
    main()
