import asyncio
import math
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

import eventstore
from eventstore import HistoryPrunedError, InvalidInputError
from eventstore._log.log import Log
from eventstore_projections import Retention, built_in_projections
from eventstore_projections._memories import items, order
from eventstore_projections._memories.retention import MEMORY_EXPIRY
from eventstore_projections.kinds import select
from eventstore_projections.langgraph import EventLogMemoryStore
from support.audit import all_bytes
from support.cli import run
from support.memories import Reference, timeless

labels = st.sampled_from(["a", "ab", "a/b", "a\1"])
namespaces = st.lists(labels, min_size=1, max_size=2).map(tuple)
keys = st.sampled_from(["a", "b/c", "", "\0é"])
numbers = st.integers(0, 2) | st.sampled_from([1.5, "2", True])
things = st.sampled_from([None, 1, "x", [1, 2], (1, 2), [{"k": 1, "j": 2}], {"k": 1, "j": 2}, {}])
values = st.fixed_dictionaries({"n": numbers}, optional={"it's": things})
orderings = st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), numbers, min_size=1)
equalities = st.dictionaries(st.sampled_from(["$eq", "$ne"]), things, min_size=1)
partial_matches = st.sampled_from([{"k": 1}, {"k": {"$ne": 1}}, [{"k": 1}], [1]])
filters = st.fixed_dictionaries(
    {}, optional={"n": numbers | orderings, "it's": things | equalities | partial_matches}
)
paths = st.lists(labels | st.just("*"), max_size=2).map(tuple)
conditions = st.builds(MatchCondition, st.sampled_from(["prefix", "suffix"]), paths)
limits, offsets = st.sampled_from([10, 2, 0]), st.integers(0, 2)
puts = st.builds(PutOp, namespaces, keys, values, st.none(), st.none())
ops = st.one_of(
    puts,
    st.builds(PutOp, namespaces, keys, st.none(), st.none(), st.none()),
    st.builds(GetOp, namespaces, keys),
    st.builds(SearchOp, st.just(()) | namespaces, st.none() | filters, limits, offsets, st.none()),
    st.builds(
        ListNamespacesOp,
        st.lists(conditions, max_size=2).map(tuple),
        st.none() | st.integers(0, 2),
        limits,
        offsets,
    ),
)


