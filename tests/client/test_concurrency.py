"""Interrupts, other threads, forks and the interpreter's exit, embedded and over gRPC alike."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from gen_client import Concat, GuideError, Json, MaskClient, Regex, Repeat
from gen_client.matcher import tokens_in
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.workload import mask_rows
from maskwire_proto.caching import Cache, single_flight
from support.interrupts import raises_at

pytestmark = [
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
    # Python reports and drops what is raised inside a finalizer.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]
# No state repeats, so each step of a remote matcher needs the service.
ALTERNATING = Repeat(Concat(Regex("[01]"), Regex("[ab]")), min=10**5, max=10**6)
numbers = itertools.count()


@pytest.fixture(params=["embedded", "grpc"])
def options(request):
    return {"target": request.getfixturevalue("service_target")} if request.param == "grpc" else {}


@pytest.fixture
def client(options):
    with MaskClient(byte_vocabulary(), **options) as client:
        yield client


def allowed_next(matcher):
    return list(b"ab" if matcher.token_count % 2 else b"01")


def succeeds_in_a_child(work):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(not work())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("call", ["submit", "run_ahead", "wait", "collect", "prepare_forced"])
def test_an_interrupt_anywhere_leaves_a_batch_usable(client, check, call, count):
    rows = [client.compile(ALTERNATING).matcher() for _ in range(count)]
    batch, out = client.batch(), mask_rows(client, count)

    def run_ahead():
        batch.run_ahead([allowed_next(row)[0] for row in rows])

    def collect_and_compare():
        out.fill(-1)
        batch.collect(out)
        assert list(map(tokens_in, out)) == list(map(allowed_next, rows))

    calls = {
        "submit": lambda: batch.submit(rows),
        "run_ahead": run_ahead,
        "wait": batch.wait,
        "collect": lambda: batch.collect(out),
        "prepare_forced": lambda: batch.prepare_forced(rows),
    }
    batch.submit(rows)
    for point in range(1, 2000):
        check(collect_and_compare)
        if call != "run_ahead":
            run_ahead()
        if not raises_at(point, KeyboardInterrupt, calls[call]):
            break
    check(collect_and_compare)
    assert 3 < point < 1999 and len({row.token_count for row in rows}) == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_an_interrupt_anywhere_in_an_embedded_compile_leaves_the_client_usable(check, workers):
    with MaskClient(byte_vocabulary(), compile_workers=workers, max_cache_bytes=50_000) as client:
        for point in range(1, 2000):
            guide = Regex(f"{next(numbers)}[ab]")
            reached = raises_at(point, KeyboardInterrupt, lambda: client.compile(guide))  # noqa: B023
            assert check(lambda: client.compile(guide).matcher().forced_text()) == guide.pattern[:-4].encode()  # noqa: B023
            if not reached:
                break
    assert 20 < point < 1999


def test_two_threads_on_one_matcher_lose_no_token(options):
    # Enough tokens that building a mask releases the GIL.
    words = [bytes(word) for word in itertools.product(b"01ab ", repeat=6)]
    vocabulary = type(byte_vocabulary())([b"0", b"1", b"a", b"b", b" ", *words, b""], frozenset({15630}), (15630,))
    with MaskClient(vocabulary, max_cache_bytes=0, **options) as client, ThreadPoolExecutor(2) as pool:
        matcher, refusals = client.compile(Regex("([01ab]{1,7} ?){900,1000}")).matcher(), []

        def advance(_):
            taken = 0
            while len(refusals) < 5 and taken < 3000:
                try:
                    matcher.advance(0)
                    taken += 1
                    matcher.allowed_tokens()
                except RuntimeError as error:
                    refusals.append(str(error))
            return taken

        assert sum(pool.map(advance, range(2))) == matcher.token_count
    assert refusals and all("two threads" in refusal for refusal in refusals)


def test_equal_guides_that_arrive_together_compile_once(client):
    barrier, guide = threading.Barrier(6), Regex(rf"(\S+\s*){{1,90}}{next(numbers)}")

    def compile_together(_):
        barrier.wait()
        return client.compile(guide)._bound

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(compile_together, range(6)))) == 1


def test_those_who_wait_for_a_build_share_its_error_and_later_callers_do_not():
    arrived, builds = threading.Semaphore(0), []

    class Key:
        def __hash__(self):
            return 0

        def __eq__(self, other):
            arrived.release()
            return True

    def build():
        builds.append(None)
        for _ in range(3):
            arrived.acquire()
        raise GuideError("no", "/a", tokens_needed=3)

    with ThreadPoolExecutor(4) as pool:
        errors = [call.exception() for call in [pool.submit(single_flight, Key(), build) for _ in range(4)]]
    assert len(builds) == 1 and {(error.pointer, error.tokens_needed) for error in errors} == {("/a", 3)}
    assert single_flight(Key(), lambda: 5) == 5


def test_a_fork_while_another_thread_builds_or_stores_a_value_does_not_hang():
    def size_of(value):
        if next(sizes) == 1:  # The second look at a value's size comes under the lock.
            pause()
        return 1

    def pause(_key=None):
        paused.release()
        resumed.acquire()
        return "parent"

    cache, sizes, paused, resumed = (
        Cache(10, size_of),
        itertools.count(),
        threading.Semaphore(0),
        threading.Semaphore(0),
    )
    with ThreadPoolExecutor(1) as pool:
        pool.submit(cache.get_or_build, "key", pause)
        results = []
        for _ in ("building", "storing"):
            paused.acquire()
            results.append(
                succeeds_in_a_child(
                    lambda: resumed.release() or cache.get_or_build("key", lambda _: "child") == "child"
                )
            )
            resumed.release()
    assert results == [True, True]


def test_a_fork_while_another_thread_computes_a_cached_property_does_not_hang():
    paused, resumed = threading.Semaphore(0), threading.Semaphore(0)

    def pause_inside(frame, event, _):
        if event == "call" and frame.f_code is Json._validate.func.__code__:
            paused.release()
            resumed.acquire()

    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(pause_inside,)) as pool:
        beside = pool.submit(Json(int).parse, "1")
        paused.acquire()
        succeeded = succeeds_in_a_child(lambda: Json(int).parse("2") == 2)
        resumed.release()
    assert succeeded and beside.result() == 1


def test_a_forked_child_collects_what_its_parent_submitted(client):
    rows, batch, out = (
        [client.compile(ALTERNATING).matcher("0a" * 9) for _ in range(20)],
        client.batch(),
        mask_rows(client, 20),
    )
    batch.submit(rows)
    batch.collect(out)
    batch.run_ahead([ord("0")] * 20)

    def collect():
        return not batch.collect(out).errors and list(map(tokens_in, out)) == [list(b"ab")] * 20

    assert succeeds_in_a_child(collect) and collect()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_fork_beside_a_thread_that_compiles_and_steps_does_not_hang(workers):
    def work():
        number = next(numbers)
        schema = {"$defs": {"a": {"type": "string", "pattern": f"^(\\w+ ?){{1,9}}{number}$"}}, "$ref": "#/$defs/a"}
        return client.compile(Json(schema)).matcher(f'"a{number}', 30).allowed_tokens().count(ord('"')) == 1

    is_over = False
    with (
        MaskClient(byte_vocabulary(), compile_workers=workers, max_cache_bytes=200_000) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        beside = pool.submit(lambda: all(work() for _ in iter(lambda: is_over, True)))
        results = [succeeds_in_a_child(work) for _ in range(1 if workers else 20)]
        is_over = True
        assert beside.result() and all(results)


@pytest.mark.parametrize(
    "work",
    [
        r"client.compile(Regex(r'(\S+\s*){1,%d}x%d' % (20 + n % 150, n)))",
        r"client.compile(Regex(r'(.{1,9}\n?){9,%d}' % (9 + n % 9))).matcher('a' * 30, 99).allowed_tokens()",
        "[client.compile(Regex('abc[de]')).matcher().forced_tokens() for _ in range(99)]",
    ],
    ids=["compile", "step", "call back into Python"],
)
def test_the_interpreter_exits_cleanly_beside_daemon_threads(options, work):
    script = f"""
import contextlib, itertools, threading
from gen_client import MaskClient, Regex, ServiceUnavailable
from gen_client.tokens.vocabulary import byte_vocabulary
client, rounds = MaskClient(byte_vocabulary(), **{options!r}), threading.Semaphore(0)
def work(first):
    with contextlib.suppress(ServiceUnavailable):
        for n in itertools.count(first, 3):
            {work}
            rounds.release()
for first in range(3):
    threading.Thread(target=work, args=(first,), daemon=True).start()
for _ in range(6):
    rounds.acquire()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
