"""What an operator chooses, from flags or environment variables."""

import argparse
import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mask_service.limits import Limits

_CGROUP = Path("/sys/fs/cgroup")
_SIZE_UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Settings:
    listen: Endpoint
    health_listen: Endpoint | None
    metrics_listen: Endpoint | None
    processes: int
    compile_workers: int
    stream_seconds: float
    drain_seconds: float
    log_level: str
    redis: str | None = field(repr=False)
    redis_password: str | None = field(repr=False)
    redis_timeout_seconds: float
    redis_ttl_seconds: int
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    token: str | None = field(repr=False)
    allow_insecure: bool
    limits: Limits


def parse_settings(arguments: Sequence[str] | None = None) -> Settings:
    parser = argparse.ArgumentParser(
        prog="mask-service",
        description="Serve token masks over gRPC. Each --some-flag can also be set as MASK_SERVICE_SOME_FLAG.",
        allow_abbrev=False,
    )

    def add(group: Any, name: str, kind: Callable[[str], object], default: object, about: str, **more: Any) -> None:
        shown = about if default is None else f"{about} (default: {default})".strip()
        # argparse converts a default that is a string, so the environment is checked like a flag.
        default = os.environ.get(f"MASK_SERVICE_{name.upper()}", default)
        more.setdefault("metavar", name.rpartition("_")[2].upper())
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, default=default, help=shown, **more)

    add(parser, "listen", _endpoint, "127.0.0.1:50051", "where to serve; port 0 picks one", metavar="HOST:PORT")
    add(parser, "health_listen", _endpoint, None, "also serve health checks here, without TLS", metavar="HOST:PORT")
    add(parser, "metrics_listen", _endpoint, None, "serve Prometheus metrics here", metavar="HOST:PORT")
    add(parser, "processes", _processes, 1, "how many serve the port, or 'auto' for one on each core")
    add(parser, "compile_workers", _count, 3, "compiler processes for each serving process")
    add(parser, "stream_seconds", _seconds, 20.0, "how long until a client is asked to choose a replica again")
    add(parser, "drain_seconds", _seconds, 10.0, "how long calls in progress may take after SIGTERM")
    add(parser, "log_level", _log_level, "info", "debug, info, warning or error")

    redis = parser.add_argument_group("Redis")
    add(redis, "redis", str, None, "a redis://, redis+cluster://, redis+sentinel:// or unix:// URL", metavar="URL")
    add(redis, "redis_password", _secret, None, "for a URL that has none")
    add(redis, "redis_timeout_seconds", _seconds, 0.05, "how long a request waits for a program from Redis")
    add(redis, "redis_ttl_seconds", _count, 24 * 3600, "how long an unused entry stays")

    security = parser.add_argument_group("security")
    add(security, "tls_cert", Path, None, "the service's certificate chain", metavar="PEM_FILE")
    add(security, "tls_key", Path, None, "its private key", metavar="PEM_FILE")
    add(security, "tls_client_ca", Path, None, "require client certificates signed by this", metavar="PEM_FILE")
    add(security, "token", _secret, None, "require this bearer token")
    about = "listen beyond loopback without TLS"
    add(security, "allow_insecure", _boolean, False, about, nargs="?", const=True, metavar="true|false")

    limits = parser.add_argument_group("limits", "Sizes may end in KiB, MiB or GiB.")
    for limit in dataclasses.fields(Limits):
        add(limits, limit.name, _seconds if limit.type is float else _count, limit.default, "")

    values = vars(parser.parse_args(arguments))
    chosen = Limits(**{limit.name: values.pop(limit.name) for limit in dataclasses.fields(Limits)})
    if chosen.max_message_bytes > 2 * _SIZE_UNITS["GiB"]:
        parser.error("argument --max-message-bytes: gRPC carries at most 2GiB")
    return Settings(**values, limits=chosen)


def _endpoint(text: str) -> Endpoint:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT")
    return Endpoint(host.strip("[]"), int(port))


def _count(text: str) -> int:
    unit = _SIZE_UNITS.get(text[-3:])
    digits = text[:-3] if unit else text
    if not digits.isdecimal() or int(digits) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(digits) * (unit or 1)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "1")


def _log_level(text: str) -> str:
    if text.lower() not in ("debug", "info", "warning", "error"):
        raise argparse.ArgumentTypeError(f"{text!r} is not debug, info, warning or error")
    return text.upper()


def _secret(text: str) -> str:
    # A secret made from a file often ends in a newline. An empty one must not mean that none is required.
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def _processes(text: str) -> int:
    if text != "auto":
        return _count(text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container sees all the machine's cores, and is held to its own share by a quota.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # Versions 2 and 1.
        if (_CGROUP / names[0]).exists():
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            return min(cores, math.ceil(int(quota) / int(period))) if quota.isdecimal() else cores
    return cores
