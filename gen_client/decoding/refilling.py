"""Keeps a batch full over many prompts.

With places for two rows, A and B run until A ends. Then the next batch, C and D, has its first pass, exactly as it
would have had alone. C moves into A's place, with its part of the cache, and D waits for B's.
"""

from collections.abc import Iterable, Iterator

from gen_client.decoding.loop import DecodingLoop


def keep_full(loops: Iterable[DecodingLoop], places: int) -> Iterator[None]:
    """Generate every row, pausing after each forward pass. A loop is drawn only when there is a place for its rows."""
    running: DecodingLoop | None = None
    is_mixed = False
    for loop in loops:
        if loop.live:
            loop.run_pass()
        yield
        if not loop.is_refilled:
            yield from loop.run()
            continue
        waiting = [] if running is None else loop.live
        running = running or loop
        while True:
            if free := min(places - len(running.live), len(waiting)):
                running.merge_rows(loop, waiting[:free])
                waiting, is_mixed = waiting[free:], True
            if len(running.live) < places:
                break
            running.run_pass()
            yield
    while running is not None and (live := running.live):
        if len(live) < len(running.rows) and (is_mixed or not running.draws_for_all_rows):
            running.merge_rows(running, [])
        running.run_pass()
        yield
