"""What the log asks of a backend, on each of them."""

import contextlib
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore.backends import LOG, PIECES, ROWS, open_backend

EVERYTHING = (b"\x00", b"\xff" * 511)


@pytest.fixture
def backend(location):
    with contextlib.closing(open_backend(location, readonly=False)) as opened:
        yield opened


@pytest.fixture
def stranger(location):
    """On a server, another backend on the same log, as another process would have."""
    other = location + "&pool_size=3" if "://" in location else location
    with contextlib.closing(open_backend(other, readonly=False)) as opened:
        yield opened


def dump(txn, table):
    return txn.scan(table, *EVERYTHING, 100_000, False)


def number(txn):
    return int(txn.get_many(ROWS, [b"n"])[0] or 0)


def increment(txn):
    txn.put(ROWS, [(b"n", b"%d" % (number(txn) + 1))])


keys = st.lists(st.sampled_from(b"\x00$'\\\x7f\x80\xff"), min_size=1, max_size=3).map(bytes)
tables = st.sampled_from([LOG, PIECES, ROWS])
requests = st.one_of(
    st.tuples(st.just("put"), tables, st.lists(st.tuples(keys, st.binary(max_size=4)), min_size=2)),
    st.tuples(st.just("delete"), tables, st.lists(keys)),
    st.tuples(st.just("clear"), tables, keys, keys),
    st.tuples(st.just("get_many"), tables, st.lists(keys)),
    st.tuples(st.just("scan"), tables, keys, keys, st.integers(0, 5), st.booleans()),
    st.tuples(st.just("keys"), tables, keys, keys),
    st.tuples(st.just("last_of"), tables, st.lists(st.tuples(keys, keys), max_size=4)),
)


class Model:
    def __init__(self):
        self.tables = {LOG: {}, PIECES: {}, ROWS: {}}

    def put(self, table, items):
        self.tables[table].update(items)

    def delete(self, table, keys):
        for key in keys:
            self.tables[table].pop(key, None)

    def clear(self, table, low, high):
        self.delete(table, [key for key in self.tables[table] if low <= key < high])

    def get_many(self, table, keys):
        return [self.tables[table].get(key) for key in keys]

    def scan(self, table, low, high, limit, reverse):
        found = [item for item in self.tables[table].items() if low <= item[0] < high]
        return sorted(found, reverse=reverse)[:limit]

    def keys(self, table, low, high):
        return [key for key, _ in self.scan(table, low, high, None, False)]

    def last_of(self, table, ranges):
        return [next(iter(self.scan(table, *bounds, 1, True)), None) for bounds in ranges]


def test_tables_behave_as_sorted_dicts(backend, stranger):
    model = Model()

    @settings(max_examples=100)
    @given(st.lists(requests, min_size=4, max_size=12), st.sampled_from([*"wwwws", "rollback"]))
    def check(script, how):
        def play(txn):
            return [getattr(txn, name)(*arguments) for name, *arguments in script]

        if how == "rollback":
            with pytest.raises(ZeroDivisionError):
                backend.write(lambda txn: (play(txn), 1 / 0))
        else:
            assert (stranger if how == "s" else backend).write(play) == play(model)
        for table in model.tables:
            assert backend.read(lambda txn: dump(txn, table)) == dump(model, table)  # noqa: B023

    check()


def test_requests_and_keys_of_the_largest_sizes(backend):
    items = [(n.to_bytes(2).ljust(511, b"\xfe"), b"%d" % n) for n in range(2500)]
    backend.write(lambda txn: txn.put(ROWS, items))
    ranges = [(key[:2], key[:2] + b"\xff") for key, _ in items]
    assert backend.read(lambda txn: txn.last_of(ROWS, ranges)) == items
    assert backend.read(lambda txn: txn.get_many(ROWS, [*dict(items)])) == [*dict(items).values()]
    assert backend.read(lambda txn: dump(txn, ROWS)) == items


def test_a_value_larger_than_a_document(backend):
    large = random.Random(0).randbytes(17 * 2**20)
    backend.write(lambda txn: txn.put(ROWS, [(b"k", large), (b"k\x00", b"next")]))
    assert backend.size_bytes() > len(large)
    ranges = [(b"k", b"k\x00"), (b"k", b"l")]
    assert backend.read(lambda txn: txn.last_of(ROWS, ranges)) == [
        (b"k", large),
        (b"k\x00", b"next"),
    ]
    shorter = large[: -5 * 2**20 : -1]
    backend.write(lambda txn: txn.put(ROWS, [(b"k", shorter)]))
    assert backend.read(lambda txn: txn.get_many(ROWS, [b"k"])) == [shorter]


