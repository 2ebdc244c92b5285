"""How a client reaches the mask service."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

TlsFiles = tuple[bytes | None, ...]
"""The contents of `tls_ca`, `tls_key` and `tls_cert`."""


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    timeout_seconds: float | None = None
    """ServiceUnavailable is raised once no replica has served a request for this long: by default 10, and with a
    fallback 1."""
    fallback: Literal["embedded"] | None = None
    """In place of raising that, go on with the engine in this process until a replica answers again."""
    compile_workers: int = 0
    """The most processes in which the fallback compiles. With none it does so on the caller's thread."""
    call_timeout_seconds: float = 60.0
    """The deadline of one call to a replica that is alive but busy, as with a long compile."""
    probe_timeout_seconds: float = 1.0
    """A replica that is slow to answer gets a health check, and is left if that takes longer than this."""

    tls: bool = False
    """Use TLS with gRPC's root certificates. Any of the other `tls_` options turns it on too."""
    tls_ca: str | Path | None = None
    """A PEM file of the authorities that may sign the service's certificate."""
    tls_cert: str | Path | None = None
    """A PEM file of this client's certificate chain, for mutual TLS."""
    tls_key: str | Path | None = None
    tls_server_name: str | None = None
    """The name in the service's certificate, if it is not the target's host."""
    token: str | None = field(default=None, repr=False)
    """A bearer token. Space around it is dropped, as the service drops it."""
    allow_insecure: bool = False
    """Send the token beyond loopback without TLS, as when a service mesh encrypts the traffic."""
    model: str | None = None
    """What the service's metrics call this client's model. By default it is the tokenizer's name."""

    max_cache_bytes: int = 256 << 20
    """The states, transitions and masks that the client remembers. Forgetting them changes no answer."""
    prefetch_states: int = 128
    """How many states of a regex, choice or automaton to fetch as it is compiled. One that fits needs no more calls."""

    def __post_init__(self) -> None:
        if self.fallback not in (None, "embedded"):
            raise ValueError(f'fallback must be "embedded" or None, not {self.fallback!r}')
        if not self.patience_seconds > 0:
            raise ValueError("timeout_seconds must be positive")
        for name in ("call_timeout_seconds", "probe_timeout_seconds"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive")
        for name in ("max_cache_bytes", "prefetch_states", "compile_workers"):
            if getattr(self, name) < 0:
                raise ValueError(f"{name} must not be negative")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key go together")
        if self.token is not None:
            object.__setattr__(self, "token", self.token.strip())
            if not (self.token.isascii() and self.token.isprintable()):
                raise ValueError("token must be printable ASCII")  # gRPC's own error would quote it.

    @property
    def patience_seconds(self) -> float:
        return self.timeout_seconds if self.timeout_seconds is not None else 1.0 if self.fallback else 10.0

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.tls_server_name or self.tls_ca or self.tls_cert)

    def read_tls_files(self) -> TlsFiles | None:
        files = (self.tls_ca, self.tls_key, self.tls_cert)
        return tuple(Path(file).read_bytes() if file else None for file in files) if self.uses_tls else None
