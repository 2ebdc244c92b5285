"""Reads a target's names, and resolves them."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

_UNIX = ("unix:", "unix-abstract:")
# gRPC's own spellings. In `dns:50051`, `dns` is the host.
_SCHEME = re.compile(r"^(dns|ipv4|ipv6):(///|/)?(?=.*:)")


@dataclass(frozen=True)
class Address:
    target: str
    """What gRPC dials: one IP address or Unix socket."""
    authority: str
    """The name by which the user knows it, which its certificate must have."""
    is_local: bool
    """What is sent there does not leave this machine."""


def names_in(target: str) -> list[str]:
    names = [_SCHEME.sub("", name.strip()) for name in target.split(",")]
    for name in names:
        if not name.startswith(_UNIX):
            _host_and_port(name)
    return names


def needs_resolver(name: str) -> bool:
    if name.startswith(_UNIX):
        return False
    try:
        ipaddress.ip_address(_host_and_port(name)[0])
    except ValueError:
        return True
    return False


def resolve(name: str) -> list[Address]:
    if name.startswith(_UNIX):
        return [Address(name, "localhost", True)]
    found: list[Any] = socket.getaddrinfo(*_host_and_port(name), type=socket.SOCK_STREAM)
    return [
        Address(f"ipv6:[{host}]:{port}" if family == socket.AF_INET6 else f"ipv4:{host}:{port}", name, _is_local(host))
        for family, _, _, _, (host, port, *_) in found
    ]


def _is_local(host: str) -> bool:
    address = ipaddress.ip_address(host)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _host_and_port(name: str) -> tuple[str, int]:
    parts = urlsplit(f"//{name}")
    host, _, port = name.rpartition(":")
    is_one_host = parts.hostname and parts.netloc == name and (":" not in host or host.startswith("["))
    if not (is_one_host and port.isdecimal() and int(port) < 1 << 16):
        raise ValueError(f"a target is HOST:PORT, several of them with commas between, or unix:PATH, not {name!r}")
    return str(parts.hostname), int(port)
