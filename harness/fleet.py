"""Real `mask-service` and `redis-server` processes on loopback, for tests, load tests and benchmarks."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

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
            wait_until(lambda: self.process.poll() is not None or self.is_ready(), 60)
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
    def __init__(self, *arguments):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        super().__init__(["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", *arguments])

    def is_ready(self):
        return "Ready to accept connections" in self.output()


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
        """The sum of the samples with this name and these labels."""
        url = f"http://{self.events('listening')[0]['metrics_address']}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class PatientService(Service):
    """For tests: on a busy machine it neither sheds work nor takes a slow answer from Redis for a miss."""

    def __init__(self, **flags):
        super().__init__(**{"compile_workers": 2, "max_queue_seconds": 60, "redis_timeout_seconds": 10} | flags)