@pytest.fixture(params=["index", "catalog"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(order, "_PATIENCE_SECONDS", math.inf if request.param == "index" else 0)


@settings(max_examples=50)
@given(st.lists(puts, min_size=6, max_size=12), st.lists(st.lists(ops, max_size=4), max_size=8))
def test_it_answers_as_in_memory_store_does(either_way, first, batches):
    with eventstore.open() as store:
        ours, theirs = EventLogMemoryStore(store), Reference()
        for batch in [first, *batches, [SearchOp((), limit=100), ListNamespacesOp()]]:
            assert timeless(ours.batch(batch)) == timeless(theirs.batch(batch))


def listed_plainly(store, prefix):
    """By the definition of the order, from every item's last event."""
    lasts = filter(None, map(store.last, store.streams(items.stream_of(prefix, ""))))
    lasts = sorted(lasts, key=lambda last: last.meta["first"])
    began = [*dict.fromkeys(map(items.namespace_of, lasts))]
    live = [last for last in lasts if items.is_live(last, store.now())]
    live.sort(key=lambda e: (began.index(items.namespace_of(e)), e.meta["created"]))
    return [(items.namespace_of(e), eventstore.stream_parts(e.stream)[-1], e.data) for e in live]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_listings_follow_removals_expiry_and_other_writers(either_way, store, path, clock, seed):
    rng = random.Random(seed)
    places = [("u", str(n)) for n in range(4)] + [("u", "1", "x"), ("v",), ("é" * 40,)]
    with eventstore.open(path) as other:
        other.now = clock.now
        ours, theirs = EventLogMemoryStore(store), EventLogMemoryStore(other)
        for step in range(120):
            writer, item = rng.choice([ours, theirs]), (rng.choice(places), rng.choice("abc"))
            match rng.randrange(14):
                case 0 | 1:
                    writer.delete(*item)
                case 2:
                    writer.erase(*item)
                case 3:
                    store.erase(offsets=[*store.offsets(items.stream_of(*item))][-1:])
                case 4:
                    clock.advance(40)
                case 5:
                    Retention(keep_memory_versions=rng.choice([1, 2, 99])).prune(other)
                case _:
                    for _ in range(rng.choice([1, 1, 1, 7])):
                        writer.put(*item, {"step": step}, ttl=rng.choice([None, 1]))
            for task in [*store._tasks, *other._tasks]:
                task.wait()
            for prefix in [(), ("u",), ("u", "1")]:
                wanted = listed_plainly(store, prefix)
                found = ours.search(prefix, limit=99, refresh_ttl=False)
                assert [(it.namespace, it.key, it.value) for it in found] == wanted
                assert ours.list_namespaces(prefix=prefix) == sorted({ns for ns, _, _ in wanted})
    assert "$memories/order" in store.verify(projections=built_in_projections(store)).checked


@pytest.mark.parametrize("length", [77, 79])
def test_labels_near_the_greatest_length_that_sorts_are_cut_by_depth(memory, length):
    places = [("x" * length + end, "sub") for end in "cab"]
    memory.batch(PutOp(place, "k", {}) for place in places)
    assert memory.list_namespaces(max_depth=1) == sorted(place[:1] for place in places)


def test_labels_too_long_to_sort_in_an_index_are_listed_in_order(memory):
    places = [("u", "x" * 100 + end) for end in "dbca"] + [tuple("y" * 300)]
    memory.batch(PutOp(place, "k", {}) for place in places)
    assert memory.list_namespaces() == sorted(places)
    assert [item.namespace for item in memory.search(())] == places
    assert len(memory.search(places[0])) == 1


@pytest.mark.parametrize("per_namespace", [1, 100, 1000])
def test_a_first_page_reads_few_events_of_a_store_with_no_index(path, monkeypatch, per_namespace):
    """The first release wrote these events, and no index of them."""
    monkeypatch.setattr(order, "_PATIENCE_SECONDS", math.inf)
    with eventstore.open(path) as store:
        times = {"created_at": store.now(), "updated_at": store.now()}
        store.append_many(
            eventstore.NewEvent(
                f"$memory/u/{n // per_namespace}/{n}",
                "$MemoryPut",
                {},
                meta={"first": n + 1, "created": n + 1, **times},
            )
            for n in range(2000)
        )
        EventLogMemoryStore(store)
    read, to_event = Counter(), Log.to_event
    monkeypatch.setattr(Log, "to_event", lambda *args: read.update("n") or to_event(*args))
    with EventLogMemoryStore.from_conn_string(path) as memory:
        assert [item.key for item in memory.search(("u",))] == [*map(str, range(10))]
        assert memory.list_namespaces(limit=2) == [("u", "0"), ("u", "1")]
        assert memory.list_namespaces(max_depth=1) == [("u",)]
    assert 10 <= read["n"] < 30


def test_what_an_abandoned_transaction_wrote_is_not_remembered(either_way, store, memory):
    def work():
        memory.put(("a",), "undone", {"v": 1})
        assert len(memory.search((), filter={"v": 1})) == len(memory.search(())) == 2
        raise KeyError

    memory.put(("a",), "kept", {"v": 1})
    memory.search((), filter={"v": 1})
    with pytest.raises(KeyError):
        store.atomically(work)
    memory.put(("b",), "later", {"v": 1})
    assert [item.key for item in memory.search((), filter={"v": 1})] == ["kept", "later"]
    assert memory.list_namespaces() == [("a",), ("b",)]


@pytest.fixture
def memory(store):
    return EventLogMemoryStore(store)


def test_graphs_remember_across_a_restart_sync_and_async(path):
    def count(state):
        item = get_store().get(("users", "ana"), "visits")
        get_store().put(("users", "ana"), "visits", {"n": item.value["n"] + 1 if item else 1})

    async def report(state):
        (item,) = await get_store().asearch(("users",))
        return item.value

    def graph(node, memory):
        builder = StateGraph(TypedDict("State", {"n": int})).add_node("node", node)
        return builder.add_edge(START, "node").compile(store=memory)

    for visits in (1, 2):
        with EventLogMemoryStore.from_conn_string(path) as memory:
            graph(count, memory).invoke({"n": 0})
            assert asyncio.run(graph(report, memory).ainvoke({"n": 0})) == {"n": visits}


def test_an_update_keeps_the_time_of_creation(memory, clock):
    memory.put(("a",), "k", {"v": 1})
    first = memory.get(("a",), "k")
    clock.advance(1)
    memory.put(("a",), "k", {"v": 2})
    second = memory.get(("a",), "k")
    assert first.updated_at == first.created_at == second.created_at < second.updated_at


def test_an_item_past_its_ttl_is_absent_before_any_sweep_and_then_pruned(
    store, clock, finish_tasks
):
    memory = EventLogMemoryStore(store, ttl={"default_ttl": 1})
    memory.put(("a",), "k", {"v": "old"}, ttl=None)
    memory.put(("a",), "k", {"v": "brief"})
    memory.put(("b",), "k", {"v": "draft"})
    memory.put(("b",), "k", {"v": "lasting"}, ttl=None)
    memory.put(("c",), "k", {"v": "deleted"})
    memory.delete(("c",), "k")
    finish_tasks()
    clock.advance(59)
    assert memory.get(("a",), "k", refresh_ttl=False).value == {"v": "brief"}
    clock.advance(2)
    assert memory.get(("a",), "k") is None
    assert [item.namespace for item in memory.search(())] == memory.list_namespaces() == [("b",)]
    assert sorted(MEMORY_EXPIRY.expired(store)) == [1, 2, 3, 5, 6]
    EventLogMemoryStore(store).put(("d",), "k", {"v": "new"})
    finish_tasks()
    assert [event.data["v"] for event in store.read(prefix="$memory/")] == ["lasting", "new"]


@pytest.mark.parametrize("read", [lambda m: m.get(("a",), "k"), lambda m: m.search(("a",))[0]])
def test_reads_refresh_a_ttl_but_not_every_read_appends(store, path, memory, clock, read):
    memory.put(("a",), "k", {"v": 1}, ttl=100)
    first = read(memory)
    assert store.head == 1
    for _ in range(3):
        clock.advance(5000)
        assert read(memory) == read(memory) == first
    assert store.head == 4
    assert memory.sweep_ttl() == 2
    assert read(memory) == first
    clock.advance(5000)
    assert read(EventLogMemoryStore(store, ttl={"refresh_on_read": False})) == first
    clock.advance(1001)
    assert memory.get(("a",), "k") is None


def test_a_read_only_store_reads_without_refreshing(store, path, memory, clock, monkeypatch):
    memory.put(("a",), "k", {"v": 1}, ttl=100)
    clock.advance(3000)
    with eventstore.open(path, readonly=True) as reader:
        monkeypatch.setattr(reader, "now", clock.now)
        assert EventLogMemoryStore(reader).get(("a",), "k").value == {"v": 1}


def test_ordering_passes_over_what_has_no_order(memory):
    for key, value in {"none": {}, "list": {"at": []}, "date": {"at": "2026-03-01"}}.items():
        memory.put(("a",), key, value)
    assert memory.search(("a",), filter={"at": {"$gt": 0}}) == []
    assert [i.key for i in memory.search(("a",), filter={"at": {"$gt": "2026-01-31"}})] == ["date"]


def test_bad_input_is_refused_and_a_batch_is_all_or_nothing(store, memory):
    good = PutOp(("a",), "k", {"v": 1})
    for bad in [
        PutOp(("a",), "j", {"v": object()}),
        PutOp(("a",), "j", "text"),
        PutOp("users", "j", {}),
        PutOp(("a",), "j", {}, ttl=-1),
        PutOp(("a",), "j", {}, ttl="5"),
        SearchOp((), {"v": {"k": {"$in": [1]}}}),
        SearchOp((), limit=-1),
    ]:
        with pytest.raises(InvalidInputError):
            memory.batch([good, bad])
    assert store.head == 0


def test_concurrent_puts_are_all_kept(memory):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: memory.put(("a",), str(n), {"n": n}), range(40)))
    pages = [memory.search(("a",), limit=7, offset=offset) for offset in range(0, 42, 7)]
    assert sorted(item.value["n"] for page in pages for item in page) == list(range(40))


