import asyncio
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

import eventstore
from eventstore import InvalidInputError, InvalidValueError
from eventstore_projections import Cache
from eventstore_projections._cache.kind import CACHE_EXPIRY

TTLS = {"search": 300, "search:all": 300, "git": timedelta(hours=1)}


@pytest.fixture
def cache(store):
    return Cache(store, ttls=TTLS)


def never():
    raise AssertionError("computed")


def test_a_hit_appends_nothing_and_is_counted(store, cache):
    assert cache.get("search", "q", "absent") == "absent"
    cache.set("search", "q", None)
    head = store.head
    assert cache.get("search", "q", "absent") is None
    assert cache.get_or_compute("search", "q", never) is None
    assert cache.get("git", "q", "absent") == "absent"
    assert (store.head, cache.hits, cache.misses) == (head, 2, 2)


def test_keys_are_stable_and_tell_queries_apart(store, cache):
    assert cache.key("search", "q") == "context:search:5ea3ec484d16288ca12accaa6d35e10d"
    cache.set("search", "q", 1)
    assert store.streams("$cache/") == ["$cache/" + cache.key("search", "q")]
    assert cache.key("git", {"a": 1, "b": {2, 3}}) == cache.key("git", {"b": {3, 2}, "a": 1})
    queries = [1, "1", "0x1", True, 1.0, b"1", [1], {1}, {1: 1}, ["a,b"], ["a", "b"], None, "None"]
    queries += ["\ud800", "\\ud800", 10**5000]
    assert len({cache.key("git", query) for query in queries}) == len(queries)


def test_bad_input_is_refused(store, cache):
    with pytest.raises(InvalidInputError, match="no kind 'serch'"):
        cache.get("serch", "q")
    with pytest.raises(InvalidValueError):
        cache.set("git", object(), 1)
    with pytest.raises(InvalidInputError, match="TTL of 'git'"):
        Cache(store, ttls={"git": -1})
    assert store.head == 0


def test_each_kind_expires_in_its_own_time_and_is_pruned_by_the_next_writer(
    store, cache, clock, finish_tasks
):
    cache.set("search", "q", "old")
    cache.set("search", "q", "new")
    cache.set("git", "q", "kept")
    finish_tasks()
    clock.advance(299)
    assert cache.get("search", "q") == "new"
    assert list(CACHE_EXPIRY.expired(store)) == []
    clock.advance(2)
    assert cache.get("search", "q") is None
    assert list(CACHE_EXPIRY.expired(store)) == [1, 2]
    Cache(store, ttls=TTLS).set("git", "other", "also")
    finish_tasks()
    assert [event.data for event in store.read(prefix="$cache/")] == ["kept", "also"]
    assert cache.get_or_compute("search", "q", lambda: "again") == "again"


def test_a_writer_that_lives_on_sweeps_again(store, cache, clock, monkeypatch, finish_tasks):
    cache.set("search", "q", "old")
    finish_tasks()
    clock.advance(301)
    cache.set("search", "q", "new")
    finish_tasks()
    assert len(list(store.read(prefix="$cache/"))) == 2
    later = time.monotonic() + 61
    monkeypatch.setattr("eventstore._os.scheduler.monotonic", lambda: later)
    cache.set("git", "q", "more")
    finish_tasks()
    assert [event.data for event in store.read(prefix="$cache/")] == ["new", "more"]


def test_invalidation(store, path, cache):
    for kind in TTLS:
        cache.set(kind, "a", 1)
        cache.set(kind, "b", 2)
    assert [cache.invalidate("git", "a"), cache.invalidate("git", "a")] == [1, 0]
    assert cache.invalidate("search") == 2
    assert [cache.get(kind, q) for kind in TTLS for q in "ab"] == [None, None, 1, 2, None, 2]
    with eventstore.open(path, readonly=True) as reader:
        assert reader.prune(CACHE_EXPIRY.expired, dry_run=True).events == 6
    assert store.prune(CACHE_EXPIRY.expired).events == 6


