"""Ends a search for a client's regex that would hold up every other request.

Stops and bans are searched with `re`, which backtracks, has no time-out and keeps the GIL. Only a signal interrupts it,
and only in the main thread, so that is where the scheduler runs.
"""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType

from gen_client.backtracking import rewriting
from gen_client.stops import partial_match, search
from maskwire_proto.errors import GuideTooLarge

_TICK_SECONDS = 0.01
_MOST_TICKS = 20
_SEARCHING_FILES = {module.__file__ for module in (partial_match, rewriting, search)}


@contextlib.contextmanager
def limited_searches() -> Iterator[None]:
    """A call in those modules that uses 0.2 s of processor time raises, and the loop ends the row that made it."""
    seen: FrameType | None = None
    ticks = 0

    def tick(_: int, frame: FrameType | None) -> None:
        nonlocal seen, ticks
        if frame is not None and frame.f_code.co_filename in _SEARCHING_FILES:
            seen, ticks = frame, ticks + 1 if frame is seen else 1
            if ticks == _MOST_TICKS:
                raise GuideTooLarge("a regex in stop_regex or ban_regex backtracks too much")

    signal.signal(signal.SIGVTALRM, tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        seen = None
