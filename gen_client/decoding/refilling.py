"""Keeps a batch full while rows end and others arrive.

With places for two rows, A and B run until A ends. Then the next batch, C and D, has its first pass, exactly as it
would have had alone. C moves into A's place, with its part of the cache, and D waits for B's.
"""

from collections.abc import Iterable, Iterator

from gen_client.decoding.loop import DecodingLoop


class RunningBatch:
    """The loops that are generating. The rows of all that can be refilled move into one, and share its passes."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._loops: list[DecodingLoop] = []

    @property
    def loops(self) -> list[DecodingLoop]:
        """Each needs a pass of its own. One that has ended is dropped, which frees its cache."""
        self._loops = [loop for loop in self._loops if loop.live]
        return self._loops

    @property
    def free_places(self) -> int:
        return self._places - sum(len(loop.live) for loop in self._loops)

    def fill_from(self, loop: DecodingLoop) -> bool:
        """Take as many rows of a loop that has had a pass as there are places for. True if none is left waiting."""
        shared = next((each for each in self.loops if each.is_refilled and loop.is_refilled), None)
        if shared is None:
            self._loops.append(loop)
            return True
        if rows := loop.live[: self.free_places]:
            shared.move_rows(loop, rows)
        return not loop.live


def keep_full(loops: Iterable[DecodingLoop], places: int) -> Iterator[None]:
    """Generate every row, pausing after each forward pass. A loop is drawn only when there is a place for its rows."""
    batch = RunningBatch(places)
    for loop in loops:
        if loop.live:
            loop.run_pass()
        yield
        if not loop.is_refilled:
            yield from loop.run()
            continue
        while not batch.fill_from(loop):
            batch.loops[0].run_pass()
            yield
        while not batch.free_places:
            batch.loops[0].run_pass()
            yield
    for loop in batch.loops:
        yield from loop.run()
