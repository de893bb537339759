import asyncio

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver

both = pytest.mark.parametrize("kind", [EventLogSaver, EventLogMemoryStore])


def test_a_graph_runs_on_what_from_conn_string_gives_without_with(path):
    def remember(state, *, store):
        store.put(("user",), "said", {"count": len(state["messages"])})
        return {"messages": [("ai", "Noted.")]}

    saver, memory = EventLogSaver.from_conn_string(path), EventLogMemoryStore.from_conn_string(path)
    builder = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember")
    graph = builder.compile(checkpointer=saver, store=memory)
    for text in ("one", "two"):
        state = graph.invoke({"messages": [text]}, {"configurable": {"thread_id": "t"}})
    assert len(state["messages"]) == 4
    assert memory.get(("user",), "said").value == {"count": 3}
    saver.store.close()
    memory.store.close()


@both
def test_a_block_closes_only_a_store_that_was_opened_for_it(kind, store):
    async def use(given):
        async with given as opened:
            assert not opened.store.closed
        return opened

    with kind.from_conn_string(":memory:") as opened:
        assert not opened.store.closed
    assert opened.store.closed
    assert asyncio.run(use(kind.from_conn_string(":memory:"))).store.closed
    with kind(store):
        asyncio.run(use(kind(store)))
    assert not store.closed
