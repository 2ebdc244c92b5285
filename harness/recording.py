"""Step requests to send again and again. A real client would soon know every answer, and stop asking."""

import itertools
import time

from gen_client import Json
from harness.protocol import Stub
from maskwire_proto.v1 import mask_service_pb2 as pb


def record(target, vocabulary, cases, rows):
    """Serialized requests of `rows` rows, from different cases, that together take each token of each case once."""
    with Stub(target) as stub:
        vocabulary_id = stub.put_vocabulary(vocabulary.message())
        sequences = []
        for case in cases:
            guide = Json(case.schema, extra_keys=True).message()
            row, sequence = pb.Row(guide_id=stub.compile(vocabulary_id, guide)), []
            with stub.steps() as step:
                for token in case.tokens:
                    [result] = step(pb.StepRequest(vocabulary_id=vocabulary_id, rows=[row])).rows
                    sequence.append(row)
                    row = pb.Row(state=result.states[0].state, tokens=[token])
            sequences.append(sequence)
    mixed = [row for step in itertools.zip_longest(*sequences) for row in step if row is not None]
    return [
        pb.StepRequest(vocabulary_id=vocabulary_id, rows=mixed[start : start + rows]).SerializeToString()
        for start in range(0, len(mixed) - rows + 1, rows)
    ]


def replay(target, requests, seconds, pause_seconds=0.0):
    """Send the requests in turn on one stream for that long, and return the seconds of each round trip."""
    times = []
    with Stub(target) as stub, stub.steps(response=None) as step:
        for request in requests:
            step(request)  # The stream gets its masks.
        end = time.monotonic() + seconds
        for request in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(requests)):
            started = time.perf_counter()
            step(request)
            times.append(time.perf_counter() - started)
            if pause_seconds:
                time.sleep(pause_seconds)
    return times
