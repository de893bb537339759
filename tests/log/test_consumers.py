"""One named consumer with several followers."""

import asyncio
import subprocess
import sys
import warnings
from itertools import islice

import pytest

import eventstore
from eventstore import InvalidInputError, NewEvent
from eventstore._format import rows
from eventstore.backends import ROWS

MAILER = """
import eventstore, sys
store = eventstore.open(sys.argv[1])
for event in store.subscribe("mail", consumer="mailer", exclusive=True):
    print(event.data, flush=True)
"""


def follow(store, **options):
    return store.subscribe("mail", consumer="mailer", **options)


def add_mail(store, numbers):
    store.append_many(NewEvent("mail", "Queued", n) for n in numbers)


def test_a_standby_gets_nothing_until_the_follower_dies(location):
    command = [sys.executable, "-c", MAILER, location]
    with (
        eventstore.open(location) as store,
        subprocess.Popen(command, stdout=subprocess.PIPE) as mailer,
    ):
        try:
            add_mail(store, range(5))
            assert [int(line) for line in islice(mailer.stdout, 5)] == [0, 1, 2, 3, 4]
            while store.consumers()["mailer"] < store.head:
                assert list(follow(store, exclusive=True, timeout=0.05)) == []
        finally:
            mailer.kill()
        mailer.wait()
        add_mail(store, [5, 6])
        assert [e.data for e in islice(follow(store, exclusive=True, timeout=60), 2)] == [5, 6]


def test_tasks_that_follow_exclusively_send_each_mail_once(store):
    async def mailer(quota):
        sent = []
        async for event in store.aio.subscribe(consumer="mailer", exclusive=True, timeout=60):
            if len(sent) == quota:
                break  # without having handled this one
            sent.append(event.data)
        return sent

    async def main():
        return await asyncio.gather(*(mailer(10) for _ in range(3)))

    add_mail(store, range(31))
    assert sorted(n for sent in asyncio.run(main()) for n in sent) == list(range(30))


def test_a_second_live_follower_is_warned(store, path):
    add_mail(store, range(3))
    first = follow(store, timeout=60)
    next(first)
    with eventstore.open(path) as other, pytest.warns(RuntimeWarning, match="exclusive=True"):
        assert next(follow(other, timeout=0)).data == 0
    first.close()
    with warnings.catch_warnings(action="error"):
        assert [event.data for event in follow(store, timeout=0)] == [0, 1, 2]


def test_exclusive_needs_a_consumer(store):
    with pytest.raises(InvalidInputError, match="consumer"):
        store.subscribe(exclusive=True)


def test_a_rebuild_that_drops_a_damaged_position_says_so(store):
    store.append("s", "T")
    assert len(list(store.subscribe(consumer="mailer", timeout=0))) == 1
    key = rows.CONSUMER + rows.name_id("mailer")
    store._log.write(lambda txn: txn.put(ROWS, [(key, b"damaged")]))
    with pytest.warns(RuntimeWarning, match="consumer starts again"):
        store.rebuild()
    assert store.consumers() == {}
