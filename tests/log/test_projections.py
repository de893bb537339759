import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eventstore
from eventstore import EventType, IndexRow, InvalidInputError, NewEvent, ProjectionError


class Totals(eventstore.Projection):
    name, version = "totals", 1

    def __init__(self):
        self.applied = 0

    def initial(self):
        return Counter()

    def apply(self, state, event):
        self.applied += 1
        state[event.stream] += event.data
        return state


class ByData(eventstore.Index):
    name = "by-data"
    prefixes = ("s",)

    def __init__(self):
        self.mapped = 0

    def rows(self, event):
        self.mapped += 1
        yield event.data, event.stream


def fill(store, count):
    store.append_many(NewEvent("ab"[n % 2], "T", n) for n in range(count))


def test_a_fold_is_the_nearest_snapshot_plus_a_replay(store):
    fill(store, 10)
    assert store.snapshot(Totals(), at=6) == 6
    for at in range(11):
        totals = Totals()
        expected = Counter(a=sum(range(0, at, 2)), b=sum(range(1, at, 2)))
        assert store.project(totals, at) == expected
        assert totals.applied == (at if at < 6 else at - 6)


def test_checkpoints_and_long_replays_leave_snapshots(store):
    store.register(Totals())
    fill(store, 4)
    checkpoint = store.checkpoint()
    for _ in range(10):  # more than are kept, but for the checkpoint's
        fill(store, 1000)
        store.project(Totals())
    totals = Totals()
    assert store.project(totals, checkpoint) == {"a": 2, "b": 4}
    assert store.project(totals)["a"] == 2 + 10 * sum(range(0, 1000, 2))
    assert totals.applied == 0


def test_a_new_version_or_a_rebuild_starts_afresh(store):
    fill(store, 5)
    store.snapshot(Totals())
    newer, rebuilt = Totals(), Totals()
    newer.version = 2
    store.project(newer)
    store.rebuild(rebuilt)
    assert newer.applied == rebuilt.applied == 5


def test_a_state_that_would_come_back_changed_is_not_snapshotted(store):
    class Nested(Totals):
        def initial(self):
            return {"totals": defaultdict(int)}

    with pytest.raises(ProjectionError, match=r"define dump\(\) and load\(\)"):
        store.snapshot(Nested())
    store.checkpoint()
    assert isinstance(store.project(Nested())["totals"], defaultdict)


def test_a_dataclass_state_comes_back_from_a_snapshot(store):
    @dataclass
    class Seen:
        streams: set[str] = field(default_factory=set)

    class Streams(Totals):
        initial = staticmethod(Seen)

        def apply(self, state, event):
            return Seen(state.streams | {event.stream})

    fill(store, 2)
    store.snapshot(Streams())
    assert store.project(Streams()) == Seen({"a", "b"})


def test_a_failing_fold_names_the_offset(store):
    store.append("a", "T", "not a number")
    with pytest.raises(ProjectionError, match="'totals' failed at offset 1: TypeError"):
        store.project(Totals())


def test_a_projection_must_be_an_instance_of_the_right_kind(store):
    for call in (lambda: store.project(Totals), lambda: store.query(Totals())):
        with pytest.raises(InvalidInputError):
            call()


columns = st.tuples(
    st.text(st.sampled_from("a\0\1\2é"), max_size=3),
    st.integers(-(2**63), 2**63 - 1),
    st.binary(max_size=2),
    st.datetimes(timezones=st.just(UTC)),
)
keys = st.builds(lambda key, length: key[:length], columns, st.integers(0, 4))


@given(st.lists(keys, max_size=12), keys, keys, st.integers(0, 12))
def test_rows_come_in_order_whether_stored_or_in_the_tail(all_keys, start, stop, stored):
    with eventstore.open() as store, eventstore.open(store.location) as unaware:
        store.register(ByData())
        store.append_many(NewEvent("s", "T", key) for key in all_keys[:stored])
        unaware.append_many(NewEvent("s", "T", key) for key in all_keys[stored:])
        rows = sorted(IndexRow(key, "s", n) for n, key in enumerate(all_keys, 1))
        assert list(store.query(ByData())) == rows
        assert list(store.query(ByData(), reverse=True, limit=2)) == rows[::-1][:2]
        within = [row for row in rows if start <= row.key < stop]
        assert list(store.query(ByData(), start=start, stop=stop)) == within
        for key in all_keys:
            assert list(store.query(ByData(), key[:1])) == [
                row for row in rows if row.key[: len(key[:1])] == key[:1]
            ]
        at = len(all_keys) // 2
        assert list(store.query(ByData(), at=at)) == [row for row in rows if row.offset <= at]


def test_long_key_parts_match_exactly(store):
    names = ["x" * 80, "x" * 81, "x" * 4095 + "a", "x" * 4095 + "b"]
    store.register(ByData())
    store.append_many(NewEvent("s", "T", (name, 1)) for name in names)
    for name in names:
        assert [row.key for row in store.query(ByData(), (name,))] == [(name, 1)]


