"""What the log asks of a backend. Ours pass these very tests."""

# mypy: ignore-errors

import contextlib
import os
import random
import signal
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from eventstore._errors import CorruptionError, StoreNotFoundError
from eventstore._store import Store
from eventstore.backends import LOG, PIECES, ROWS, open_backend
from eventstore.backends.keys import find_key

_EVERYTHING = (b"\x00", b"\xff" * 511)
_TABLES = (LOG, PIECES, ROWS)
_PATIENCE_SECONDS = 60

_forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def _open(location):
    return contextlib.closing(open_backend(location, readonly=False, key=find_key(None)))


def _dump(txn, table):
    return txn.scan(table, *_EVERYTHING, 100_000, False)


def _number(txn):
    return int(txn.get_many(ROWS, [b"n"])[0] or 0)


def _increment(txn):
    txn.put(ROWS, [(b"n", b"%d" % (_number(txn) + 1))])


def _in_thread(work):
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


def _in_child(work):
    if not (child := os.fork()):
        try:
            work()
        finally:
            os._exit(0)
    return child


class _Model:
    def __init__(self):
        self.tables = {table: {} for table in _TABLES}

    def put(self, table, items):
        self.tables[table].update(items)

    def delete(self, table, keys):
        for key in keys:
            self.tables[table].pop(key, None)

    def clear(self, table, low, high):
        self.delete(table, self.keys(table, low, high))

    def get_many(self, table, keys):
        return [self.tables[table].get(key) for key in keys]

    def scan(self, table, low, high, limit, reverse):
        found = [item for item in self.tables[table].items() if low <= item[0] < high]
        return sorted(found, reverse=reverse)[:limit]

    def keys(self, table, low, high):
        return [key for key, _ in self.scan(table, low, high, None, False)]

    def last_of(self, table, ranges):
        return [next(iter(self.scan(table, low, high, 1, True)), None) for low, high in ranges]


def _request(rng):
    """Keys are short and of few bytes, so that they meet, and of those that break encodings."""

    def key():
        return bytes(rng.choices(b"\x00$'\\\x7f\x80\xff", k=rng.choice([1, 1, 2, 3])))

    def some(make):
        return [make() for _ in range(rng.randrange(9))]

    arguments = {
        "put": [some(lambda: (key(), rng.randbytes(rng.randrange(4))))],
        "delete": [some(key)],
        "clear": [key(), key()],
        "get_many": [some(key)],
        "scan": [key(), key(), rng.randrange(6), rng.random() < 0.5],
        "keys": [key(), key()],
        "last_of": [some(lambda: (key(), key()))],
    }
    name = rng.choice([*arguments, "put", "put"])
    return name, rng.choice(_TABLES), *arguments[name]


