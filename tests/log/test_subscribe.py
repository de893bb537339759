import asyncio
import subprocess
import sys
import threading
from itertools import islice

import pytest

import eventstore
from eventstore import NewEvent


def test_a_subscriber_catches_up_and_follows_another_process(store):
    store.append("s", "T", 0)
    events = store.subscribe("s", timeout=60)
    assert next(events).data == 0
    code = """if 1:
        import eventstore, sys
        store = eventstore.open(sys.argv[1])
        for n in range(1, 50):
            store.append("s", "T", n)
            store.append("other", "T")
    """
    with subprocess.Popen([sys.executable, "-c", code, store.location]):
        assert [event.data for event in islice(events, 49)] == list(range(1, 50))


def test_a_consumer_gets_again_what_it_did_not_finish(store, path):
    store.append_many(NewEvent("s", "T", n) for n in range(5))
    with pytest.raises(RuntimeError):
        for event in store.subscribe(consumer="mailer", timeout=0):
            if event.data == 2:
                raise RuntimeError
    with eventstore.open(path) as other:
        assert [event.data for event in other.subscribe(consumer="mailer", timeout=0)] == [2, 3, 4]
        assert list(other.subscribe(consumer="mailer", timeout=0.01)) == []
    assert (store.consumers(), store.head) == ({"mailer": 5}, 5)


def test_closing_the_store_ends_a_subscription(store):
    threading.Timer(0.05, store.close).start()
    assert list(store.subscribe()) == []


def test_asyncio_has_the_same_methods(store):
    async def main():
        async def collect():
            found = []
            async for event in store.aio.subscribe("s"):
                found.append(event)
                if len(found) == 100:
                    break
            return found

        following = asyncio.create_task(collect())
        await asyncio.gather(*(store.aio.append("s", "T", n) for n in range(100)))
        assert await following == await asyncio.create_task(store.aio.read("s"))
        assert await store.aio.head == 100
        with pytest.raises(eventstore.VersionConflictError):
            await store.aio.append("s", "T", expected_version=0)

    asyncio.run(main())


def test_a_cancelled_wait_lets_the_program_exit(store):
    code = """if 1:
        import asyncio, eventstore, sys
        async def main():
            try:
                await asyncio.wait_for(eventstore.open(sys.argv[1]).aio.subscribe(), 0.05)
            except TimeoutError:
                print("cancelled")
        asyncio.run(main())
    """
    command = [sys.executable, "-c", code, store.location]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("cancelled\n", "")


def test_any_exception_reaches_the_task_that_awaits(store):
    async def main():
        await asyncio.wait_for(store.aio.atomically(lambda: next(iter(()))), 10)

    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(main())


def test_async_with_on_a_method_without_that_form_says_so(store):
    async def main():
        async with store.aio.fingerprint():
            pass

    with pytest.raises(eventstore.InvalidInputError, match="no context manager"):
        asyncio.run(main())
