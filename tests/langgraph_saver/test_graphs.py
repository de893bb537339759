"""Real graphs give the same states and histories as on InMemorySaver."""

import asyncio
import operator
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated

import numpy
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

import eventstore
from eventstore_projections.langgraph import EventLogSaver
from support.graphs import (
    Notes,
    TranscriptState,
    chain,
    chat,
    config,
    conversation,
    delta_state,
    say,
    texts,
)


class Research(BaseModel):
    found: Annotated[list[str], operator.add] = []
    scores: Annotated[dict[str, float], operator.or_] = {}


def note(text):
    return lambda state: {"notes": [text]}


def ask(state):
    return {"notes": [interrupt("first?"), interrupt("second?")]}


def approval(saver, durability):
    graph = chain(saver, Notes, draft=note("draft"), ask=ask, send=note("sent"))
    for given in ({"notes": []}, Command(resume="yes"), Command(resume="sure")):
        graph.invoke(given, config(), durability=durability)
        yield graph


def subgraphs(saver, durability):
    inner = chain(None, Notes, think=note("inner"), ask=ask)
    graph = chain(saver, Notes, before=note("outer"), inner=inner, after=note("done"))
    for given in ({"notes": []}, Command(resume="a"), Command(resume="b")):
        graph.invoke(given, config(), durability=durability)
        yield graph


def fan_out(saver, durability):
    builder = StateGraph(Research)
    builder.add_node("look", lambda task: {"found": [task["q"]], "scores": {task["q"]: 0.5}})
    builder.add_conditional_edges(
        START, lambda _: [Send("look", {"q": f"q{n}"}) for n in range(12)]
    )
    graph = builder.compile(checkpointer=saver)
    for _ in range(2):
        graph.invoke(Research(found=["seed"]), config(), durability=durability)
        yield graph


def editing(state):
    def scenario(saver, durability):
        graph = chat(saver, state)
        for turn in range(4):
            say(graph, turn, durability=durability)
        yield graph
        past = next(s for s in graph.get_state_history(config()) if len(s.values["messages"]) == 4)
        say(graph, "fork", past.config, durability)
        yield graph
        graph.update_state(config(), {"messages": [HumanMessage("edited", id="id-0")]})
        yield graph
        graph.update_state(past.config, {"messages": [RemoveMessage("re-id-0")]})
        yield graph
        say(graph, "on", durability=durability)
        yield graph

    return scenario


SCENARIOS = {
    "approval": approval,
    "subgraphs": subgraphs,
    "fan-out": fan_out,
    "messages": editing(MessagesState),
    "delta": editing(delta_state(3)),
    "transcript": editing(TranscriptState),
}


def observed(graph):
    """All that a user sees of a thread, with positions in place of its random ids."""
    history = list(graph.get_state_history(config()))
    ids = [state.config["configurable"]["checkpoint_id"] for state in history]
    return len(list(graph.checkpointer.list(config()))), [
        (
            state.values,
            state.next,
            state.metadata,
            state.parent_config and ids.index(state.parent_config["configurable"]["checkpoint_id"]),
            [(t.name, t.result, [i.value for i in t.interrupts]) for t in state.tasks],
        )
        for state in [graph.get_state(config()), *history]
    ]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_graph_runs_as_it_does_in_memory(saver, name, durability):
    expected = [observed(graph) for graph in SCENARIOS[name](InMemorySaver(), durability)]
    for graph, seen in zip(SCENARIOS[name](saver, durability), expected, strict=True):
        assert observed(graph) == seen
    graph.checkpointer = EventLogSaver(saver.store)  # one that remembers nothing
    assert observed(graph) == expected[-1]


KILLED = """
import os, sys
from support.graphs import Notes, chain, config
from eventstore_projections.langgraph import EventLogSaver

with EventLogSaver.from_conn_string(sys.argv[1]) as saver:
    graph = chain(saver, Notes, a=lambda _: {"notes": ["a"]}, b=lambda _: os.kill(os.getpid(), 9))
    graph.invoke({"notes": []}, config(), durability="sync")
"""


def test_a_graph_resumes_after_kill_9(path):
    child = subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[1])
    assert child.returncode == -signal.SIGKILL
    unbroken = chain(InMemorySaver(), Notes, a=note("a"), b=note("b"))
    unbroken.invoke({"notes": []}, config())
    with eventstore.open(path) as store:
        graph = chain(EventLogSaver(store), Notes, a=note("never again"), b=note("b"))
        assert graph.invoke(None, config()) == {"notes": ["a", "b"]}
        assert observed(graph) == observed(unbroken)


@pytest.mark.parametrize("state", [MessagesState, delta_state(2), TranscriptState])
def test_one_saver_serves_sync_and_async(saver, state):
    graph = chat(saver, state)
    say(graph, "sync")

    async def turn():
        await graph.ainvoke({"messages": [HumanMessage("async", id="2")]}, config())
        history = [state async for state in graph.aget_state_history(config())]
        return texts(graph), len(history)

    assert asyncio.run(turn()) == (["sync", "re: sync", "async", "re: async"], 6)
    assert saver.threads.history("t")[0].nodes == ["reply"]


CHANGES = {
    "text": lambda messages: setattr(messages[0], "content", "changed"),
    "nested": lambda messages: messages[0].tool_calls[0]["args"].update(n=2),
    "an equal value of another type": lambda m: m[0].tool_calls[0]["args"].update(n=True),
    "order": lambda m: (args := m[0].tool_calls[0]["args"]).update(n=args.pop("n")),
    "an empty field": lambda messages: messages[0].additional_kwargs.update(a=1),
    "an object": lambda messages: messages[0].tool_calls[0]["args"].update(n={1, 2}),
    "a new field": lambda messages: setattr(messages[0], "mark", 1),
    "the list": lambda messages: messages.append(HumanMessage("more", id="2")),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_place_is_saved_and_leaves_the_past_alone(saver, name):
    def made():
        calls = [{"name": "f", "args": {"n": 1, "m": 0}, "id": "c"}]
        return [AIMessage("first", id="1", tool_calls=calls)]

    chain(saver, MessagesState, idle=lambda _: None).invoke({"messages": made()}, config())
    graph = chain(saver, MessagesState, change=lambda state: CHANGES[name](state["messages"]))
    first = graph.get_state(config()).config  # from here on, the message is a remembered one
    graph.invoke({"messages": []}, config(), durability="sync")
    CHANGES[name](changed := made())
    for reader in (saver, saver, EventLogSaver(saver.store)):
        assert repr(reader.get(config())["channel_values"]["messages"]) == repr(changed)
        assert repr(reader.get(first)["channel_values"]["messages"]) == repr(made())


def test_numpy_numbers_in_the_config_are_stored_as_plain_ones(saver):
    say(chat(saver), "hello", config(temperature=numpy.float64(0.5)))
    assert len(list(saver.list(config(), filter={"temperature": 0.5}))) == 3


def test_many_conversations_share_commits_and_a_few_threads(saver):
    graph, threads = chat(saver), []

    async def converse(thread_id):
        for text in "ab":
            await graph.ainvoke({"messages": [("user", text)]}, config(thread_id))
            threads.append(threading.active_count())

    async def main():
        await asyncio.gather(*(converse(str(n)) for n in range(100)))

    before = threading.active_count()
    asyncio.run(main())
    assert all(texts(graph, str(n)) == conversation(*"ab") for n in range(100))
    assert saver.store.metrics().commits < saver.store.head / 2
    assert max(threads) - before <= 32
