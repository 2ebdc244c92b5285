"""Finds the replicas behind a target, and chooses one.

Each client ranks the addresses by a hash of its own. It therefore stays with one replica, whose caches are warm for
it, while a new replica takes its fair share of the clients as they reconnect (rendezvous hashing).
"""

import hashlib
import os
import socket
import time
from typing import Any
from urllib.parse import urlsplit

from gen_client.remote.connection import Address, Connection, ReplicaFailed, channel_credentials, is_serving
from gen_client.remote.options import ConnectionOptions


class Replicas:
    """Not thread-safe."""

    def __init__(self, target: str, options: ConnectionOptions) -> None:
        self._names = [name.strip().removeprefix("dns:///") for name in target.split(",")]
        for name in self._names:
            if not name.startswith("unix:"):
                _host_and_port(name)
        self._options = options
        self._credentials = channel_credentials(options)
        self._seed = os.urandom(16)
        self._addresses: list[Address] = []
        self._failed_at: dict[Address, float] = {}
        self._checks: dict[Address, Any] = {}

    def connect(self) -> Connection:
        """Start connecting to the best address: one that has not failed, or else the one that failed longest ago."""
        self._look_up()
        self._failed_at = {
            address: when
            for address, when in self._failed_at.items()
            if address in self._addresses and not (address in self._checks and is_serving(self._checks[address]))
        }
        best = min(self._addresses, key=lambda address: (self._failed_at.get(address, 0.0), self._rank(address)))
        self._failed_at.pop(best, None)
        # A replica that failed is checked in the background, so that a step never waits to learn that it is still down.
        self._checks = {
            address: self._open(address).check_health(self._options.probe_timeout_seconds)
            for address in self._failed_at
        }
        return self._open(best)

    def report_failure(self, address: Address) -> None:
        self._failed_at[address] = time.monotonic()
        self._checks.pop(address, None)

    def _open(self, address: Address) -> Connection:
        return Connection(address, self._credentials, self._options)

    def _rank(self, address: Address) -> bytes:
        return hashlib.sha256(self._seed + address.target.encode()).digest()

    def _look_up(self) -> None:
        """While no name resolves, the last addresses stand."""
        addresses, problem = [], ""
        for name in self._names:
            try:
                addresses += _resolve(name)
            except OSError as error:
                problem = f"cannot resolve {name}: {error}"
        self._addresses = addresses or self._addresses
        if not self._addresses:
            raise ReplicaFailed(problem)


def _host_and_port(name: str) -> tuple[str, int]:
    parts = urlsplit(f"//{name}")
    port = name.rpartition(":")[2]
    if not parts.hostname or parts.netloc != name or not port.isdecimal():
        raise ValueError(f"a target is HOST:PORT, several of them with commas between, or unix:PATH, not {name!r}")
    return parts.hostname, int(port)


def _resolve(name: str) -> list[Address]:
    if name.startswith("unix:"):
        return [Address(name, "localhost")]
    found: list[Any] = socket.getaddrinfo(*_host_and_port(name), type=socket.SOCK_STREAM)
    return [
        Address(f"ipv6:[{host}]:{port}" if family == socket.AF_INET6 else f"ipv4:{host}:{port}", name)
        for family, _, _, _, (host, port, *_) in found
    ]
