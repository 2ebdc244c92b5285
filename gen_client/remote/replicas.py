"""Finds the replicas behind a target, and chooses one.

Each client ranks the addresses by a hash of its own. It therefore stays with one replica, whose caches are warm for
it, while a new replica takes its fair share of the clients as they choose again (rendezvous hashing).

Names are resolved in threads of their own. Until the resolver answers, a name keeps its last addresses.
"""

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from gen_client.remote.addresses import Address, names_in, needs_resolver, resolve
from gen_client.remote.connection import CallFailed, Connection
from gen_client.remote.io_thread import Future, IoThread, in_background
from gen_client.remote.options import ConnectionOptions

# A replica that is too old for a guide passes health checks, so it gets none for this long.
_OUTDATED_SECONDS = 60.0


class _Failure(NamedTuple):
    at: float
    check_after: float


_NO_FAILURE = _Failure(0.0, 0.0)


class Replicas:
    """Once it is made, only the I/O thread calls it."""

    def __init__(self, target: str, options: ConnectionOptions) -> None:
        self._options = options
        self._tls = options.read_tls_files()
        self._seed = os.urandom(16)
        names = names_in(target)
        self._names = {name for name in names if needs_resolver(name)}
        self._addresses = {name: resolve(name) for name in names if name not in self._names}
        self._known_addresses()
        self._problem = ""
        self._resolving: set[str] = set()
        self.lookup: Future[None] | None = None
        """Ends when a name that is being resolved has its answer."""
        self._failures: dict[Address, _Failure] = {}
        self._checks: dict[Address, Future[bool | None]] = {}

    def look_up(self, io: IoThread, then: Callable[[], object]) -> None:
        """Start resolving. The I/O thread calls `then` after each name."""

        def ask(name: str) -> None:
            addresses, problem = [], ""
            try:
                addresses = resolve(name)
            except (OSError, ValueError) as error:
                problem = f"cannot resolve {name}: {error}"
            finally:
                io.post(lambda: note(name, addresses, problem))

        def note(name: str, addresses: list[Address], problem: str) -> None:
            self._resolving.discard(name)
            self._addresses[name] = addresses or self._addresses.get(name, [])
            self._problem = problem
            lookup, self.lookup = self.lookup, Future() if self._resolving else None
            if lookup is not None:
                lookup.set_result(None)
            then()

        for name in self._names - self._resolving:
            in_background(functools.partial(ask, name))
            self._resolving.add(name)
            self.lookup = self.lookup or Future()

    def choose(self, io: IoThread, current: Connection | None) -> Connection:
        """A connection to the best address: one that has not failed, or else the one that failed longest ago.

        That is `current` if it will do, since a new one may land on another of the replica's processes.
        """
        if not (addresses := self._known_addresses()):
            raise CallFailed(self._problem or "the resolver has not answered")
        with contextlib.suppress(OSError):  # A file that is being replaced may be missing for a moment.
            self._tls = self._options.read_tls_files()
        recovered = {address for address, check in self._checks.items() if check.done and check.value}
        self._failures = {
            address: failure
            for address, failure in self._failures.items()
            if address in addresses and address not in recovered
        }
        best = min(addresses, key=lambda address: (self._failures.get(address, _NO_FAILURE).at, self._rank(address)))
        self._failures.pop(best, None)

        def connect(address: Address) -> Connection:
            return Connection(address, self._tls, self._options, io)

        # A replica that failed is checked in the background, so that a step never waits to learn that it is still down.
        self._checks = {
            address: connect(address).check_health(self._options.probe_timeout_seconds)
            for address, failure in self._failures.items()
            if failure.check_after <= time.monotonic()
        }
        return current if current and (current.address, current.tls) == (best, self._tls) else connect(best)

    def report_failure(self, address: Address, is_outdated: bool) -> None:
        now = time.monotonic()
        self._failures[address] = _Failure(now, now + _OUTDATED_SECONDS if is_outdated else now)
        self._checks.pop(address, None)

    def _rank(self, address: Address) -> bytes:
        return hashlib.sha256(self._seed + address.target.encode()).digest()

    def _known_addresses(self) -> list[Address]:
        addresses = [address for found in self._addresses.values() for address in found]
        if self._options.token and not (self._options.uses_tls or self._options.allow_insecure):
            for address in addresses:
                if not address.is_local:
                    raise ValueError(
                        f"the token would travel to {address.authority} in the clear: "
                        "turn on TLS (tls_ca=FILE, --tls-ca), or allow it (allow_insecure=True, --allow-insecure)"
                    )
        return addresses
