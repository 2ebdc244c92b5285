"""Generation workers that replay token streams through the real client. `--host` is the service's target.

A "step" is the time that one decode step of the whole batch adds to its forward pass. `Chatting` goes through
`maskwire serve` instead, at `--chat-url`.
"""

import grpc.experimental.gevent

# Without this, calls would block all users, and still report their usual times.
grpc.experimental.gevent.init_gevent()

import itertools  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import random  # noqa: E402
import time  # noqa: E402
from pathlib import Path  # noqa: E402

from locust import HttpUser, User, events, task  # noqa: E402

from gen_client import GuideError, MaskClient, MaskError  # noqa: E402
from harness import workload  # noqa: E402

POPULAR_SCHEMAS = 200
seeds = itertools.count(1)


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--corpus", default="", help="where the popular schemas come from; made up by default")
    parser.add_argument("--tokenizer", default="tekken")
    parser.add_argument("--rows", type=int, default=16, help="sequences in each worker's batch")
    parser.add_argument("--forward-seconds", type=float, default=0.02)
    parser.add_argument("--chat-url", default="http://127.0.0.1:8000/v1", help="its key is read from MASKWIRE_API_KEY")


@events.init.add_listener
def prepare(environment, **_):
    options = environment.parsed_options
    environment.tokenizer = tokenizer = workload.load_tokenizer(options.tokenizer)
    candidates = workload.cases(tokenizer, Path(options.corpus) if options.corpus else None)
    environment.popular = list(itertools.islice(workload.accepted(MaskClient(tokenizer), candidates), POPULAR_SCHEMAS))


class TimedClient(MaskClient):
    def __init__(self, environment, label):
        super().__init__(environment.tokenizer, target=environment.host)
        self._label = label

    def compile(self, guide):
        started = time.perf_counter()
        try:
            return super().compile(guide)
        finally:
            self.report("compile", time.perf_counter() - started)

    def report(self, name, seconds, error=None):
        # In microseconds, because locust rounds what it is given to whole numbers.
        events.request.fire(
            request_type=self._label,
            name=f"{name} (µs)",
            response_time=seconds * 1e6,
            response_length=0,
            exception=error,
        )


class Worker(User):
    abstract = True

    def on_start(self):
        self.masks = TimedClient(self.environment, type(self).__name__)
        self.decoder = workload.Decoder(self.masks, self.supply(next(seeds)), self.environment.parsed_options.rows)

    def on_stop(self):
        self.masks.close()

    @task
    def step(self):
        started = time.perf_counter()
        try:
            self.decoder.refill()
            self.masks.report("step", self.decoder.step(self.environment.parsed_options.forward_seconds))
        except MaskError as error:
            self.masks.report("step", time.perf_counter() - started, error)


class WarmDecoding(Worker):
    """Draws its sequences from a fixed set of schemas."""

    weight = 2

    def supply(self, seed):
        rng = random.Random(seed)
        return (rng.choice(self.environment.popular) for _ in itertools.count())


class NewSchemas(Worker):
    """Has a new schema for every sequence."""

    def supply(self, seed):
        return workload.cases(self.environment.tokenizer, seed=random.getrandbits(64) + seed)


class Pathological(User):
    """Sends guides that run the compiler up to its limits. A refusal is the right answer."""

    def on_start(self):
        self.masks = TimedClient(self.environment, "Pathological")

    def on_stop(self):
        self.masks.close()

    @task
    def compile(self):
        try:
            self.masks.compile(workload.pathological(random))
        except GuideError:
            pass
        except MaskError as error:
            self.masks.report("unserved", 0, error)


class Chatting(HttpUser):
    """Streams answers under the popular schemas. An output that is not JSON is a failure."""

    @task
    def chat(self):
        schema = random.choice(self.environment.popular).guide.text
        messages = [{"role": "user", "content": f"Describe item {next(seeds)}."}]
        body = {"messages": messages, "structured_outputs": {"json": schema}, "fit": True, "max_tokens": 200}
        url = f"{self.environment.parsed_options.chat_url}/chat/completions"
        headers = {"Authorization": f"Bearer {os.environ.get('MASKWIRE_API_KEY') or 'none'}"}
        started, error = time.perf_counter(), None
        options = {"json": body | {"stream": True}, "headers": headers, "stream": True}
        response = self.client.post(url, name="first chunk (ms)", **options)
        lines = [line.removeprefix(b"data: ") for line in response.iter_lines() if line.startswith(b"data: {")]
        try:
            json.loads("".join(json.loads(line)["choices"][0]["delta"].get("content", "") for line in lines))
        except (KeyError, ValueError) as caught:
            error = caught
        events.request.fire(
            request_type="POST",
            name="whole answer (ms)",
            response_time=(time.perf_counter() - started) * 1e3,
            response_length=0,
            exception=error,
        )