def test_appending_goes_at_the_end_only(backend):
    def append_and_look(txn):
        txn.append([(b"1", b"a"), (b"2", b"b")])
        first = txn.last_of(LOG, [EVERYTHING]) + txn.last_of(LOG, [(b"1", b"2")])
        txn.put(LOG, [(b"2", b"hole")])
        return first + txn.last_of(LOG, [EVERYTHING])

    assert backend.write(append_and_look) == [(b"2", b"b"), (b"1", b"a"), (b"2", b"hole")]
    with pytest.raises(eventstore.CorruptionError):
        backend.write(lambda txn: txn.append([(b"2", b"again")]))


def test_a_failed_write_changes_nothing(backend):
    def fail(txn):
        txn.append([(b"1", b"a")])
        txn.clear(ROWS, *EVERYTHING)
        assert dump(txn, LOG)
        raise KeyError

    backend.write(increment)
    with pytest.raises(KeyError):
        backend.write(fail)
    assert backend.read(lambda txn: (dump(txn, LOG), number(txn))) == ([], 1)


def test_a_writer_sees_what_another_did_between_its_commits(backend, stranger):
    for writer in (backend, backend, stranger, backend, stranger):
        writer.write(increment)
    assert backend.write(number) == 5


def test_a_view_does_not_change_and_blocks_no_writer(backend):
    def look_twice(txn):
        before = number(txn)
        pool.submit(backend.write, increment).result(30)
        return before, number(txn), dump(txn, ROWS)

    backend.write(increment)
    with ThreadPoolExecutor(1) as pool:
        assert backend.read(look_twice) == (1, 1, [(b"n", b"1")])
    assert backend.read(number) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_children_write_one_at_a_time(backend):
    def count():
        for _ in range(20):
            backend.write(increment)

    backend.write(increment)
    backend.wait(0, 0.01)
    children = []
    with ThreadPoolExecutor(2) as pool:
        threads = [pool.submit(count) for _ in range(2)]
        for _ in range(3):
            if not (child := os.fork()):
                try:
                    count()
                    backend.close()
                finally:
                    os._exit(0)
            children.append(child)
        for thread in threads:
            thread.result()
    for child in children:
        os.waitpid(child, 0)
    assert backend.read(number) == 101


def test_stores_on_one_location_share_a_transaction_and_close_apart(location):
    with eventstore.open(location) as one:
        with eventstore.open(location) as other:
            one.atomically(lambda: (one.append("s", "T"), other.append("s", "T")))
        assert one.append("s", "T").version == 3


def test_logs_are_independent(new_location):
    with eventstore.open(new_location()) as one, eventstore.open(new_location()) as other:
        one.append("s", "T", "one")
        assert one.atomically(lambda: other.append("s", "T", "other")).offset == 1
        one.erase("s")
        assert [event.data for event in other.read()] == ["other"]


def test_opening_to_read_creates_nothing(location):
    for _ in range(2):
        with pytest.raises(eventstore.StoreNotFoundError):
            eventstore.open(location, readonly=True)


def test_the_clock_is_in_utc(backend):
    for now in (backend.now(), backend.write(lambda _: backend.now())):
        assert now.tzinfo is UTC
        assert abs(now - datetime.now(UTC)) < timedelta(seconds=30)


def test_a_subscriber_gets_odd_names_and_values_as_they_were(location):
    odd = "a\x00'\\\ud800$."
    value = {odd: [odd * 1000, random.Random(0).randbytes(100_000)]}
    with eventstore.open(location) as store:
        threading.Timer(0.05, store.append, [odd, odd, value], {"id": odd}).start()
        event = next(store.subscribe(timeout=30))
        assert (event.stream, event.type, event.id, event.data) == (odd, odd, odd, value)
        assert store.streams(odd[:2]) == [odd]
        assert store.verify().ok


def test_closing_ends_a_subscription(location):
    store, started = eventstore.open(location), time.monotonic()
    threading.Timer(0.05, store.close).start()
    assert list(store.subscribe(timeout=60)) == []
    assert time.monotonic() - started < 30
