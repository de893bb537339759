"""A run that outlives its thread leaves nothing of it, not even through a subgraph."""

import threading

import pytest
from langgraph.types import Command, interrupt

from eventstore import ConflictError
from eventstore_projections.langgraph import EventLogSaver
from support.graphs import Notes, chain, config


class LateCaller(EventLogSaver):
    """While ``called`` is clear, it stores root checkpoints only after a subgraph's."""

    def __init__(self, store):
        super().__init__(store)
        self.called = threading.Event()

    def put(self, where, *args):
        if not where["configurable"]["checkpoint_ns"]:
            assert self.called.wait(30)
            return super().put(where, *args)
        try:
            return super().put(where, *args)
        finally:
            self.called.set()


def calling(saver, memory, before):
    inner = chain(memory, Notes, note=lambda state: {"notes": ["inner"]})

    def call(state):
        before(state)
        return inner.invoke(state)

    return chain(saver, Notes, call=call)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("memory", [None, True])
def test_a_subgraph_does_not_bring_a_deleted_thread_back(saver, memory, durability):
    def delete(state):
        if "secret" in state["notes"]:
            EventLogSaver(saver.store).delete_thread("t")

    graph = calling(saver, memory, delete)
    first = graph.invoke({"notes": ["fresh"]}, config(), durability=durability)
    with pytest.raises(ConflictError, match="deleted"):
        graph.invoke({"notes": ["secret"]}, config(), durability=durability)
    assert [*saver.list(config())] == []
    if durability != "async":  # there, a task of the root may be told nothing and write last
        assert saver.store.streams("$thread/") == []
    assert graph.invoke({"notes": ["fresh"]}, config(), durability=durability) == first


def test_a_subgraph_does_not_write_into_a_thread_that_took_the_id(saver):
    def replace(state):
        saver.delete_thread("t")
        other = chain(saver, Notes, note=lambda state: {})
        fresh = threading.Thread(target=other.invoke, args=({"notes": ["fresh"]}, config()))
        fresh.start()
        fresh.join()

    with pytest.raises(ConflictError, match="deleted"):
        calling(saver, True, replace).invoke({"notes": ["secret"]}, config(), durability="sync")
    assert saver.threads.state("t").values == {"notes": ["fresh"]}
    assert "secret" not in repr([event.data for event in saver.store.read("$thread/t")])


def test_a_write_that_comes_after_the_deletion_is_taken_back(saver):
    graph = chain(saver, Notes, note=lambda state: {})
    graph.invoke({"notes": []}, config())
    last = graph.get_state(config()).config
    EventLogSaver(saver.store).delete_thread("t")
    saver.put_writes(last, [("notes", ["secret"])], "late")
    assert saver.store.streams("$thread/") == []


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_subgraph_may_be_stored_before_its_caller(store, durability):
    inner = chain(None, Notes, ask=lambda state: {"notes": [interrupt("?")]})
    graph = chain(saver := LateCaller(store), Notes, inner=inner)
    for _ in range(2):
        saver.called.clear()
        graph.invoke({"notes": []}, config(), durability=durability)
        assert next(store.read("$thread/t", types="$ThreadStep")).meta["ns"].startswith("inner")
        assert graph.invoke(Command(resume="yes"), config()) == {"notes": ["yes"]}
        saver.delete_thread("t")
