import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import eventstore
from eventstore import (
    DuplicateIdError,
    InvalidInputError,
    LimitError,
    NewEvent,
    VersionConflictError,
)


def test_an_appended_event_is_the_one_that_is_read(store):
    first = store.append("order-7", "ItemAdded", {"sku": "a1"}, meta={"actor": "planner"}, id="r")
    other = store.append("order-8", "ItemAdded")
    second = store.append("order-7", "Paid", 5, expected_version=1)
    assert list(store.read()) == [first, other, second]
    assert [(e.offset, e.version) for e in store.read()] == [(1, 1), (2, 1), (3, 2)]
    assert (first.data, first.meta, first.id) == ({"sku": "a1"}, {"actor": "planner"}, "r")
    assert first.time.utcoffset() == timedelta(0)
    assert len({e.hash for e in store.read()}) == len({e.id for e in store.read()}) == 3


def test_a_batch_is_all_or_nothing(store):
    store.append("a", "T")
    with pytest.raises(VersionConflictError, match="version 1, not 0"):
        store.append_many([NewEvent("b", "T"), NewEvent("a", "T", expected_version=0)])
    with pytest.raises(VersionConflictError, match="head is 1"):
        store.append_many([NewEvent("b", "T")], expected_head=0)
    assert (store.head, store.streams()) == (1, ["a"])
    batch = [NewEvent("b", "T", expected_version=n) for n in range(3)]
    assert [e.version for e in store.append_many(batch, expected_head=1)] == [1, 2, 3]
    assert store.append_many([]) == []


@pytest.mark.parametrize("data", [{"a": {1, 2}}, ["x" * 900]])
def test_the_same_id_returns_the_first_event(store, data):
    batch = [NewEvent("s", "T", data, id="r", expected_version=0)]
    first = store.append_many(batch, expected_head=0)
    assert store.append_many(batch, expected_head=0) == first
    assert store.append_many(batch + batch) == first + first
    for stream, type, other in [("x", "T", data), ("s", "U", data), ("s", "T", [data])]:
        with pytest.raises(DuplicateIdError, match="offset 1"):
            store.append(stream, type, other, id="r")
    assert store.head == 1


def test_an_id_repeated_within_a_batch_is_appended_once(store):
    one, again = store.append_many([NewEvent("s", "T", 1, id=""), NewEvent("s", "T", 1, id="")])
    assert (one, store.head) == (again, 1)


def test_time_never_decreases(store, monkeypatch):
    first = store.append("s", "T")
    monkeypatch.setattr(store._log.backend, "now", lambda: datetime(2001, 1, 1, tzinfo=UTC))
    assert store.append("s", "T").time == first.time + timedelta(microseconds=1)


def test_any_name_works_and_none_collide(store):
    long = "\U0001f600" * 4095
    names = ["", "a", "a\0", "a\0b", "a/b", "\ud800", "é", "e\u0301", long + "b", long + "a"]
    names += ["x" * 399, "x" * 400, "x" * 401, "x" * 400 + "é"]
    for name in names:
        store.append(name, name, name, id=name)
    assert store.streams() == sorted(names)
    assert store.streams(long + "a") == [long + "a"]
    for name in names:
        assert [(e.stream, e.type, e.data, e.id) for e in store.read(name)] == [(name,) * 4]


def test_composed_names_never_collide():
    parts = ["", "a", "/", "%", "%2F", "a/a", "%25"]
    lists = [list(chosen) for n in (1, 2) for chosen in itertools.product(parts, repeat=n)]
    for chosen in lists:
        assert eventstore.stream_parts(eventstore.stream_name("kind", *chosen)) == chosen


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda s: s.append("x" * 4097, "T"), LimitError),
        (lambda s: s.append(7, "T"), InvalidInputError),
        (lambda s: s.append("s", 7), InvalidInputError),
        (lambda s: s.append("s", None, {}), InvalidInputError),
        (lambda s: s.append("$log/removals", "T"), InvalidInputError),
        (lambda s: s.append("s", "T", meta=["a"]), InvalidInputError),
        (lambda s: s.append("s", "T", meta={"a": "x" * 70_000}), LimitError),
        (lambda s: s.append("s", "T", expected_version=-1), InvalidInputError),
        (lambda s: s.append("s", "T", id=5), InvalidInputError),
        (lambda s: s.append_many([("s", "T")]), InvalidInputError),
        (lambda s: s.append_many(NewEvent("s", "T")), InvalidInputError),
    ],
)
def test_bad_arguments_are_refused(store, call, error):
    with pytest.raises(error):
        call(store)
    assert store.head == 0