def test_a_writer_that_knows_an_index_stores_what_others_left(store, path):
    store.append("s", "T", (1,))
    with eventstore.open(path) as aware:
        aware.register(ByData())
        aware.append("s", "T", (2,))
    index = ByData()
    assert [row.key for row in store.query(index)] == [(1,), (2,)]
    assert index.mapped == 0


def test_an_event_that_an_index_cannot_take_is_refused(store):
    store.register(ByData())
    with pytest.raises(ProjectionError, match="aware datetime"):
        store.append("s", "T", (datetime(2026, 1, 1),))
    assert store.head == 0


def test_a_projection_cannot_write(store):
    class Meddling(ByData):
        def rows(self, event):
            store.append("other", "T")

    store.register(Meddling())
    with pytest.raises(ProjectionError, match="from inside another"):
        store.append("s", "T")
    assert store.head == 0


class Added(msgspec.Struct):
    sku: str
    count: int


def test_typed_events_are_lifted_on_read(store, path):
    store.append("s", "ItemAdded", {"sku": "a1"})
    upcasters = {1: lambda data: data | {"count": 1}}
    store.register(EventType(Added, "ItemAdded", schema_version=2, upcasters=upcasters))
    assert store.append("s", Added("b2", 3)).data == Added("b2", 3)
    assert [(e.type, e.schema_version, e.data) for e in store.read()] == [
        ("ItemAdded", 2, Added("a1", 1)),
        ("ItemAdded", 2, Added("b2", 3)),
    ]
    with pytest.raises(eventstore.InvalidValueError, match="count"):
        store.append("s", "ItemAdded", {"sku": "c3"})
    with eventstore.open(path) as other:
        assert [e.schema_version for e in other.read()] == [1, 2]
        with pytest.raises(InvalidInputError, match="register"):
            other.append("s", Added("b2", 3))
        other.register(EventType(Added, "ItemAdded"))
        with pytest.raises(ProjectionError, match="newer than this program"):
            other.last("s")
        other.register(EventType(Added, "ItemAdded", schema_version=2))
        with pytest.raises(ProjectionError, match="upcaster from version 1"):
            list(other.read())


def test_checkpoints_are_listed_until_deleted(store):
    ids = [store.checkpoint(meta={"n": n}) for n in range(70)]
    store.delete_checkpoint(ids[1])
    named = store.checkpoint(at=3, id="before-upgrade")
    listed = store.checkpoints()
    assert [checkpoint.id for checkpoint in listed] == [ids[0], *ids[2:], named]
    assert (listed[1].offset, listed[1].meta, listed[-1].offset) == (2, {"n": 2}, 3)
    with pytest.raises(eventstore.UnknownPointError):
        store.delete_checkpoint(ids[1])
    with pytest.raises(eventstore.DuplicateIdError):
        store.checkpoint(id=named)


def test_a_state_that_holds_one_object_twice_is_not_snapshotted(store):
    class Current(Totals):
        def initial(self):
            counter = {"n": 0}
            return {"all": [counter], "current": counter}

        def apply(self, state, event):
            state["current"]["n"] += 1
            return state

    store.register(Current())
    store.checkpoint()
    store.append("s", "T")
    assert store.project(Current())["all"] == [{"n": 1}]


def test_another_writers_bad_event_stops_queries_but_not_writes(store, path):
    store.register(ByData())
    with eventstore.open(path) as unaware:
        unaware.append("s", "T", "not a tuple")
    store.append("s", "T", (1,))
    with pytest.raises(ProjectionError, match="offset 1"):
        list(store.query(ByData()))
    store.erase(offsets=[1])
    assert [row.key for row in store.query(ByData())] == [(1,)]


@pytest.mark.parametrize("length", [79, 80, 90])
def test_a_range_of_long_keys_has_the_right_rows(store, length):
    keys = [("x" * length + end, n) for end in ("", "\0", "a", "b", "c", "d") for n in (1, 2)]
    store.register(ByData())
    store.append_many(NewEvent("s", "T", key) for key in keys)
    for low, high in itertools.combinations(range(len(keys)), 2):
        found = store.query(ByData(), start=keys[low], stop=keys[high])
        assert sorted(row.key for row in found) == keys[low:high]


def test_a_projections_typed_events_are_its_own(store):
    class Paid(msgspec.Struct):
        sum: int

    class Plain(eventstore.Projection):
        name, initial = "plain", int

        def apply(self, state, event):
            return state + event.data["sum"]

    class Typed(Plain):
        name, typed_events = "typed", (Paid,)

        def apply(self, state, event):
            return state + event.data.sum

    class BySum(eventstore.Index):
        name, typed_events = "by-sum", (Paid,)

        def rows(self, event):
            yield (event.data.sum,), None

    store.register(BySum())
    assert store.append("s", "Paid", {"sum": 5}).data == {"sum": 5}
    assert [store.project(fold()) for fold in (Typed, Plain)] == [5, 5]
    assert [row.key for row in store.query(BySum())] == [(5,)]
    store.checkpoint()
    assert store.verify(projections=[Plain(), Typed()]).ok
    assert store.last("s").data == {"sum": 5}
    store.register(Paid)
    assert store.project(Typed(), at=1) == 5
    with pytest.raises(ProjectionError, match="plain"):
        store.verify()
