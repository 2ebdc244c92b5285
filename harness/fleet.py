"""Real `mask-service` and `redis-server` processes on loopback, for tests, load tests and benchmarks."""

import contextlib
import json
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

from mask_service.server.metrics import PUBLISH_SECONDS

SERVICE_COMMAND = (sys.executable, "-m", "mask_service.cli")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    """Return the condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"the condition is still false after {seconds} s")
        time.sleep(0.01)
    return value


class Process:
    """Starts at once, and is killed with its children when its `with` block ends."""

    start_seconds = 60

    def __init__(self, command, env=None):
        self._command = [str(part) for part in command]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MASK_SERVICE_")}
        self._env = inherited | (env or {})
        self._output = None
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._output.close()

    def start(self):
        if self._output is not None:
            self._output.close()
        self._output = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self.process = subprocess.Popen(self._command, stdout=self._output, stderr=subprocess.STDOUT, env=self._env)
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready(), self.start_seconds)
            if self.process.poll() is not None:
                raise RuntimeError(f"{self._command[0]} ended as it started:\n{self.output()}")
        except BaseException:
            self.kill()
            raise

    def is_ready(self):
        raise NotImplementedError

    def output(self):
        return os.pread(self._output.fileno(), 1 << 24, 0).decode(errors="replace")

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        if self.process.poll() is None:
            children = self.children()
            self.process.kill()
            for child in children:
                try:
                    child.kill()
                except psutil.NoSuchProcess:
                    continue
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)


class Redis(Process):
    def __init__(self, *arguments, config=()):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        super().__init__(
            ["redis-server", *config, "--bind", "127.0.0.1", "--port", self.port, "--save", "", *arguments]
        )

    def is_ready(self):
        return "Ready to accept connections" in self.output() or "+monitor" in self.output()


class Service(Process):
    """`flags` are those of mask-service, with underscores. It keeps its port when it is started again."""

    def __init__(self, *, command=SERVICE_COMMAND, env=None, **flags):
        flags = {"listen": f"127.0.0.1:{free_port()}", "metrics_listen": "127.0.0.1:0"} | flags
        self.target = flags["listen"]
        super().__init__([*command, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())], env)

    def is_ready(self):
        return bool(self.events("listening"))

    def events(self, name):
        lines = [line for line in self.output().splitlines() if line.startswith("{") and line.endswith("}")]
        return [line for line in map(json.loads, lines) if line["event"] == name]

    def metric(self, name, **labels):
        return sum(self.samples(name, **labels))

    def samples(self, name, **labels):
        """The values of the series with this name and these labels."""
        time.sleep(2 * PUBLISH_SECONDS)
        url = f"http://{self.events('listening')[0]['metrics_address']}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return [sample.value for sample in samples if labels.items() <= sample.labels.items()]


class PatientService(Service):
    """For tests: on a busy machine it neither sheds work nor takes a slow answer from Redis for a miss."""

    def __init__(self, **flags):
        super().__init__(**{"compile_workers": 2, "max_queue_seconds": 60, "redis_timeout_seconds": 10} | flags)


class SlowLink:
    """A proxy to a port on loopback. Its connections share one rate in each direction, and a delay that may change."""

    def __init__(self, port, bytes_a_second=math.inf, delay_seconds=0.0):
        self.delay_seconds = delay_seconds
        self.connections = 0
        self._far_port, self._rate = int(port), bytes_a_second
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.target = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.drop_connections()

    def drop_connections(self):
        while self._sockets:
            with self._sockets.pop() as end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        lanes = threading.Lock(), threading.Lock()
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self._far_port))
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self._sockets += near, far
                self.connections += 1
                for arguments in zip((near, far), (far, near), lanes, strict=True):
                    threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    def _pump(self, source, sink, lane):
        with contextlib.suppress(OSError):
            while chunk := source.recv(2048 if self._rate < math.inf else 1 << 20):
                with lane:
                    time.sleep(len(chunk) / self._rate)
                time.sleep(self.delay_seconds)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)
