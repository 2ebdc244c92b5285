"""A process that compiles guides under limits of time and memory. Its argument is the Limits, as JSON.

Each request on standard input, and each reply on standard output, is a HEADER and that many bytes. It sends an empty
reply once it is ready, and exits when its input ends.
"""

import contextlib
import dataclasses
import json
import resource
import signal
import struct
import sys
import time
from enum import IntFlag

import psutil

from mask_service.limits import Limits
from mask_service.server.logs import describe
from maskwire_proto import rpc
from maskwire_proto.errors import GuideError, GuideTooLarge
from maskwire_proto.v1 import guide_pb2
from maskwire_proto.v1.mask_service_pb2 import Error

HEADER = struct.Struct("<BI")
"""The flags and the size."""


class Flags(IntFlag):
    ERROR = 1
    """The reply is an Error, not a program."""
    LAST = 2
    """The worker exits after this reply, to give back the memory that the compile took."""


_MAX_KEPT_BYTES = 128 << 20
# Looking at its memory costs a tenth of a usual compile, and this much work adds little to it.
_SECONDS_BETWEEN_LOOKS = 0.02
# Warnings quote patterns, and must stay out of the log.
VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}


def command(limits: Limits) -> list[str]:
    return [sys.executable, "-P", "-m", __name__, json.dumps(dataclasses.asdict(limits))]


def cause_of_death(status: int, limits: Limits) -> Error:
    if status == -signal.SIGPROF:
        reason = f"compiling the guide takes more than max_compile_seconds ({limits.max_compile_seconds:g})"
        return Error(kind=Error.GUIDE_TOO_LARGE, reason=reason)
    if status == -signal.SIGKILL:
        return Error(kind=Error.OVERLOADED, reason="the compile worker was killed, as happens when memory runs short")
    return Error(kind=Error.FAULT, reason=f"the compile worker ended with status {status}")


def main() -> None:
    from mask_service.compiler import compile_guide, warm_up

    limits = Limits(**json.loads(sys.argv[1]))
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr

    def reply(flags: Flags, data: bytes) -> None:
        replies.write(HEADER.pack(flags, len(data)) + data)
        replies.flush()

    warm_up()
    process = psutil.Process()
    at_start = process.memory_info()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # The system's own limit is lower, or it has none of this kind.
        resource.setrlimit(resource.RLIMIT_AS, (at_start.vms + limits.max_compile_bytes,) * 2)
    reply(Flags(0), b"")
    next_look = 0.0

    while header := requests.read(HEADER.size):
        # SIGPROF ends the process even inside native code. Counting processor time keeps load from failing a guide.
        signal.setitimer(signal.ITIMER_PROF, limits.max_compile_seconds)
        flags = Flags.ERROR
        try:
            data = compile_guide(guide_pb2.Guide.FromString(requests.read(HEADER.unpack(header)[1])), limits)
            flags = Flags(0)
        except GuideError as error:
            data = rpc.to_message(error).SerializeToString()
        except MemoryError:
            data, flags = b"", Flags.ERROR | Flags.LAST
        except Exception as error:
            data = Error(kind=Error.FAULT, reason=describe(error)).SerializeToString()
        signal.setitimer(signal.ITIMER_PROF, 0)

        if Flags.LAST in flags:
            reason = f"compiling the guide takes more than max_compile_bytes ({limits.max_compile_bytes:,})"
            data = rpc.to_message(GuideTooLarge(reason)).SerializeToString()
        elif (used := time.process_time()) > next_look:
            next_look = used + _SECONDS_BETWEEN_LOOKS
            if process.memory_info().rss > at_start.rss + _MAX_KEPT_BYTES:
                flags |= Flags.LAST
        reply(flags, data)
        if Flags.LAST in flags:
            return


if __name__ == "__main__":
    main()
