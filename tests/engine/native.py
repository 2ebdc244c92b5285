"""The engine without a client in front of it."""

import threading

from mask_service import _engine
from mask_service.compiler import compile_guide
from mask_service.limits import Limits
from maskwire_proto.v1 import mask_service_pb2 as pb

GUIDE_ID = bytes(16)


def engine_of(vocabulary, max_cache_bytes=1 << 22, max_state_bytes=1 << 16, budget=None, without=()):
    """`without` names the fast paths to switch off."""
    ids = sorted(vocabulary.special_ids), vocabulary.eos_ids
    budget, limits = budget or _engine.CacheBudget(max_cache_bytes), Limits(max_state_bytes=max_state_bytes)
    disabled = sum(1 << _engine.FAST_PATHS.index(name) for name in without)
    return _engine.Engine(vocabulary.tokens, *ids, vocabulary.drops_first_space, budget, limits, disabled)


class Served:
    """One guide behind the service's native handling of messages."""

    def __init__(self, engine, guide):
        self._engine, self._table = engine, _engine.GuideTable(b"v1", 1 << 24, 1)
        self._table.add(GUIDE_ID, guide)

    def step(self, references=False, **row):
        session = _engine.StepSession(1, 1 << 22)
        request = pb.StepRequest(rows=[pb.Row(**row)], look_ahead=2, full_bitsets=True, references=references)
        session.start(request.SerializeToString())
        session.find_guides(self._table, self._engine)
        return pb.StepResponse.FromString(run_task(_engine.Worker.answer, session)).rows[0]

    def walk(self, max_states):
        walk = _engine.StateWalk(self._table, self._engine, GUIDE_ID, max_states, False, 0)
        return list(iter(lambda: run_task(_engine.Worker.walk_on, walk), None))


_threads = threading.local()


def run_task(start, task):
    if not hasattr(_threads, "worker"):
        _threads.worker = _engine.Worker(-1, 0, 600_000_000)
    assert start(_threads.worker, task)
    return _threads.worker.result()


def work_of(action):
    """What the action costs the engine, in the units of `max_step_work`."""
    before = _engine.work_spent()
    action()
    return _engine.work_spent() - before


def work_of_steps(matcher, tokens):
    return [work_of(lambda token=token: (matcher.mask_id, matcher.advance(token))) for token in tokens]


def program_of(guide):
    return compile_guide(guide.message(), Limits())
