"""Offers one service process half, twice and again half of the load that it can carry.

Workers arrive at a steady rate, whatever became of the earlier ones. Each opens a stream, takes twenty steps of many
rows with a forward pass between them, and leaves. One that is refused does not try again.
"""

import argparse
import asyncio
import itertools
import time

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from gen_client import MaskClient
from harness import workload
from harness.fleet import Service
from harness.recording import record, replay
from maskwire_proto import rpc

# Steps this large make the service, and not this script, the busy one.
ROWS = 1024
STEPS = 20
FORWARD_SECONDS = 0.01


async def work(channel, requests, times):
    """False if the service refuses the stream."""
    call = channel.stream_stream(f"/{rpc.SERVICE}/Step")(timeout=120)
    await call.initial_metadata()
    try:
        for request in itertools.islice(itertools.cycle(requests), STEPS):
            started = time.perf_counter()
            await call.write(request)
            await call.read()
            times.append(time.perf_counter() - started)
            await asyncio.sleep(FORWARD_SECONDS)
    except (grpc.RpcError, asyncio.InvalidStateError):
        if await call.code() != grpc.StatusCode.UNAVAILABLE:
            raise
        return False
    finally:
        call.cancel()
    return True


async def offer(target, requests, workers_per_second, seconds):
    times, checks, workers = [], [], []
    async with grpc.aio.insecure_channel(target, [("grpc.max_receive_message_length", -1)]) as channel:

        async def check_health():
            while True:
                started = time.perf_counter()
                await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
                checks.append(time.perf_counter() - started)
                await asyncio.sleep(0.2)

        async with asyncio.TaskGroup() as group:
            checking = group.create_task(check_health())
            started = time.monotonic()
            for number in range(int(workers_per_second * seconds)):
                await asyncio.sleep(started + number / workers_per_second - time.monotonic())
                workers.append(group.create_task(work(channel, requests, times)))
            served = await asyncio.gather(*workers)
            elapsed = time.monotonic() - started
            checking.cancel()
    return served.count(False) / len(served), len(times) * ROWS / elapsed, np.percentile(times, 99), max(checks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--seconds", type=float, default=15, help="for each of the three loads")
    arguments = parser.parse_args()
    tokenizer = workload.load_tokenizer(arguments.tokenizer)
    embedded = MaskClient(tokenizer)
    cases = workload.first_accepted(embedded, arguments.corpus, 64)

    with Service(stream_seconds=3600) as service:
        requests = record(service.target, embedded.vocabulary, cases, ROWS)
        steps_per_second = 1 / np.mean(replay(service.target, requests, 3))
        print(f"capacity: {steps_per_second * ROWS:,.0f} rows a second")
        print(f"{'offered':>8}{'refused':>9}{'rows a second':>15}{'step p99':>12}{'slowest health check':>22}")
        for share in (0.5, 2.0, 0.5):
            load = offer(service.target, requests, share * steps_per_second / STEPS, arguments.seconds)
            refused, rows, p99, check = asyncio.run(load)
            print(f"{share:8.0%}{refused:9.0%}{rows:15,.0f}{p99 * 1e3:9.1f} ms{check * 1e3:19.0f} ms", flush=True)


if __name__ == "__main__":
    main()
