"""Coverage and latency beside llguidance, GLRMask and XGrammar, each on one thread in a process of its own.

A schema passes if each valid text is accepted and each invalid one refused. Times are over the schemas that every
engine passes. The first mask includes compiling. A step is a mask and an advance, on the first replay or the second.
"""

import argparse
import multiprocessing
import os
import resource
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.engines import ENGINES
from harness import corpus
from harness.tables import markdown
from harness.workload import load_tokenizer

OUTCOMES = ("pass", "refused", "false reject", "false accept", "crash or time-out")
PHASES = ("first mask", "cold step", "warm step")
SECONDS_FOR_A_SCHEMA = 30


def replay(engine, start, tokens, times):
    (fill, advance), clock = start(), time.perf_counter_ns
    for token in tokens:
        began = clock()
        fill()
        spent = clock() - began
        if not engine.allows(token):
            return False
        began = clock()
        advance(token)
        times.append(clock() - began + spent)
    fill()
    return engine.may_end()


def measure(engine, tokenizer, case):
    good, bad = ([tokenizer.encode(text, add_special_tokens=False) for text in texts] for texts in case[2:])
    began = time.perf_counter_ns()
    try:
        start = engine.compile(case.schema)
        start()[0]()
    except engine.refusal:
        return "refused", {}
    times = {"first mask": [time.perf_counter_ns() - began], "cold step": [], "warm step": []}
    accepted = [replay(engine, start, tokens, times[phase]) for phase in PHASES[1:] for tokens in good]
    if any(replay(engine, start, tokens, []) for tokens in bad):
        return "false accept", {}
    return ("pass", times) if all(accepted) else ("false reject", {})


def serve(name, tokenizer, cases, pipe):
    engine = ENGINES[name](tokenizer)
    for case in cases:
        pipe.send((*measure(engine, tokenizer, case), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))


def run(name, tokenizer, cases):
    """A worker that dies or overruns is replaced, and the next one starts after its schema."""
    results = []
    while len(results) < len(cases):
        reader, writer = multiprocessing.Pipe(duplex=False)
        arguments = (name, tokenizer, cases[len(results) :], writer)
        worker = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        worker.start()
        writer.close()
        try:
            while reader.poll(SECONDS_FOR_A_SCHEMA):
                results.append(reader.recv())
        except EOFError:
            pass
        worker.kill()
        worker.join()
        if len(results) < len(cases):
            results.append((OUTCOMES[-1], {}, 0))
    return results


def table(runs, micros):
    counts = [Counter(outcome for outcome, _, _ in results) for results in runs.values()]
    rows = [[outcome, *(f"{count[outcome]:,}" for count in counts)] for outcome in OUTCOMES]
    for phase in PHASES:
        for label, rank in (("mean", None), ("p50", 50), ("p99", 99)):
            samples = [micros[name][phase] for name in runs]
            values = [np.mean(times) if rank is None else np.percentile(times, rank) for times in samples]
            rows.append([f"{phase} {label}, µs", *(f"{value:,.{int(value < 100)}f}" for value in values)])
    rows.append(["peak memory, MiB", *(f"{max(peak for *_, peak in results) >> 10:,}" for results in runs.values())])
    return markdown(["", *runs], rows)


def plot(micros, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    shares = 1 - np.geomspace(1, 0.001, 120)
    for axes, phase in zip(figure.subplots(1, len(PHASES), sharey=True), PHASES, strict=True):
        for name, phases in micros.items():
            axes.loglog(np.quantile(phases[phase], shares), 1 - shares, label=name)
        axes.set(xlabel=f"{phase}, µs")
        axes.grid(alpha=0.3)
    figure.axes[0].set(ylabel="share that takes longer")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(micros))
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    corpus.add_arguments(parser)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for compare.md and latency.png")
    arguments = parser.parse_args()
    os.environ.update(TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")
    cases, tokenizer = corpus.read(arguments.corpus, arguments.every), load_tokenizer(arguments.tokenizer)
    runs = {name: run(name, tokenizer, cases) for name in arguments.engines}
    common = [at for at in range(len(cases)) if all(results[at][0] == "pass" for results in runs.values())]
    if not common:
        parser.exit(1, f"No schema of the {len(cases)} in {arguments.corpus} is passed by every engine.\n")
    micros = {
        name: {phase: np.concatenate([results[at][1][phase] for at in common]) / 1000 for phase in PHASES}
        for name, results in runs.items()
    }
    text = f"{len(cases):,} schemas, timed on the {len(common):,} that every engine passes.\n\n{table(runs, micros)}"
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "compare.md").write_text(text, encoding="utf-8")
    plot(micros, arguments.out / "latency.png")


if __name__ == "__main__":
    main()
