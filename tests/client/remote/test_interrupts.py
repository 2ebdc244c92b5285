"""An interrupt at any point of a remote call leaves the masks right."""

import itertools

import numpy as np
import pytest

from gen_client import MaskClient, Regex, Repeat, Vocabulary
from harness import workload
from support.interrupts import raises_at

DIGITS, MARKS = b"0123456789", b"!#"
NUMBERS = itertools.count()


def allowed(mask):
    return bytes(np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist())


class Worker:
    """Two sequences whose masks differ, and each of whose steps needs the service."""

    def __init__(self, service, last_token=b"last"):
        vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), b"", last_token], frozenset({256}), (256,))
        self.client = MaskClient(vocabulary, target=service.target, max_cache_bytes=1 << 10, prefetch_states=2)
        self.batch, self.masks = self.client.batch(), workload.mask_rows(self.client, 3)
        self.matchers = []

    def start(self):
        guides = [Repeat(Regex(pattern), min=10**5, max=10**6) for pattern in ("[0-9]", "[!#]")]
        self.matchers = self.matchers or [self.client.compile(guide).matcher() for guide in guides]

    def compile(self):
        assert self.client.compile(Regex(f"a{next(NUMBERS)}")).matcher().allowed_tokens() == [ord("a")]

    def step(self):
        assert [bytes(matcher.allowed_tokens()) for matcher in self.matchers] == [DIGITS, MARKS]

    def step_in_a_batch(self):
        self.batch.submit(self.matchers)
        self.batch.collect(self.masks)
        assert [allowed(mask) for mask in self.masks[:2]] == [DIGITS, MARKS]

    def wait_for_a_batch(self):
        self.batch.submit(self.matchers)
        self.batch.wait()

    def draft(self):
        assert self.matchers[0].fill_draft_masks(list(b"12!"), self.masks) == 2
        assert [allowed(mask) for mask in self.masks] == [DIGITS] * 3

    def reconnect(self):
        channel = self.client._transport._channel()
        connection = channel.replica()
        channel.io.run(lambda: channel._leave(connection))
        self.step()

    def advance(self):
        for matcher, token in zip(self.matchers, b"1!", strict=True):
            matcher.advance(token)

    def check(self):
        self.start()
        self.batch.collect(self.masks)
        self.step()
        self.advance()
        self.step_in_a_batch()
        self.advance()


# Python reports and drops what is raised inside a finalizer.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("call", ["compile", "step", "step_in_a_batch", "wait_for_a_batch", "draft", "reconnect"])
def test_an_interrupt_leaves_the_masks_right(service, check, call, error):
    worker = Worker(service)
    with worker.client:
        worker.check()
        for point in range(1, 2000):
            reached = raises_at(point, error, getattr(worker, call))
            check(worker.check)
            if not reached:
                break
        check(worker.compile)
    assert point > 20 and not reached


def test_an_interrupt_in_the_first_connection_and_upload_leaves_the_masks_right(service, check):
    for point in range(1, 2000):
        worker = Worker(service, b"last%d" % point)
        with worker.client:
            guide = Regex("a").message()
            reached = raises_at(point, KeyboardInterrupt, lambda: worker.client._transport.compile(guide))  # noqa: B023
            check(worker.check)
        if not reached:
            break
    assert point > 50 and not reached
