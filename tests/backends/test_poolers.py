"""PostgreSQL behind PgBouncer, whose few connections other programs use too."""

import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import eventstore
from support.servers import PgBouncer, running


@pytest.fixture
def pooler(postgresql):
    with running(PgBouncer(postgresql, pool_size=1)) as bouncer:
        yield bouncer


def test_nothing_of_ours_stays_on_a_pooled_connection(pooler):
    settings = "SELECT array_agg(setting ORDER BY name) FROM pg_settings WHERE name !~ '^app'"
    before, heard, location = pooler.ask(settings), [], pooler.location()
    with (
        eventstore.open(location) as store,
        eventstore.open(location + "&pool_size=2") as elsewhere,
        pooler.connect() as stranger,
    ):
        stranger.add_notify_handler(heard.append)
        for n in range(2):
            threading.Timer(0.5, elsewhere.append, ["s", "T", n]).start()
            assert next(store.subscribe(after=n, timeout=60)).data == n
        stranger.execute("NOTIFY eventstore")
        assert stranger.execute("SELECT pg_listening_channels()").fetchall() == heard == []
    assert pooler.ask(settings) == before


def test_notifications_that_another_program_asked_for_do_not_pile_up_here(pooler):
    from psycopg import Notify

    pooler.ask("LISTEN eventstore")
    with eventstore.open(pooler.location()) as store:
        for _ in range(20):
            store.append("s", "T")
        assert sum(type(each) is Notify for each in gc.get_objects()) < 10
    assert pooler.ask("SELECT pg_listening_channels()") == "eventstore"


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_writers_and_a_subscriber_through_a_restart_of_the_pooler(postgresql, mode):
    def write(store):
        for _ in range(10):
            store.atomically(lambda: store.append("s", "T", store.head))

    with (
        running(PgBouncer(postgresql, mode, 2 if mode == "transaction" else 20)) as pooler,
        contextlib.ExitStack() as stack,
        ThreadPoolExecutor(4) as pool,
    ):
        location = pooler.location()
        reader, *writers = (
            stack.enter_context(eventstore.open(f"{location}&pool_size={n}")) for n in range(1, 6)
        )
        results, events = [pool.submit(write, each) for each in writers], reader.subscribe()
        seen = [next(events).data for _ in range(5)]
        pooler.kill()
        pooler.start()
        seen += [next(events).data for _ in range(35)]
        assert [result.result() for result in results] == [None] * 4
        assert seen == list(range(40)) and reader.verify().events == 40


def test_statement_mode_is_named(postgresql):
    with (
        running(PgBouncer(postgresql, "statement")) as pooler,
        pytest.raises(eventstore.StorageError, match="in transaction or session mode"),
    ):
        eventstore.open(pooler.location() + "&retry_timeout=0.1")
