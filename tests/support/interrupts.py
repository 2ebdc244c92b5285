"""Raises at each point of a call in turn. CPython handles signals as a function starts and after a C call."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest


def raises_at(point, error, call):
    """Whether the call has that many points."""
    left = point

    def interrupt(_frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and (left := left - 1) == 0:
            raise error

    gc.disable()
    try:
        sys.setprofile(interrupt)
        call()
    except error:
        pass
    finally:
        sys.setprofile(None)
        gc.enable()
    return left <= 0


@pytest.fixture
def check():
    """Checks from another thread, which a re-entrant lock that was left held would stop."""
    pool = ThreadPoolExecutor(1)
    yield lambda call: pool.submit(call).result(30)
    pool.shutdown(wait=False)