def test_a_computation_does_not_undo_an_invalidation_or_a_newer_value(cache):
    assert cache.get_or_compute("git", "a", lambda: cache.invalidate("git") or "stale") == "stale"
    assert cache.get("git", "a") is None
    cache.get_or_compute("git", "b", lambda: cache.set("git", "b", "newer"))
    assert cache.get("git", "b") == "newer"


def test_a_miss_returns_what_a_hit_will(cache):
    @dataclass
    class Hit:
        line: int

    assert cache.get_or_compute("git", "q", lambda: Hit(1)) == cache.get("git", "q") == {"line": 1}


def test_a_failed_computation_frees_the_entry_at_once(cache):
    async def asynchronous():
        return 1

    for compute, error in [
        (lambda: 1 / 0, ZeroDivisionError),
        (object, InvalidValueError),
        (asynchronous, InvalidInputError),
        (lambda: cache.get_or_compute("git", "q", never), InvalidInputError),
    ]:
        with pytest.raises(error):
            cache.get_or_compute("git", "q", compute, timeout=0)
    assert cache.get_or_compute("git", "q", lambda: 7, timeout=0) == 7


def test_threads_compute_once_even_for_longer_than_the_lease(store):
    cache, calls = Cache(store, TTLS, lease=1), []

    def slow():
        calls.append(threading.get_ident())
        time.sleep(1.5)
        return "answer"

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: cache.get_or_compute("git", "q", slow), range(8)))
    assert (answers, len(calls), cache.hits, cache.misses) == (["answer"] * 8, 1, 7, 1)


CALLER = """
import os, sys, time, eventstore
from eventstore_projections import Cache
cache = Cache(eventstore.open(sys.argv[1]), {"git": 60}, lease=float(sys.argv[3]))
def compute():
    print("computing", flush=True)
    time.sleep(float(sys.argv[2]))
    return os.getpid()
print(cache.get_or_compute("git", "q", compute))
"""


def caller(path, seconds, lease):
    command = [sys.executable, "-c", CALLER, path, str(seconds), str(lease)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_processes_compute_once(store, path):
    callers = [caller(path, 0.5, 30) for _ in range(4)]
    lines = [line for process in callers for line in process.communicate()[0].split()]
    assert lines.count("computing") == 1
    assert (len(lines), len(set(lines))) == (5, 2)


def test_a_caller_that_dies_holds_up_others_for_its_lease_only(path, cache):
    with caller(path, 60, 1.5) as doomed:
        try:
            assert doomed.stdout.readline() == "computing\n"
            with pytest.raises(TimeoutError):
                cache.get_or_compute("git", "q", never, timeout=0)
        finally:
            doomed.kill()
    assert cache.get_or_compute("git", "q", lambda: "mine", timeout=20) == "mine"


def test_an_async_compute_runs_once_on_the_callers_loop(cache):
    loops = []

    async def compute():
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(0.05)
        return "answer"

    async def main():
        calls = [cache.aio.get_or_compute("git", "q", compute) for _ in range(10)]
        assert await asyncio.gather(*calls) == ["answer"] * 10
        assert loops == [asyncio.get_running_loop()]
        assert await cache.aio.get_or_compute("git", "a", lambda: compute()) == "answer"
        assert await cache.aio.get_or_compute("git", "b", lambda: "plain") == "plain"
        assert await cache.aio.get("git", "b") == "plain"

    asyncio.run(main())


def test_cancelling_ends_a_wait_and_a_computation(cache):
    async def main():
        started = asyncio.Event()

        async def endless():
            started.set()
            await asyncio.sleep(60)

        computing = asyncio.create_task(cache.aio.get_or_compute("git", "q", endless))
        await started.wait()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(cache.aio.get_or_compute("git", "q", never), 0.05)
        computing.cancel()
        await asyncio.wait([computing])
        assert await cache.aio.get_or_compute("git", "q", lambda: 1, timeout=0) == 1

    asyncio.run(main())


def test_expired_entries_give_their_space_back(store, cache, clock):
    for seed in range(20):
        cache.set("search", seed, random.Random(seed).randbytes(100_000))
    assert store.size_bytes > 2_000_000
    clock.advance(301)
    store.prune(CACHE_EXPIRY.expired)
    store.compact()
    assert store.size_bytes < 200_000
