import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

import eventstore
from eventstore import InvalidInputError
from eventstore_projections._memories.kind import MEMORY_EXPIRY
from eventstore_projections.langgraph import EventLogMemoryStore

labels = st.sampled_from(["a", "ab", "a/b"])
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
    st.builds(SearchOp, st.just(()) | namespaces, st.none() | filters, limits, offsets),
    st.builds(
        ListNamespacesOp,
        st.lists(conditions, max_size=2).map(tuple),
        st.none() | st.integers(0, 2),
        limits,
        offsets,
    ),
)


class Reference(InMemoryStore):
    """InMemoryStore, less its habit of making a namespace of whatever is looked up or emptied."""

    def _prepare_ops(self, ops):
        real = set(self._data)
        results, puts, searches = super()._prepare_ops(ops)
        for namespace in set(self._data) - real:
            del self._data[namespace]
        for (namespace, key), op in list(puts.items()):
            if op.value is None and key not in self._data.get(namespace, ()):
                del puts[namespace, key]
        return results, puts, searches

    def _handle_list_namespaces(self, op):
        occupied = InMemoryStore()
        occupied._data.update((name, items) for name, items in self._data.items() if items)
        return occupied._handle_list_namespaces(op)


def timeless(result):
    if isinstance(result, list):
        return [timeless(each) for each in result]
    if hasattr(result, "key"):
        return type(result), result.namespace, result.key, result.value
    return result


@settings(max_examples=150)
@given(st.lists(puts, min_size=6, max_size=12), st.lists(st.lists(ops, max_size=4), max_size=8))
def test_it_answers_as_in_memory_store_does(first, batches):
    with eventstore.open() as store:
        ours, theirs = EventLogMemoryStore(store), Reference()
        for batch in [first, *batches, [SearchOp((), limit=100), ListNamespacesOp()]]:
            assert timeless(ours.batch(batch)) == timeless(theirs.batch(batch))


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
