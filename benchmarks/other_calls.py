"""The calls beside a plain step, with llguidance's in the same run.

Forced tokens are asked for before each token of a valid text. A budget step is a mask and an advance under
`max_tokens=64`, choosing uniformly. llguidance has no budget, so its figure is its plain step.
"""

import argparse
import contextlib
import time

import numpy as np

from benchmarks.wire import Peer
from gen_client import GuideError, Json, MaskClient
from harness import corpus, workload
from harness.tables import table


def micros(call, *arguments):
    began = time.perf_counter_ns()
    call(*arguments)
    return (time.perf_counter_ns() - began) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    corpus.add_arguments(parser, every=25)
    arguments = parser.parse_args()
    client, rng = MaskClient(tokenizer := workload.load_tokenizer(arguments.tokenizer)), np.random.default_rng(0)
    peer, (mask,) = Peer(tokenizer, client.vocabulary), workload.mask_rows(client, 1)
    cases = [
        workload.Replay(case.schema, tokenizer.encode(case.accept[0], add_special_tokens=False))
        for case in corpus.read(arguments.corpus, arguments.every)
        if case.accept
    ]
    forced, their_forced, budgeted, their_steps = [], [], [], []
    for case in list(workload.accepted(MaskClient(tokenizer), filter(peer.accepts, cases))):
        ours, theirs = client.compile(case.guide).matcher(), peer.matcher(case)
        for token in case.tokens:
            filling = micros(theirs.unsafe_compute_mask_ptr, mask.ctypes.data, mask.nbytes)
            their_forced.append(micros(theirs.compute_ff_tokens))
            their_steps.append(filling + micros(theirs.consume_token, token))
            ours.fill_mask(mask)
            forced.append(micros(ours.forced_tokens))
            ours.advance(token)
        with contextlib.suppress(GuideError):
            ours = client.compile(Json(case.schema)).matcher(max_tokens=64)
            while not ours.is_finished:
                filling = micros(ours.fill_mask, mask)
                allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
                budgeted.append(filling + micros(ours.advance, int(rng.choice(allowed))))
    rows = []
    for call, times in {"Forced tokens": (forced, their_forced), "Budget step": (budgeted, their_steps)}.items():
        for name, (we, they) in {"mean": map(np.mean, times), "p99": (np.percentile(t, 99) for t in times)}.items():
            rows.append([f"{call}, {name}", f"{we:.1f}", f"{they:.1f}", f"{we / they:.2f}"])
    table(["µs", "maskwire", "llguidance", "Ratio"], rows)


if __name__ == "__main__":
    main()