class Topic(Enum):
    FOOD = "food"


@pytest.mark.parametrize(
    ("filter", "found"),
    [
        ({"$or": [{"topic": "food"}, {"n": {"$gt": 2}}]}, "ac"),
        ({"$and": [{"n": {"$gt": 1}}, {"n": {"$lt": 3}}]}, "b"),
        ({"n": {"$ne": 1}, "$or": [{"$and": [{"n": 2}]}, {"topic": "food"}]}, "b"),
        ({"$nor": [{"n": 1}, {"n": 2}]}, "c"),
        ({"$not": {"topic": "food"}}, "bc"),
        ({"n": {"$or": [1, {"$gte": 3}]}}, "ac"),
        ({"n": {"$not": {"$gt": 1}}}, "a"),
        ({"who.name": "ana"}, "bc"),
        ({"topic": Topic.FOOD}, "a"),
        ({"$ref": "x"}, "c"),
    ],
)
def test_a_filter_means_what_it_says(memory, filter, found):
    memory.put(("u",), "a", {"n": 1, "topic": "food"})
    memory.put(("u",), "b", {"n": 2, "who": {"name": "ana"}})
    memory.put(("u",), "c", {"n": 3, "who.name": "ana", "$ref": "x"})
    assert "".join(item.key for item in memory.search(("u",), filter=filter)) == found


