"""The engine behind gRPC. Importing the package, or its `options`, does not load gRPC."""

from typing import TYPE_CHECKING

from gen_client.remote.options import ConnectionOptions

if TYPE_CHECKING:
    from gen_client.remote.transport import RemoteTransport

__all__ = ["ConnectionOptions", "RemoteTransport"]


def __getattr__(name: str) -> object:
    if name != "RemoteTransport":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gen_client.remote.transport import RemoteTransport

    return RemoteTransport
