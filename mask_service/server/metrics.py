"""Prometheus metrics. With several serving processes, each figure is their sum."""

import asyncio
import socket
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, start_http_server

from mask_service import _engine
from mask_service.server.settings import Endpoint
from maskwire_proto import rpc
from maskwire_proto.v1.mask_service_pb2 import Error

_SECONDS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30)
PUBLISH_SECONDS = 0.02
"""The most by which the metrics of steps lag behind them."""

REQUEST_SECONDS = Histogram(
    "maskwire_request_seconds", "Time to answer a call, or one Step message.", ["method"], buckets=_SECONDS
)
COMPILE_SECONDS = Histogram("maskwire_compile_seconds", "Time in a compile worker.", buckets=_SECONDS)
ROWS = Counter("maskwire_rows", "Rows in Step messages.")
SLOW_TASKS = Counter("maskwire_slow_tasks", "Steps and binds that took over 2 ms.")
STEP_BYTES = Counter("maskwire_step_bytes", "Bytes of Step requests and responses.")
CACHE_LOOKUPS = Counter("maskwire_cache_lookups", "Look-ups in each cache tier.", ["tier", "item", "result"])
REFUSALS = Counter("maskwire_refusals", "Calls and rows that were refused, by Error.Kind.", ["kind"])
REDIS_FAULTS = Counter("maskwire_redis_faults", "Redis operations that failed, and damaged entries.", ["fault"])
WORKER_RESTARTS = Counter("maskwire_compile_worker_restarts", "Compile workers that were replaced.")

MAX_LABELLED_MODELS = 32
_MODEL_ROWS = Counter("maskwire_model_rows", "Rows answered for each model.", ["model"])
_MODEL_SECONDS = Histogram("maskwire_model_step_seconds", "Time to answer a model's rows.", ["model"], buckets=_SECONDS)
_MODEL_BINDS = Counter("maskwire_model_binds", "Guides made ready for each model.", ["model"])

COMPILE_QUEUE = Gauge("maskwire_compile_queue", "Guides being compiled or waiting.", multiprocess_mode="livesum")
STREAMS = Gauge("maskwire_streams", "Open streams.", multiprocess_mode="livesum")
QUEUE_SECONDS = Gauge("maskwire_queue_seconds", "How long work waits for its turn.", multiprocess_mode="livemax")
MEMORY_BYTES = Gauge("maskwire_memory_bytes", "Memory in use.", ["part"], multiprocess_mode="livesum")


class ModelMetrics:
    def __init__(self, label: str) -> None:
        self.rows = _MODEL_ROWS.labels(label)
        self.step_seconds = _MODEL_SECONDS.labels(label)
        self.binds = _MODEL_BINDS.labels(label)


_models: dict[str, ModelMetrics] = {}


def model_name(metadata: Iterable[tuple[str, Any]]) -> str:
    """What a call says its model is called, as printable text of a bounded length."""
    name = dict(metadata).get(rpc.MODEL_KEY, b"")[: rpc.MAX_MODEL_BYTES].decode(errors="replace")
    return "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in name)


def of_model(name: str, vocabulary_id: bytes) -> ModelMetrics:
    """Callers choose names and vocabularies, so only the first few get a label."""
    label = name or rpc.vocabulary_label(vocabulary_id)
    if label not in _models and len(_models) >= MAX_LABELLED_MODELS:
        label = "other"
    if label not in _models:
        _models[label] = ModelMetrics(label)
    return _models[label]


@dataclass
class _Answers:
    rows: int = 0
    message_bytes: int = 0
    seconds: list[float] = field(default_factory=list)


class StepTally:
    """Publishes answers together, since Prometheus's calls would cost a small message a sixth of its time."""

    def __init__(self) -> None:
        self._answers: defaultdict[tuple[str, bytes, bool], _Answers] = defaultdict(_Answers)

    def add(self, session: _engine.StepSession, model: str, rows: int, seconds: float, message_bytes: int = 0) -> None:
        """For the request that the session has just answered. `message_bytes` is 0 if a Compile carried it."""
        if not self._answers:
            asyncio.get_running_loop().call_later(PUBLISH_SECONDS, self._publish)
        answers = self._answers[model, session.vocabulary_id, message_bytes > 0]
        answers.rows += rows
        answers.message_bytes += message_bytes
        answers.seconds.append(seconds)
        for kind in session.failed_kinds():
            REFUSALS.labels(Error.Kind.Name(Error.Kind.ValueType(kind))).inc()

    def _publish(self) -> None:
        for (model, vocabulary_id, is_step), answers in self._answers.items():
            by_model = of_model(model, vocabulary_id)
            by_model.rows.inc(answers.rows)
            ROWS.inc(answers.rows)
            STEP_BYTES.inc(answers.message_bytes)
            for histogram in [by_model.step_seconds, *[REQUEST_SECONDS.labels("Step")] * is_step]:
                for seconds in answers.seconds:
                    histogram.observe(seconds)
        self._answers.clear()


def start_at_zero() -> None:
    """A series with labels is absent until it is first used, and `increase()` would miss that first event."""
    for method in ("PutVocabulary", "Compile", "Step", "StreamMasks"):
        REQUEST_SECONDS.labels(method)
    for kind in (*Error.Kind.keys()[1:], "UNAUTHENTICATED"):
        REFUSALS.labels(kind)
    for fault in ("down", "slow", "error_reply", "damaged", "dropped_write"):
        REDIS_FAULTS.labels(fault)
    for tier, own_item in (("memory", "guide"), ("redis", "indices")):
        for item in ("vocabulary", "source", "program", own_item):
            for result in ("hit", "miss"):
                CACHE_LOOKUPS.labels(tier, item, result)


def expose(endpoint: Endpoint, registry: CollectorRegistry = REGISTRY) -> None:
    """As on gRPC's ports, 0.0.0.0 takes IPv6 too."""
    host = "::" if endpoint.host == "0.0.0.0" and socket.has_dualstack_ipv6() else endpoint.host
    start_http_server(endpoint.port, host, registry)


def count_lookup(tier: str, item: str, hit: bool) -> None:
    CACHE_LOOKUPS.labels(tier, item, "hit" if hit else "miss").inc()
