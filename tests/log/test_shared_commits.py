"""What happens to one task in a shared commit, or to its loop, leaves the others alone."""

import asyncio
import contextlib
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import eventstore
from eventstore import (
    DuplicateIdError,
    Index,
    NewEvent,
    ProjectionError,
    StoreClosedError,
    VersionConflictError,
)
from eventstore._log import group_commit
from eventstore_projections import WorkQueue

pytestmark = pytest.mark.parametrize("backend_name", ["lmdb", "postgresql"])


def run(main):
    return asyncio.run(asyncio.wait_for(main, 60))


@pytest.fixture
def store(location):
    with eventstore.open(location) as opened:
        yield opened
    with eventstore.open(location, readonly=True) as reopened:
        assert reopened.verify().ok


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


@contextlib.asynccontextmanager
async def in_one_commit(store, calls):
    """Tasks for the calls, which wait behind another append until the block ends."""
    is_committing, may_go_on = threading.Event(), threading.Event()

    class Slow(Index):
        name, streams = "slow", ("slow",)

        def rows(self, event):
            is_committing.set()
            may_go_on.wait(60)
            return []

    store.register(Slow())
    first, group = asyncio.create_task(store.aio.append("slow", "T")), store._writer._group
    try:
        await until(is_committing.is_set)
        before, tasks = len(group._waiting), [*map(asyncio.create_task, calls)]
        await until(lambda: len(group._waiting) == before + len(tasks))
        yield tasks
    finally:
        may_go_on.set()
    await first


def outcomes(tasks):
    return asyncio.gather(*tasks, return_exceptions=True)


def test_a_cancelled_task_leaves_its_commit_to_go_on(store):
    async def main():
        appends = [store.aio.append(f"s/{n}", "T", n, id=str(n)) for n in range(20)]
        async with in_one_commit(store, appends) as tasks:
            for task in tasks[::2]:
                task.cancel()
            await outcomes(tasks[::2])
        assert [event.data for event in await outcomes(tasks[1::2])] == [*range(1, 20, 2)]
        await store.aio.append("s/0", "T", 0, id="0")

    run(main())
    assert sorted(event.data for event in store.read(prefix="s/")) == [*range(20)]


def test_a_timeout_is_kept_while_every_worker_thread_is_stuck(store):
    may_go_on = threading.Event()

    async def main():
        stuck = outcomes(store.aio.atomically(partial(may_go_on.wait, 10)) for _ in range(16))
        try:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(store.aio.append("s", "T"), 0.05)
        finally:
            may_go_on.set()
        assert await stuck == [True] * 16

    run(main())
    assert store.head == 0


def test_only_the_refused_appends_of_a_commit_fail(store):
    class Picky(Index):
        name, streams = "picky", ("picky",)

        def rows(self, event):
            return [((1 // event.data,), None)]

    store.register(Picky())
    store.append("ids", "T", 1, id="taken")
    half_wrong = [NewEvent("half", "T", "x" * 5000), NewEvent("half", "T", expected_version=7)]

    async def main():
        calls = [
            store.aio.append_many(half_wrong),
            store.aio.append("picky", "T", 0),
            store.aio.append("ids", "T", 2, id="taken"),
            store.aio.append("picky", "T", 1),
            *(store.aio.append("race", "T", n, expected_version=0) for n in range(10)),
        ]
        async with in_one_commit(store, calls) as tasks:
            pass
        return await outcomes(tasks)

    before = store.metrics().commits
    found = run(main())
    assert [*map(type, found[:3])] == [VersionConflictError, ProjectionError, DuplicateIdError]
    assert sum(isinstance(it, VersionConflictError) for it in found[4:]) == 9
    accepted = [it for it in found if isinstance(it, eventstore.Event)]
    assert [*store.read(after=2)] == sorted(accepted, key=lambda event: event.offset)
    assert len(accepted) == 2 and store.metrics().commits == before + 2


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
def test_an_index_that_raises_what_is_no_exception_stops_no_later_task(store, error):
    class Quitting(Index):
        name, streams = "quitting", ("quit",)

        def rows(self, event):
            raise error

    async def main():
        with pytest.raises(ProjectionError, match=error.__name__):
            await store.aio.append("quit", "T")
        return await store.aio.append("s", "T")

    store.register(Quitting())
    assert run(main()).offset == 1


def test_large_appends_do_not_add_up_to_a_commit_that_a_server_refuses(store, monkeypatch):
    monkeypatch.setattr(group_commit, "_MAX_GROUP_BYTES", 25_000)
    rng = random.Random(0)

    async def main(count, size):
        appends = [store.aio.append("s", "T", rng.randbytes(size)) for _ in range(count)]
        async with in_one_commit(store, appends) as tasks:
            pass
        return len({event.time for event in await asyncio.gather(*tasks)})

    assert run(main(6, 10_000)) == 3
    assert run(main(2, 30_000)) == 2


def test_closing_the_store_ends_every_wait(store, location):
    ticket = WorkQueue(store, "q").submit("job")

    async def main():
        waits = [store.aio.wait(10**6), ticket.aio.result(), WorkQueue(store, "empty").aio.claim()]
        tasks = [*map(asyncio.create_task, [store.aio.subscribe("none"), *waits])]
        await until(lambda: len({*store._watcher._everyone()}) == len(tasks))
        tasks += [asyncio.create_task(store.aio.append("s", "T", n)) for n in range(50)]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await store.aio.close()
        return await outcomes(tasks)

    events, *ended = run(main())
    assert events == [] and [*map(type, ended[:3])] == [StoreClosedError] * 3
    assert {*map(type, ended[3:])} <= {eventstore.Event, StoreClosedError}
    with eventstore.open(location) as reopened:
        assert {event.data for event in reopened.read("s")} == {
            it.data for it in ended if isinstance(it, eventstore.Event)
        }


def test_several_loops_and_threads_count_without_a_lost_update(store):
    async def count(times):
        while times:
            last = await store.aio.last("n")
            version = last.version if last else 0
            with contextlib.suppress(VersionConflictError):
                await store.aio.append("n", "T", version + 1, expected_version=version)
                times -= 1

    async def main():
        following = store.aio.subscribe("n")
        await asyncio.gather(count(3), count(3))
        return [(await anext(events)).data for events in [aiter(following)] for _ in range(18)]

    with ThreadPoolExecutor(3) as pool:
        seen = [*pool.map(lambda _: run(main()), range(3))]
    assert seen == [[*range(1, 19)]] * 3


def test_a_loop_that_has_closed_keeps_no_other_waiting(store):
    async def leave_appends_behind(count):
        tasks = [asyncio.create_task(store.aio.append("left", "T")) for _ in range(5)]
        await until(lambda: len(store._writer._group._waiting) == count + len(tasks))

    async def main():
        async with in_one_commit(store, [store.aio.append("s", "T")]) as (task,):
            count = len(store._writer._group._waiting)
            await asyncio.to_thread(run, leave_appends_behind(count))
        return await task

    assert run(main()).stream == "s"
    assert store.version("left") == 5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_tasks_of_its_own(store):
    async def append_and_wait(name):
        waiting = asyncio.create_task(store.aio.wait(store.head))
        await asyncio.gather(*(store.aio.append(name, "T", [name] * 999) for _ in range(5)))
        assert await waiting

    for _ in range(3):
        run(append_and_wait("s"))
    if not (child := os.fork()):
        try:
            run(append_and_wait("s"))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert store.append("s", "T", expected_version=20).offset == 21
