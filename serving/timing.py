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

import numpy as np

from gen_client import GuideError, MaskClient
from harness import workload
from harness.fleet import PatientService
from harness.tables import table
from serving.drivers import DRIVERS
from serving.tiny_model import tiny_model

ROWS = 64


def admitted(driver, cases):
    """The rows of the cases that the back end takes, one at a time, and the seconds to each one's first mask."""
    driver.masks([driver.admit('{"type": "object"}')])  # Whatever it does once for a tokenizer.
    rows, seconds = [], []
    for case in cases:
        text, started = json.dumps(case.schema), time.perf_counter()
        with contextlib.suppress(Exception):
            driver.masks([row := driver.admit(text)])
            seconds.append(time.perf_counter() - started)
            rows.append((row, case))
    return rows, seconds


def replay(driver, waiting, forward_seconds):
    """The seconds in the calls of each step that has all its rows, and the cases whose tokens were all accepted."""
    cases = [case for _, case in waiting]
    waiting, running, seconds, passed = iter(waiting), {}, [], set()
    gc.collect()
    gc.freeze()  # As both servers do, or one collection of all that they import would be the slowest step.
    while True:
        running |= {row: (case, case.tokens[::-1]) for row, case in itertools.islice(waiting, ROWS - len(running))}
        if not running:
            return seconds, [case for case in cases if id(case) in passed]
        rows, tokens = list(running), [left.pop() for _, left in running.values()]
        started = time.perf_counter()
        driver.masks(rows)
        refusing = driver.accept(rows, tokens)
        if len(rows) == ROWS:
            seconds.append(time.perf_counter() - started)
            if forward_seconds:
                time.sleep(forward_seconds)
        for row in refusing:
            del running[row]
        passed |= {id(running.pop(row)[0]) for row, (_, left) in list(running.items()) if not left}


def passing(driver, cases):
    return replay(driver, admitted(driver, cases)[0], 0)[1]


def measure(driver, cases, forward_seconds):
    """The cells of a row, and the cases that passed. A case's first replay is cold, and its second warm."""
    rows, first = admitted(driver, cases)
    cold, passed = replay(driver, rows, forward_seconds)
    warm, _ = replay(driver, admitted(driver, passed)[0], forward_seconds)
    cells = [f"{1e6 * np.mean(times):,.0f} / {1e6 * np.percentile(times, 99):,.0f}" for times in (cold, warm, first)]
    return [len(rows), *cells], passed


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
            late.append(1e6 * (time.perf_counter() - started - 0.001))
    return f"{np.mean(late):,.0f}", f"{np.percentile(late, 99):,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", choices=DRIVERS)
    parser.add_argument("python", help="one that has the service's dependencies")
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--schemas", type=int, default=256)
    parser.add_argument("--forward-ms", type=float, default=5, help="from a step's tokens to the call for its masks")
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    folder, forward = tempfile.TemporaryDirectory(), options.forward_ms / 1000
    model = tiny_model(options.tokenizer, folder.name)
    new_driver, tokenizer = functools.partial(DRIVERS[options.server], model), workload.load_tokenizer(model)

    def rows():
        cases = list(itertools.islice(workload.cases(tokenizer, options.corpus), options.schemas))
        # Only cases that all pass are timed. XGrammar compiles too slowly to run twice, so it drops its own as it goes.
        for back_end in ("embedded", "llguidance"):
            cases = passing(new_driver(back_end), cases)
        figures, cases = measure(new_driver("xgrammar"), cases, forward)
        yield "xgrammar", *figures
        yield "llguidance", *measure(new_driver("llguidance"), cases, forward)[0]
        yield "maskwire, embedded", *measure(new_driver("embedded"), cases, forward)[0]
        for label, pause in (("maskwire, service", forward), ("maskwire, service, no forward pass", 0)):
            with PatientService(command=(options.python, "-m", "mask_service.cli")) as service:
                figures, _ = measure(new_driver(service.target), cases, pause)
                if not service.metric("maskwire_rows_total"):
                    raise RuntimeError("the service answered no row")
                yield label, *figures

    table([f"{options.server}: mean / p99, µs", "schemas", "cold step", "warm step", "first mask"], rows())
    places = (("a thread", 0), ("a worker process", 1))
    table(
        ["A heavy compile in", "loop's lateness mean, µs", "p99"],
        ((place, *lateness_beside_a_compile(tokenizer, workers)) for place, workers in places),
    )


if __name__ == "__main__":
    main()
