import itertools
from datetime import datetime, timedelta

import pytest

from eventstore import InvalidInputError, NewEvent, Store, UnknownPointError
from eventstore.toolkit import read_distinct


def test_every_kind_of_read_agrees_with_a_filter(store):
    events = store.append_many(
        NewEvent(["a", "ab", "b", f"c{n}"][n * n % 7 % 4], "XY"[n % 5 == 0], n) for n in range(600)
    )
    choices = itertools.product(
        [(None, None), ("a", None), (["a", "b"], None), (None, "a"), ("b", "c"), ("none", None)],
        [None, "Y"],
        [(0, None), (17, 30), (250, 9999), (9999, None)],
        [False, True],
        [None, 0, 3],
    )
    for (stream, prefix), types, (after, until), reverse, limit in choices:
        names = [stream] if isinstance(stream, str) else stream or []
        expected = [
            event
            for event in events[after:until]
            if event.stream in names or event.stream.startswith(prefix or (() if stream else ""))
            if types in (None, event.type)
        ]
        found = store.read(
            stream,
            prefix=prefix,
            types=types,
            after=after,
            until=until,
            reverse=reverse,
            limit=limit,
        )
        assert list(found) == expected[:: -1 if reverse else 1][:limit]


def test_a_point_is_an_offset_a_time_or_a_checkpoint(store):
    first = store.append("s", "T", 1)
    checkpoint = store.checkpoint()
    store.append("s", "T", 2)
    for point in (1, first.time, checkpoint):
        assert store.last("s", point) == first
        assert list(store.read("s", until=point)) == [first]
        assert [event.data for event in store.read("s", after=point)] == [2]
    assert store.last("s", 0) is store.last("s", first.time - timedelta(microseconds=1)) is None
    assert store.offset_at(store.now() + timedelta(days=1)) == 3
    assert store.time_at(1) == first.time


@pytest.mark.parametrize("point", [-1, 2, True, 1.0, "checkpoint-none", datetime(2026, 1, 1)])
def test_an_unknown_point_is_an_error(store, point):
    store.append("s", "T")
    for call in (store.offset_at, store.time_at, lambda at: store.last("s", at)):
        with pytest.raises(UnknownPointError):
            call(point)


def test_bad_reads_fail_at_the_call(store):
    for arguments in ({"limit": -1}, {"after": -1}, {"stream": 5}, {"types": [5]}):
        with pytest.raises(InvalidInputError):
            store.read(**arguments)


def test_streams_can_be_read_without_their_data(store):
    store.append_many(NewEvent(f"k{n % 3}", "T", "x" * 1000 + str(n)) for n in range(7))
    assert [(e.stream, e.data[-1]) for e in store.latest("k", 5)] == [
        ("k0", "3"),
        ("k1", "4"),
        ("k2", "2"),
    ]
    assert [(e.data, e.size_bytes) for e in store.read("k1", data=False)] == [(None, 1004)] * 2
    assert list(store.offsets("k0", reverse=True)) == [7, 4, 1]
    assert [event.offset for event in store.events_at([7, 1])] == [7, 1]


def test_a_paused_iterator_pins_no_space_and_sees_no_later_events(store):
    store.append_many(NewEvent("s", "T", n) for n in range(100))
    paused = store.read()
    next(paused)
    for n in range(500):
        store.append("s", "T", n)
    assert store.size_bytes < 500_000
    assert len(list(paused)) == 99


@pytest.mark.parametrize("read", [Store.events_at, read_distinct])
def test_offsets_may_be_found_after_the_read_has_begun(store, read):
    store.append("s", "T", 0)
    later = (store.append("s", "T", n).offset for n in range(1, 4))
    assert [event.data for event in read(store, later)] == [1, 2, 3]
    with pytest.raises(UnknownPointError, match="offset 5; the head is 4"):
        list(read(store, iter([5])))
