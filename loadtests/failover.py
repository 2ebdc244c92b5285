"""How long 32 sequences stall when replicas or Redis fail under them, and whether any mask changes."""

import argparse
import hashlib
import itertools
import signal
import sys

from gen_client import MaskClient
from harness import workload
from harness.fleet import Redis, Service

ROWS = 32
STEPS_BEFORE = 10


def busiest(replicas):
    return max(replicas, key=lambda replica: replica.metric("maskwire_rows_total"))


def kill_one(replicas, redis):
    busiest(replicas).kill()


def freeze_one(replicas, redis):
    busiest(replicas).freeze()


def drain_one(replicas, redis):
    busiest(replicas).process.send_signal(signal.SIGTERM)


def restart_all_with_redis_empty(replicas, redis):
    for process in (*replicas, redis):
        process.kill()
    for process in (redis, *replicas):
        process.start()


def kill_redis(replicas, redis):
    redis.kill()


FAULTS = (kill_one, freeze_one, drain_one, restart_all_with_redis_empty, kill_redis)


def decode(client, cases, fault=lambda: None):
    """A digest of every mask, and the longest step from the fault on."""
    decoder = workload.Decoder(client, cases, ROWS)
    digest, longest = hashlib.sha256(), 0.0
    for step in itertools.count():
        rows = decoder.refill()
        if not rows:
            break
        if step == STEPS_BEFORE:
            fault()
        seconds = decoder.step()
        longest = max(longest, seconds) if step >= STEPS_BEFORE else 0.0
        digest.update(decoder.masks[:rows])
    return digest.digest(), longest


def survive(fault, tokenizer, cases):
    """Decode the cases on two new replicas that meet the fault."""
    with (
        Redis() as redis,
        Service(redis=redis.url) as first,
        Service(redis=redis.url) as second,
        MaskClient(tokenizer, target=f"{first.target},{second.target}") as client,
    ):
        return decode(client, cases, lambda: fault([first, second], redis))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    arguments = parser.parse_args()
    tokenizer = workload.load_tokenizer(arguments.tokenizer)
    embedded = MaskClient(tokenizer)
    cases = workload.first_accepted(embedded, arguments.corpus, 2 * ROWS)
    expected, _ = decode(embedded, cases)

    all_same = True
    print(f"{'fault':32}{'longest step':>14}  masks")
    for fault in FAULTS:
        digest, longest = survive(fault, tokenizer, cases)
        all_same &= digest == expected
        print(f"{fault.__name__:32}{longest:12.3f} s  {'as embedded' if digest == expected else 'DIFFERENT'}")
    sys.exit(0 if all_same else 1)


if __name__ == "__main__":
    main()