class StorageContract:
    """Subclass it in a test file, with a fixture ``new_location``.

    That fixture is a function, each call of which gives a URL at which there is no store yet.
    """

    @pytest.fixture
    def _backend(self, _location):
        with _open(_location) as opened:
            yield opened

    @pytest.fixture
    def _location(self, new_location):
        return new_location()

    @pytest.fixture
    def _stranger(self, _location):
        """Another user of the same store."""
        with _open(_location) as opened:
            yield opened

    def test_tables_behave_as_sorted_dicts(self, _backend, _stranger):
        model, rng = _Model(), random.Random(0)

        def play(txn):
            return [getattr(txn, name)(*arguments) for name, *arguments in script]

        for _ in range(100):
            script = [_request(rng) for _ in range(rng.randint(4, 12))]
            if (writer := rng.choice([_backend] * 4 + [_stranger, None])) is None:
                with pytest.raises(ZeroDivisionError):
                    _backend.write(lambda txn: (play(txn), 1 / 0))
            else:
                assert writer.write(play) == play(model), script
            found = _backend.read(lambda txn: [_dump(txn, table) for table in _TABLES])
            assert found == [_dump(model, table) for table in _TABLES], script

    def test_requests_and_keys_of_the_largest_sizes(self, _backend):
        items = [(n.to_bytes(2).ljust(511, b"\xfe"), b"%d" % n) for n in range(2500)]
        keys, values = map(list, zip(*items, strict=True))
        _backend.write(lambda txn: txn.put(ROWS, items))
        ranges = [(key[:2], key[:2] + b"\xff") for key in keys]
        assert _backend.read(lambda txn: txn.last_of(ROWS, ranges)) == items
        assert _backend.read(lambda txn: txn.get_many(ROWS, keys)) == values
        assert _backend.read(lambda txn: txn.keys(ROWS, *_EVERYTHING)) == keys
        assert _backend.read(lambda txn: _dump(txn, ROWS)) == items

    def test_a_value_larger_than_a_document(self, _backend):
        large = random.Random(0).randbytes(17 * 2**20)
        _backend.write(lambda txn: txn.put(ROWS, [(b"k", large), (b"k\x00", b"next")]))
        assert _backend.size_bytes() > len(large)
        found = _backend.read(lambda txn: txn.last_of(ROWS, [(b"k", b"k\x00"), (b"k", b"l")]))
        assert found == [(b"k", large), (b"k\x00", b"next")]
        shorter = large[: -5 * 2**20 : -1]
        _backend.write(lambda txn: txn.put(ROWS, [(b"k", shorter)]))
        assert _backend.read(lambda txn: txn.get_many(ROWS, [b"k"])) == [shorter]

    def test_appending_goes_at_the_end_only(self, _backend):
        def append_and_look(txn):
            txn.append([(b"1", b"a"), (b"2", b"b")])
            first = txn.last_of(LOG, [_EVERYTHING]) + txn.last_of(LOG, [(b"1", b"2")])
            txn.put(LOG, [(b"2", b"hole")])
            return first + txn.last_of(LOG, [_EVERYTHING])

        assert _backend.write(append_and_look) == [(b"2", b"b"), (b"1", b"a"), (b"2", b"hole")]
        with pytest.raises(CorruptionError):
            _backend.write(lambda txn: txn.append([(b"2", b"again")]))

    def test_a_failed_write_changes_nothing(self, _backend):
        def fail(txn):
            txn.append([(b"1", b"a")])
            txn.clear(ROWS, *_EVERYTHING)
            assert _dump(txn, LOG)
            raise KeyError

        _backend.write(_increment)
        with pytest.raises(KeyError):
            _backend.write(fail)
        assert _backend.read(lambda txn: (_dump(txn, LOG), _number(txn))) == ([], 1)

    def test_a_writer_sees_what_another_did_between_its_commits(self, _backend, _stranger):
        for writer in (_backend, _backend, _stranger, _backend, _stranger):
            writer.write(_increment)
        assert _backend.write(_number) == 5

    def test_a_view_does_not_change_and_blocks_no_writer(self, _backend):
        def look_twice(txn):
            before = _number(txn)
            (writer := _in_thread(lambda: _backend.write(_increment))).join(_PATIENCE_SECONDS)
            return before, writer.is_alive(), _number(txn), _dump(txn, ROWS)

        _backend.write(_increment)
        assert _backend.read(look_twice) == (1, False, 1, [(b"n", b"1")])
        assert _backend.read(_number) == 2

    def test_a_write_is_hidden_until_it_commits_and_blocks_no_reader(self, _backend):
        def write(txn):
            _increment(txn)
            _in_thread(lambda: seen.append(_backend.read(_number))).join(_PATIENCE_SECONDS)

        seen = []
        _backend.write(write)
        assert seen == [0]

    @_forks
    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_threads_and_forked_children_write_one_at_a_time(self, _backend):
        def increment_slowly(txn):
            number = _number(txn)
            time.sleep(0.001)
            txn.put(ROWS, [(b"n", b"%d" % (number + 1))])

        def count():
            for _ in range(20):
                _backend.write(increment_slowly)

        _backend.write(_increment)
        _backend.wait(0, 0.01)
        threads = [_in_thread(count) for _ in range(2)]
        children = [_in_child(lambda: (count(), _backend.close())) for _ in range(3)]
        for thread in threads:
            thread.join()
        for child in children:
            os.waitpid(child, 0)
        assert _backend.read(_number) == 101

    @_forks
    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_a_killed_writer_leaves_its_commits_and_no_lock(self, _backend):
        def die():
            _backend.write(_increment)
            _backend.write(lambda txn: (_increment(txn), os.kill(os.getpid(), signal.SIGKILL)))

        _backend.write(_increment)
        assert os.waitstatus_to_exitcode(os.waitpid(_in_child(die), 0)[1]) == -signal.SIGKILL
        _backend.write(_increment)
        assert _backend.read(_number) == 3

    def test_stores_on_one_location_share_a_transaction_and_close_apart(self, _location):
        with Store(_location) as one:
            with Store(_location) as other:
                one.atomically(lambda: (one.append("s", "T"), other.append("s", "T")))
            assert one.append("s", "T").version == 3

    def test_logs_are_independent(self, new_location):
        with Store(new_location()) as one, Store(new_location()) as other:
            one.append("s", "T", "one")
            assert one.atomically(lambda: other.append("s", "T", "other")).offset == 1
            one.erase("s")
            assert [event.data for event in other.read()] == ["other"]

    def test_opening_to_read_creates_nothing(self, _location):
        for _ in range(2):
            with pytest.raises(StoreNotFoundError):
                Store(_location, readonly=True)

    def test_the_clock_is_in_utc(self, _backend):
        for now in (_backend.now(), _backend.write(lambda _: _backend.now())):
            assert now.tzinfo is UTC
            assert abs(now - datetime.now(UTC)) < timedelta(seconds=30)

    def test_a_subscriber_gets_odd_names_and_values_as_they_were(self, _location):
        odd = "a\x00'\\\ud800$."
        value = {odd: [odd * 1000, random.Random(0).randbytes(100_000)]}
        with Store(_location) as store:
            threading.Timer(0.05, store.append, [odd, odd, value], {"id": odd}).start()
            event = next(store.subscribe(timeout=_PATIENCE_SECONDS))
            assert (event.stream, event.type, event.id, event.data) == (odd, odd, odd, value)
            assert store.streams(odd[:2]) == [odd]
            assert store.verify().ok

    def test_closing_ends_a_subscription(self, _location):
        store, started = Store(_location), time.monotonic()
        threading.Timer(0.05, store.close).start()
        assert list(store.subscribe(timeout=_PATIENCE_SECONDS)) == []
        assert time.monotonic() - started < _PATIENCE_SECONDS / 2

    def test_a_log_is_whole_after_erasing_compacting_and_moving(self, new_location):
        rng, origin, destination = random.Random(0), new_location(), new_location()
        with Store(origin) as store:
            for stream in ("kept", "erased", "kept"):
                store.append(stream, "T", rng.randbytes(20_000))
            store.erase("erased")
            store.compact()
            store.backup(destination)
            events, fingerprint = list(store.read()), store.fingerprint()
        for location in (origin, destination):
            with Store(location, readonly=True) as store:
                assert list(store.read()) == events
                assert store.verify(fingerprint).ok
