"""How long a fuzz test runs, and how it damages bytes.

A test takes a fixed number of cases. With MASKWIRE_FUZZ_SECONDS it goes on for that long, and MASKWIRE_FUZZ_SEED
gives it other cases.
"""

import itertools
import os
import struct
import time
from random import Random

SECONDS = float(os.environ.get("MASKWIRE_FUZZ_SECONDS", 0))
SEED = int(os.environ.get("MASKWIRE_FUZZ_SEED", 0))
_EDGES = [0, 1, 2, 3, 4, 5, 6, 7, 8, 31, 32, 127, 128, 255, 0xD7FF, 0xD800, 0x10FFFF, 2**31, 2**32 - 2, 2**32 - 1]


def cases(least):
    """Yields a random generator for each case. It depends only on the seed and the case's number."""
    start, processor_start, slowest = time.monotonic(), time.process_time(), (0, 0)
    for number in itertools.count():
        if number >= least and (seconds := time.monotonic() - start) >= SECONDS:
            used = time.process_time() - processor_start
            print(f"\nseed {SEED}: {number} cases in {seconds:.0f} s, {used:.0f} s of processor time")
            print(f"case {slowest[1]} was the slowest, with {slowest[0]:.2f} s")
            return
        before = time.process_time()
        yield Random(SEED << 40 | number)
        slowest = max(slowest, (time.process_time() - before, number))


def damage_words(random, data):
    """Changes one number of a format made of uint32 words. Such damage often passes the first checks."""
    if len(data) < 4:
        return data
    at = random.randrange(len(data) - 3)
    # Lists of strings shift the words that follow, so a word is known by its zero bytes.
    words = [start for start in range(at, min(at + 8, len(data) - 3)) if data[start] and not any(data[start + 2 :][:2])]
    at = words[0] if words and random.random() < 0.7 else at // 4 * 4
    (old,) = struct.unpack_from("<I", data, at)
    new = random.choice([old + 1, old - 1, random.randrange(old + 2), random.choice(_EDGES)])
    return data[:at] + struct.pack("<I", new % 2**32) + data[at + 4 :]


def damage_bytes(random, data, others):
    at, other = random.randrange(len(data) + 1), random.choice(others)
    match random.randrange(8):
        case 0:
            return data[:at] + data[at + random.randint(1, 8) :]
        case 1:
            return data[:at] + other[random.randrange(len(other) + 1) :][: random.randint(1, 24)] + data[at:]
        case 2:
            return data[:at] + other[random.randrange(len(other) + 1) :]
        case 3:
            new = random.choice([b"\x7f", b"\x80", b"\xff\x7f", b"\xfe\xff\xff\xff\x0f", b"\xff\xff\xff\xff\x0f"])
        case 4:
            new = random.randbytes(1)
        case 5:
            new = bytes([random.randrange(16)])
        case _:
            new = bytes([(sum(data[at : at + 1]) + random.choice([-8, -2, -1, 1, 2, 8])) % 256])
    return data[:at] + new + data[at + 1 :]
