"""The server's page for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from gen_client.decoding.model.prompt_cache import PromptCache

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self, cache: PromptCache | None) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        name = "maskwire_server_{}".format
        self.requests = Counter(
            name("requests"), "Chat requests by status, which is 499 if the client left", ["status"], registry=registry
        )
        self.seconds = Histogram(
            name("request_seconds"), "The time of those that succeed", buckets=_SECONDS, registry=registry
        )
        self.tokens = Counter(name("tokens"), "Prompt, cached and completion tokens", ["kind"], registry=registry)
        self.running = Gauge(name("running_requests"), "Requests that are being generated", registry=registry)
        self.waiting = Gauge(name("waiting_requests"), "Requests that wait for a place", registry=registry)
        self.batch_rows = Histogram(
            name("batch_rows"), "Sequences in a forward pass", buckets=(1, 2, 4, 8, 16, 32, 64), registry=registry
        )
        size = Gauge(name("prompt_cache_bytes"), "The size of the prompt cache", registry=registry)
        size.set_function(lambda: 0 if cache is None else cache.size_bytes)
