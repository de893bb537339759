import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import eventstore
from eventstore_projections import Episodes, Keys, Sessions, StateManager, WorkQueue, attributed

QUIETLY = {"quiet": True, "directory": None}


@pytest.fixture
def other():
    with eventstore.open() as store:
        yield store


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize("block", ["async with", "with"])
def test_another_task_is_not_in_the_session(keys, sessions, block):
    async def main():
        opened, written = asyncio.Event(), asyncio.Event()

        async def inside():
            opened.set()
            await written.wait()
            await asyncio.create_task(keys.aio.save("own", 1))

        async def holder():
            if block == "with":
                with sessions.run("t", id="a", **QUIETLY):
                    await inside()
            else:
                async with sessions.aio.run("t", id="a", **QUIETLY):
                    await inside()

        async def bystander():
            await opened.wait()
            keys.save("plain", 1)
            await keys.aio.save("aio", 1)
            await asyncio.to_thread(keys.save, "thread", 1)
            written.set()

        await asyncio.gather(holder(), bystander())

    asyncio.run(main())
    found = {change.key: change.session for change in keys.current()}
    assert found == {"own": "a", "plain": None, "aio": None, "thread": None}


def test_another_store_is_not_in_the_session(store, sessions, other):
    with sessions.run("t", id="a", **QUIETLY):
        Keys(other).save("k", 1)
        in_thread(lambda: Keys(other).save("thread", 1))
        asyncio.run(Keys(other).aio.save("aio", 1))
        Episodes(other).record({})
        WorkQueue(other, "q").submit("key", {})
        other.append("s", "T", meta=attributed(other))
        with StateManager({"persistence": {"async_writes": True}}, store=other) as state:
            state.save_state("buffered", 1)
            state.checkpoint()
        assert not [event for event in other.read() if "session" in repr((event.meta, event.data))]
        assert Keys(other).save("k", 2, meta={"session": "a"}).meta == {"session": "a"}
        with eventstore.open(store.location) as again:
            assert Keys(again).save("k", 1).meta == attributed(store) == {"session": "a"}


def test_sessions_on_two_stores_each_get_their_own(keys, sessions, other):
    with sessions.run("t", id="outer", **QUIETLY), Sessions(other).run("t", id="inner", **QUIETLY):
        assert keys.save("k", 1).meta == {"session": "outer"}
        assert Keys(other).save("k", 1).meta == {"session": "inner"}


def test_the_programs_session_has_its_threads_and_pools_but_no_earlier_thread(keys, sessions):
    opened = threading.Event()
    earlier = threading.Thread(target=lambda: opened.wait() and keys.save("earlier", 1))
    earlier.start()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with sessions.run("t", id="a", **QUIETLY):
            opened.set()
            earlier.join()
            in_thread(lambda: keys.save("started", 1))
            pool.submit(keys.save, "pooled", 1).result()
            asyncio.run(keys.aio.save("task", 1))
    found = {change.key: change.session for change in keys.current()}
    assert found == {"earlier": None, "started": "a", "pooled": "a", "task": "a"}


def test_a_session_of_one_thread_is_not_anothers(keys, sessions):
    opened, written = threading.Event(), threading.Event()

    def request():
        with sessions.run("t", **QUIETLY):
            opened.set()
            written.wait()

    (holder := threading.Thread(target=request)).start()
    opened.wait()
    keys.save("main", 1)
    in_thread(lambda: keys.save("sibling", 1))
    written.set()
    holder.join()
    assert [change.session for change in keys.current()] == [None, None]


def test_a_task_that_outlives_its_session_leaves_it(keys, sessions):
    async def main():
        ended = asyncio.Event()

        async def worker():
            await ended.wait()
            return keys.save("k", 1)

        async with sessions.aio.run("t", **QUIETLY):
            task = asyncio.create_task(worker())
        ended.set()
        return await task

    assert asyncio.run(main()).meta == {}


def test_a_buffered_write_keeps_the_session_that_made_it(store, keys, sessions):
    with StateManager({"persistence": {"async_writes": True}}, store=store) as state:
        with sessions.run("t", id="a", **QUIETLY):
            state.save_state("k", 1)
        with sessions.run("t", id="b", **QUIETLY):
            state.flush()
    assert keys.get("k").session == "a"


def test_the_variable_is_for_the_store_that_comes_with_it(store, keys, other, monkeypatch):
    monkeypatch.setenv("EVENTSTORE_URL", store.location)
    monkeypatch.setenv("EVENTSTORE_SESSION", "a")
    assert keys.save("k", 1).meta == {"session": "a"}
    assert Keys(other).save("k", 1).meta == {}
    monkeypatch.setenv("EVENTSTORE_SESSION", Sessions(other).start("t", id="b").id)
    assert Keys(other).save("k", 1).meta == {"session": "b"}
