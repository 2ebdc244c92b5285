"""The plug-ins' Prometheus series. None is touched in a step.

prometheus_client decides at its import whether processes share their series, so it is imported after the server has.
"""

import functools
import threading
import time
import weakref
from typing import TYPE_CHECKING

from gen_client.client import MaskClient
from maskwire_proto.errors import GuideError, GuideTooLarge, ServiceUnavailable

if TYPE_CHECKING:
    from prometheus_client import Counter

_CAUSES = ("guide", "too_large", "max_tokens", "option", "outage", "internal")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_GAUGE_SECONDS = 1.0


class OptionError(GuideError):
    """A request's other fields cannot go with its guide."""


def cause_of(error: BaseException) -> str:
    if not isinstance(error, GuideError):
        return "outage" if isinstance(error, ServiceUnavailable) else "internal"
    if error.tokens_needed is not None:
        return "max_tokens"
    return "too_large" if isinstance(error, GuideTooLarge) else "option" if isinstance(error, OptionError) else "guide"


class EngineMetrics:
    def __init__(self) -> None:
        from prometheus_client import Counter, Gauge, Histogram

        def counter(name: str, meaning: str, label: str, values: tuple[str, ...]) -> "Counter":
            series = Counter(f"maskwire_plugin_{name}", meaning, [label])
            for value in values:
                series.labels(value)
            return series

        self.counts = True
        """False on all but one of the ranks that see the same requests."""
        self._compiles = Histogram(
            "maskwire_plugin_compile_seconds", "From a guide to its first mask.", buckets=_BUCKETS
        )
        self._refusals = counter("refusals", "Requests refused before their first token.", "cause", _CAUSES)
        self._failures = counter("failures", "Running requests ended for want of a mask.", "cause", _CAUSES)
        self._bound = counter("budgets_bound", "Outputs that maskwire_fit narrowed.", "part", ("answer", "reasoning"))
        self._cache = Gauge("maskwire_plugin_cache_bytes", "Cached states and masks.", multiprocess_mode="livesum")
        self._fallback = Gauge(
            "maskwire_plugin_fallback_active",
            "1 while the fallback answers for the service.",
            multiprocess_mode="livemax",
        )

    def compiled(self, seconds: float) -> None:
        if self.counts:
            self._compiles.observe(seconds)

    def refused(self, error: BaseException) -> None:
        self._refusals.labels(cause_of(error)).inc(self.counts)

    def failed(self, error: BaseException) -> None:
        self._failures.labels(cause_of(error)).inc(self.counts)

    def bound(self, part: str) -> None:
        self._bound.labels(part).inc(self.counts)

    def watch(self, client: MaskClient) -> None:
        """The process that is scraped may be another, so a thread keeps the gauges current."""
        status = weakref.WeakMethod(client._transport.status)

        def update() -> bool:
            if (read := status()) is not None:
                cache_bytes, fallback_cause = read()
                self._cache.set(cache_bytes)
                self._fallback.set(fallback_cause is not None)
            return read is not None

        def keep_updating() -> None:
            while update():
                time.sleep(_GAUGE_SECONDS)

        threading.Thread(target=keep_updating, name="maskwire-metrics", daemon=True).start()


engine_metrics = functools.cache(EngineMetrics)


@functools.cache
def unenforced_tools() -> "Counter":
    """The front end's only series."""
    from prometheus_client import Counter

    return Counter("maskwire_plugin_unenforced_tools", "Offers of a tool without `strict` that took any object.")