@pytest.mark.parametrize(
    "filter",
    [
        {"$or": {"n": 1}},
        {"$or": [1]},
        {"$gt": 1},
        {"$or": [{"n": {"$x": 1}}]},
        {"n": {"$gt": None}},
        "n",
    ],
)
def test_a_filter_that_means_nothing_is_refused(memory, filter):
    with pytest.raises(InvalidInputError):
        memory.search(("u",), filter=filter)


def test_what_has_no_effect_is_warned_of(store, memory):
    memory.put(("u",), "a", {"n": 1})
    with pytest.warns(UserWarning, match="'.xor' is no operator"):
        assert memory.search(("u",), filter={"$xor": [{"n": 1}]}) == []
    with pytest.warns(UserWarning, match="no index"):
        assert memory.search(("u",), query="peanuts")[0].score is None
    with pytest.warns(UserWarning, match="unknown key 'default_tll'"):
        EventLogMemoryStore(store, ttl={"default_tll": 5})


def test_the_past_can_be_read_and_is_not_changed_by_that(store, memory, clock):
    memory.put(("a",), "k", {"v": 1}, ttl=100)
    memory.put(("b",), "k", {"v": 1})
    then = store.checkpoint()
    memory.put(("a",), "k", {"v": 2})
    memory.delete(("b",), "k")
    memory.put(("a",), "k", {"v": 3})
    clock.advance(5000)
    head = store.head
    assert memory.get(("a",), "k", at=then).value == {"v": 1}
    assert asyncio.run(memory.aget(("a",), "k", at=4)).value == {"v": 2}
    assert len(asyncio.run(memory.asearch((), filter={"v": 1}, at=then))) == 2
    assert memory.list_namespaces(at=then) == [("a",), ("b",)]
    assert (memory.search((), at=0), memory.list_namespaces(), store.head) == ([], [("a",)], head)
    Retention(keep_memory_versions=1).prune(store)
    assert len(memory.search((), at=then)) == 2
    for read in (lambda: memory.get(("a",), "k", at=4), lambda: memory.search((), at=4)):
        with pytest.raises(HistoryPrunedError):
            read()


def test_erasure_goes_by_whole_labels_and_takes_what_was_deleted(store, path, memory):
    for place in [("users", "ana"), ("users", "ana", "old"), ("users", "anabel"), ("users/ana",)]:
        memory.put(place, "k", {"text": "secret" if "ana" in place else "other"})
    memory.delete(("users", "ana", "old"), "k")
    memory.put(("users",), "ana", {})
    assert memory.erase(("users", "ana"), dry_run=True).events == 3
    assert select(store, memory="users%2Fana").streams == ["$memory/users%2Fana/k"]
    said = run(path, "erase", "--memory", "users/ana/", "-y").stdout
    assert "Erased 3 events" in said and "has 'ana' as its key" in said
    assert memory.list_namespaces() == [("users",), ("users", "anabel"), ("users/ana",)]
    store.compact()
    assert b"secret" not in all_bytes(path) and b"old" not in all_bytes(path)
    assert asyncio.run(memory.aerase(("users",), "ana")).events == 1
    for everything in ("", "/", (), "users//ana"):
        with pytest.raises(InvalidInputError, match="labels"):
            select(store, memory=everything)


def test_retention_keeps_the_last_versions_and_a_refresh_is_none(store, memory, clock):
    for n in range(3):
        memory.put(("a",), "k", {"v": n}, ttl=100)
        memory.put(("a",), "gone", {"v": n})
    memory.delete(("a",), "gone")
    for _ in range(2):
        clock.advance(100)
        memory.get(("a",), "k")
    assert Retention(keep_memory_versions=2).prune(store)["memories"].events == 5
    assert [event.data for event in store.read("$memory/a/k")] == [{"v": 1}, {"v": 2}]
    assert [event.data for event in store.read("$memory/a/gone")] == [{"v": 2}, None]


def test_an_idle_memory_is_gone_even_where_a_checkpoint_keeps_its_past(store, path, memory, clock):
    memory.put(("a",), "shielded", {"v": 1})
    then = store.checkpoint()
    memory.put(("a",), "idle", {"v": 1})
    memory.put(("a",), "idle", {"v": 2})
    assert "Pruned 0 events (memories)" in run(path, "prune", "--memories-idle-for", "1h").stdout
    clock.advance(7200)
    retention, head = Retention(memories_idle_for=3600), store.head
    assert (retention.prune(store, dry_run=True)["memories"].events, store.head) == (2, head)
    assert retention.prune(store)["memories"].events == 2
    assert memory.search(()) == [] == [*store.read("$memory/a/idle")]
    assert memory.get(("a",), "shielded", at=then).value == {"v": 1}