def test_threads_share_commits_but_not_conflicts(store, monkeypatch):
    backend, commits = store._log.backend, itertools.count()
    write = backend.write
    monkeypatch.setattr(backend, "write", lambda work: (next(commits), write(work))[1])

    def claim(n):
        try:
            return store.append(f"s{n // 2}", "T", n, expected_version=0)
        except VersionConflictError:
            return None

    with ThreadPoolExecutor(16) as pool:
        winners = [event for event in pool.map(claim, range(800)) if event]
    assert sorted(winners, key=lambda e: e.offset) == list(store.read())
    assert len(winners) == 400
    assert next(commits) < 800


@pytest.mark.parametrize("committed", [False, True])
def test_an_interrupted_leader_neither_loses_nor_doubles_the_others(store, monkeypatch, committed):
    backend, group = store._log.backend, store._writer._group
    write, followers = backend.write, []

    def interrupted(work):
        monkeypatch.undo()
        if committed:
            write(work)
        raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool:
        group._leader = 0  # hold the follower back until both are waiting
        followers.append(pool.submit(store.append, "follower", "T"))
        while not group._waiting:
            time.sleep(0.001)
        time.sleep(0.02)
        group._leader = None
        monkeypatch.setattr(backend, "write", interrupted)
        with pytest.raises(KeyboardInterrupt):
            store.append("leader", "T")
    assert list(store.read("follower")) == [followers[0].result()]
    assert store.version("leader") == committed


def test_atomically_makes_read_then_write_safe(store):
    def increment():
        last = store.last("n")
        store.append("n", "Set", last.data + 1 if last else 1)
        return store.last("n").data

    with ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(lambda _: store.atomically(increment), range(100)))
    assert sorted(seen) == list(range(1, 101))


def test_atomically_commits_nothing_after_an_error(store):
    def fail():
        store.append("s", "T")
        store.checkpoint()
        raise RuntimeError

    def swallow():
        with pytest.raises(RuntimeError):
            store.atomically(fail)

    for work in (fail, swallow):
        with pytest.raises(RuntimeError):
            store.atomically(work)
    assert (store.head, store.checkpoints()) == (0, [])


def test_a_refused_append_does_not_spoil_its_transaction(store):
    def work():
        store.append("s", "T")
        with pytest.raises(VersionConflictError):
            store.append("s", "T", expected_version=0)

    store.atomically(work)
    assert store.head == 1


def test_atomically_refuses_an_async_function(store):
    async def work():
        store.append("s", "T")

    with pytest.raises(InvalidInputError, match="async"):
        store.atomically(work)


def test_a_batch_can_be_returned_without_its_data(store):
    class ByValue(eventstore.Index):
        name = "by-value"

        def rows(self, event):
            yield (event.data,), None

    assert store.append_many([NewEvent("s", "T", "a", id="1")], data=False)[0].data is None
    store.register(ByValue())
    again = store.append_many(
        [NewEvent("s", "T", "a", id="1"), NewEvent("s", "T", "b")], data=False
    )
    assert again == list(store.read(data=False))
    assert [row.key for row in store.query(ByValue())] == [("a",), ("b",)]


def test_a_writer_sees_what_happened_since_its_last_append(store):
    def abandoned():
        store.append("s", "T")
        raise KeyError

    with eventstore.open(store.location) as other:
        assert [each.append("s", "T").version for each in (store, other, store)] == [1, 2, 3]
        with pytest.raises(KeyError):
            store.atomically(abandoned)
        assert store.append("s", "T").version == 4
        for eraser in (store, other):
            eraser.erase("s")
            assert store.append("s", "T").version == 1
