"""A server that keeps its connections and says nothing, and one that is only busy."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import eventstore
from eventstore import StorageError
from eventstore.backends import ROWS, open_backend
from support.proxy import Proxy
from support.servers import PgBouncer, Postgres, running

pytestmark = [pytest.mark.slow, pytest.mark.timeout(90)]


@pytest.fixture
def impatient(monkeypatch):
    """Lets ``stall_timeout`` make the wait for an answer as short as it is itself."""
    monkeypatch.setattr("eventstore.backends.server.address._LEAST_ANSWER_SECONDS", 0)


def data_of(store):
    return [event.data for event in store.read("s")]


def test_a_connection_that_goes_silent_is_replaced(postgresql, impatient):
    with (
        Proxy(postgresql) as proxy,
        eventstore.open(proxy.route(postgresql.location()) + "&stall_timeout=0.7") as store,
    ):
        proxy.silence_all()
        store.append("s", "T", 1)
        proxy.lose("silence")
        store.append("s", "T", 2)
        proxy.silence_all()
        assert (data_of(store), proxy.cuts) == ([1, 2], 1)
        with pytest.raises(ZeroDivisionError):  # and the rollback is not answered
            store.atomically(lambda: (proxy.silence_all(), 1 / 0))
        assert store.append("s", "T").offset == 3


@pytest.mark.parametrize(
    "what", ["server", *(pytest.param(x, marks=pytest.mark.slow) for x in ("pooled", "mongodb"))]
)
def test_a_hung_server_is_given_up_on(request, what):
    with contextlib.ExitStack() as stack:
        front = server = request.getfixturevalue("mongodb" if what == "mongodb" else "postgresql")
        quick = "&connect_timeout=2"
        if what == "pooled":
            front = stack.enter_context(running(PgBouncer(server)))
        elif what == "mongodb":
            quick = "&heartbeatFrequencyMS=500&connectTimeoutMS=2000&serverSelectionTimeoutMS=2000"
        location = f"{front.location()}&stall_timeout=1&retry_timeout=0.1{quick}"
        store = stack.enter_context(eventstore.open(location))
        store.append("s", "T", 1)
        with ThreadPoolExecutor(2) as pool, server.frozen():
            for call in [pool.submit(data_of, store), pool.submit(store.append, "s", "T")]:
                with pytest.raises(StorageError, match=r"Gave up.*Check th"):
                    call.result(45)
        store.append("s", "T", 2)
        assert data_of(store) == [1, 2]


@pytest.mark.slow
def test_a_queue_of_writers_is_not_taken_for_a_hung_server(postgresql, impatient):
    """Each wait is shorter than the limit on silence, and together they are longer."""
    location = postgresql.location() + "&stall_timeout=2&retry_timeout=0.001"

    def write(n):
        with eventstore.open(f"{location}&pool_size={n}") as store:
            store.atomically(lambda: (store.append("s", "T"), time.sleep(0.7)))

    with eventstore.open(location) as store, ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(1, 9)))
        assert store.head == 8


def test_a_locked_table_is_waited_for_and_then_named(postgresql, impatient, monkeypatch):
    location = postgresql.location() + "&stall_timeout=1"
    with eventstore.open(location) as store, postgresql.connect() as admin:
        admin.execute("BEGIN; LOCK eventstore_items")
        threading.Timer(1.2, admin.execute, ["COMMIT"]).start()
        assert store.head == 0
        monkeypatch.setattr("eventstore.backends.server.address.Endpoint.lock_wait_seconds", 0.6)
        admin.execute("BEGIN; LOCK eventstore_items")
        for call in (lambda: store.head, lambda: store.append("s", "T")):
            with pytest.raises(StorageError, match=r"Another transaction kept.*0\.6 seconds"):
                call()
        admin.execute("COMMIT")


@pytest.mark.slow
def test_a_commit_that_waits_for_a_missing_standby_is_given_up_on(impatient, monkeypatch):
    monkeypatch.setattr("eventstore.backends.server.address.Endpoint.lock_wait_seconds", 1)
    with (
        running(Postgres()) as server,
        eventstore.open(server.location() + "&stall_timeout=1") as store,
    ):
        server.ask("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        server.kill()
        server.start()
        with pytest.raises(StorageError, match=r"waits for a standby.*unknown whether"):
            store.append("s", "T", 1, id="first")
        server.ask("ALTER SYSTEM RESET synchronous_standby_names")
        server.ask("SELECT pg_reload_conf()")
        monkeypatch.undo()
        store.append("s", "T", 1, id="first")
        assert data_of(store) == [1]


def test_long_ranges_are_weighed_and_cleared_in_pages(postgresql, monkeypatch):
    items = [(n.to_bytes(2), b"value") for n in range(100)]
    with contextlib.closing(open_backend(postgresql.location(), readonly=False)) as backend:
        backend.write(lambda txn: txn.put(ROWS, items))
        size = backend.size_bytes()
        monkeypatch.setattr("eventstore.backends.server.postgres._PAGE_KEYS", 7)
        assert backend.size_bytes() == size > 1600
        backend.write(lambda txn: txn.clear(ROWS, items[1][0], items[-1][0]))
        left = backend.read(lambda txn: txn.scan(ROWS, b"\x00", b"\xff", 100, False))
        assert left == [items[0], items[-1]]
