"""Times a server's own structured-output calls under each back end. It runs in that server's environment."""

import argparse
import contextlib
import functools
import gc
import itertools
import json
import logging
import random
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.kinds.cases import KINDS
from gen_client import GuideError, MaskClient
from harness import workload
from harness.fleet import PatientService
from harness.tables import table
from serving.drivers import DRIVERS, STOCK, Refused
from serving.tiny_model import tiny_model

ROWS = 64
# A server sends tools as a structural tag.
REQUESTS_BY_KIND = {
    "Regex": lambda sample: ("regex", sample.for_peers["regex"]),
    "Choice": lambda sample: ("choice", sample.for_peers["regex"].split("|")),
    "JSON": lambda sample: ("json", json.dumps(sample.for_peers["schema"])),
    "Grammar": lambda sample: ("grammar", sample.for_peers["gbnf"]),
    "Structural tag": lambda sample: ("structural_tag", sample.guide.text),
}


class Case(NamedTuple):
    field: str
    guide: object
    tokens: list[int]


class Replayed(NamedTuple):
    seconds: list[float]
    """In the calls of each step that has all its rows."""
    processor_seconds: float
    """Of all this process's threads, for each of those steps, from its start to the next one's."""
    passed: list[Case]


def admitted(driver, cases):
    """The rows of the cases that the back end takes, one at a time, and the seconds to each one's first mask."""
    driver.masks([driver.admit("json", '{"type": "object"}')])  # Whatever it does once for a tokenizer.
    rows, seconds = [], []
    for case in cases:
        started = time.perf_counter()
        with contextlib.suppress(Refused):
            driver.masks([row := driver.admit(case.field, case.guide)])
            seconds.append(time.perf_counter() - started)
            rows.append((row, case))
    return rows, seconds


def replay(driver, waiting, forward_seconds):
    cases = [case for _, case in waiting]
    waiting, running, seconds, processor, passed = iter(waiting), {}, [], [], set()
    gc.collect()
    gc.freeze()  # As both servers do, or one collection of all that they import would be the slowest step.
    while True:
        running |= {row: (case, case.tokens[::-1]) for row, case in itertools.islice(waiting, ROWS - len(running))}
        if not running:
            return Replayed(seconds, np.mean(processor or [0]), [case for case in cases if id(case) in passed])
        rows, tokens = list(running), [left.pop() for _, left in running.values()]
        spent, started = time.process_time(), time.perf_counter()
        driver.masks(rows)
        refusing = driver.accept(rows, tokens)
        if len(rows) == ROWS:
            seconds.append(time.perf_counter() - started)
            if forward_seconds:
                time.sleep(forward_seconds)
            processor.append(time.process_time() - spent)
        for row in refusing:
            del running[row]
        passed |= {id(running.pop(row)[0]) for row, (_, left) in list(running.items()) if not left}


def passing(driver, cases):
    return replay(driver, admitted(driver, cases)[0], 0).passed


def cell(seconds):
    return f"{1e6 * np.mean(seconds):,.0f} / {1e6 * np.percentile(seconds, 99):,.0f}" if seconds else "cannot"


def measure(driver, cases, forward_seconds):
    """The cells of a row, and the cases that passed. A case's first replay is cold, and its second warm."""
    rows, first = admitted(driver, cases)
    if len(rows) < len(cases) / 2:
        raise RuntimeError(f"the back end took only {len(rows)} of {len(cases)} guides")
    cold = replay(driver, rows, forward_seconds)
    warm = replay(driver, admitted(driver, cold.passed)[0], forward_seconds)
    cells = [len(rows), cell(cold.seconds), cell(warm.seconds), cell(first), f"{1e6 * cold.processor_seconds:,.0f}"]
    return cells, cold.passed


@contextlib.contextmanager
def new_service(python):
    with PatientService(command=(python, "-m", "mask_service.cli")) as service:
        yield service.target
        if not service.metric("maskwire_rows_total"):
            raise RuntimeError("the service answered no row")


def by_back_end(new_driver, cases, forward, python):
    # Only cases that all pass are timed. XGrammar compiles too slowly to run twice, so it drops its own as it goes.
    for back_end in ("embedded", "llguidance"):
        cases = passing(new_driver(back_end), cases)
    figures, cases = measure(new_driver("xgrammar"), cases, forward)
    yield "xgrammar", *figures
    yield "llguidance", *measure(new_driver("llguidance"), cases, forward)[0]
    for note, pause in (("", forward), (", no pause", 0)):
        yield f"maskwire, embedded{note}", *measure(new_driver("embedded"), cases, pause)[0]
        with new_service(python) as target:
            yield f"maskwire, service{note}", *measure(new_driver(target), cases, pause)[0]


def by_kind(new_driver, tokenizer, count, forward, python):
    """Cold steps, on the small guides of `benchmarks.kinds`."""
    with new_service(python) as target:
        drivers = [new_driver(back_end) for back_end in (*STOCK, "embedded", target)]
        for kind, request in REQUESTS_BY_KIND.items():
            rng = random.Random(0)
            samples = [KINDS[kind](rng, False) for _ in range(count)]
            cases = [Case(*request(each), tokenizer.encode(each.text, add_special_tokens=False)) for each in samples]
            replays = (replay(driver, admitted(driver, cases)[0], forward) for driver in drivers)
            yield kind, *(cell(each.seconds if len(each.passed) == count else []) for each in replays)


def lateness_beside_a_compile(tokenizer, workers):
    """How late a loop wakes from 1 ms of waiting, as for a GPU, while a heavy guide compiles on another thread."""

    def compile_heavy():
        with contextlib.suppress(GuideError):
            client.compile(workload.multiplying_schema([f"{random.random()}{key}" for key in range(24)]))

    with MaskClient(tokenizer, compile_workers=workers) as client:
        (thread := threading.Thread(target=compile_heavy)).start()
        late = []
        while thread.is_alive():
            started = time.perf_counter()
            time.sleep(0.001)
            late.append(time.perf_counter() - started - 0.001)
    return cell(late)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", choices=DRIVERS)
    parser.add_argument("python", help="one that has the service's dependencies")
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--schemas", type=int, default=512)
    parser.add_argument("--guides", type=int, default=192, help="of each kind")
    parser.add_argument("--forward-ms", type=float, default=5, help="from a step's tokens to the call for its masks")
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    folder, forward = tempfile.TemporaryDirectory(), options.forward_ms / 1000
    model = tiny_model(options.tokenizer, folder.name)
    new_driver, tokenizer = functools.partial(DRIVERS[options.server], model), workload.load_tokenizer(model)
    replays = itertools.islice(workload.cases(tokenizer, options.corpus), options.schemas)
    cases = [Case("json", json.dumps(case.schema), case.tokens) for case in replays]

    title = f"{options.server}: mean / p99, µs"
    table(
        [title, "schemas", "cold step", "warm step", "first mask", "processor time of a cold step"],
        by_back_end(new_driver, cases, forward, options.python),
    )
    table(
        [title, *STOCK, "maskwire, embedded", "maskwire, service"],
        by_kind(new_driver, tokenizer, options.guides, forward, options.python),
    )
    places = (("a thread", 0), ("a worker process", 1))
    table(
        ["A heavy compile in", "loop's lateness: mean / p99, µs"],
        ((place, lateness_beside_a_compile(tokenizer, workers)) for place, workers in places),
    )


if __name__ == "__main__":
    main()
