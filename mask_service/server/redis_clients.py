"""Turns the `--redis` URL into redis-py's client for one server, for a Cluster, or for a master behind Sentinels."""

from typing import Any
from urllib.parse import unquote, urlsplit

import redis.asyncio
from redis.asyncio.cluster import ClusterNode, RedisCluster
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff

# A Sentinel that is silent for this long is passed over for the next.
_SENTINEL_SECONDS = 1.0


def redis_clients(url: str, password: str | None) -> list[Any]:
    """The client that takes commands, and then any others that must be closed with it."""
    # RESP2 needs no HELLO, which takes a round trip and which proxies and older servers refuse.
    options: dict[str, Any] = {
        "password": password,
        "protocol": 2,
        "retry": Retry(NoBackoff(), 1),
        "max_connections": 64,
    }
    try:
        if "+" in url.partition(":")[0]:
            return _of_several_nodes(url, options)
        client = redis.asyncio.Redis.from_url(url, **options)
        client.connection_pool.make_connection()  # type: ignore[no-untyped-call]  # Checks the options.
    except (ValueError, TypeError, redis.RedisError, redis.exceptions.RedisClusterException):
        # The library's message may quote the password.
        raise ValueError(
            "--redis is not a valid redis://, unix://, redis+cluster://HOST:PORT,... or "
            "redis+sentinel://HOST:PORT,.../MASTER URL, with rediss for TLS"
        ) from None
    return [client]


def _of_several_nodes(url: str, defaults: dict[str, Any]) -> list[Any]:
    parts = urlsplit(url)
    scheme, _, kind = parts.scheme.partition("+")
    user, at, hosts = parts.netloc.rpartition("@")
    path = parts.path.strip("/")
    master, _, database = path.partition("/") if kind == "sentinel" else ("", "", path)
    nodes = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if scheme not in ("redis", "rediss") or not all(node.hostname for node in nodes):
        raise ValueError

    options: dict[str, Any] = defaults | parse_url(f"redis://{user}{at}/{int(database or 0)}?{parts.query}")
    options["ssl"] = scheme == "rediss"
    if kind == "cluster":
        seeds = [ClusterNode(str(node.hostname), node.port or 6379) for node in nodes]
        # Slots that have no node are misses, and the others still serve.
        return [RedisCluster(startup_nodes=seeds, require_full_coverage=False, **options)]
    if kind != "sentinel" or not master:
        raise ValueError
    for_sentinels = {name: value for name, value in options.items() if name.startswith(("ssl", "protocol"))}
    for_sentinels |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    for_sentinels |= {"socket_timeout": _SENTINEL_SECONDS, "socket_connect_timeout": _SENTINEL_SECONDS}
    sentinel: Any = Sentinel(
        [(str(node.hostname), node.port or 26379) for node in nodes],
        sentinel_kwargs=for_sentinels | {"retry": Retry(NoBackoff(), 0)},
    )
    client = sentinel.master_for(unquote(master), **options)
    client.connection_pool.make_connection()
    return [client, *sentinel.sentinels]
