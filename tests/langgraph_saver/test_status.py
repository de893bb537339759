"""What a thread waits for, read without its graph, beside what the graph says."""

import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import Threads

CONFIG = Threads.config("t")


class State(TypedDict):
    log: Annotated[list, operator.add]


def works(state):
    return {"log": ["worked"]}


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def halts(store, *arguments, **options):
    found = Threads(store).state("t", *arguments, **options).halts
    return sorted((it.node, it.kind, it.status) for it in found)


def test_the_next_nodes_are_the_graphs_at_every_step(store):
    builder = StateGraph(State).add_node("last", works, defer=True)
    for name in ("a", "b+", "c", "joined", "sent"):
        builder.add_node(name, works)
    builder.add_edge(START, "a").add_edge(START, "b+").add_edge("b+", "c").add_edge("a", "last")
    builder.add_edge(["a", "c"], "joined").add_edge(["a", "sent"], "last")
    builder.add_conditional_edges("joined", lambda state: [Send("sent", state)] * 2)
    graph = builder.compile(checkpointer=EventLogSaver(store))
    graph.invoke({"log": []}, CONFIG)
    steps = [*graph.get_state_history(CONFIG)]
    assert len(steps) == 7
    for step in steps:
        ours = Threads(store).state("t", step.config["configurable"]["checkpoint_id"])
        assert sorted(ours.next) == sorted(step.next)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_of_parallel_interrupts_only_the_unanswered_one_waits(store, durability):
    builder = StateGraph(State).add_node("a", asks("A?")).add_node("b", asks("B?"))
    graph = builder.add_edge(START, "a").add_edge(START, "b").compile(EventLogSaver(store))
    asked = graph.invoke({"log": []}, CONFIG, durability=durability)["__interrupt__"]
    answer = {it.id: "yes" for it in asked if it.value == "A?"}
    graph.invoke(Command(resume=answer), CONFIG, durability=durability)
    assert halts(store) == [("a", "interrupt", "resumed"), ("b", "interrupt", "pending")]
    assert Threads(store).state("t").next == [*graph.get_state(CONFIG).next] == ["b"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("order", [("interrupt", "error"), ("error", "interrupt")])
def test_a_task_stands_at_what_it_did_last(store, order, durability):
    turns = iter(order)

    def node(state):
        if next(turns) == "error":
            raise ValueError("no")
        interrupt("Go?")

    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(EventLogSaver(store))
    for given in ({"log": []}, Command(resume="yes") if order[0] == "interrupt" else None):
        with suppress(ValueError):
            graph.invoke(given, CONFIG, durability=durability)
    assert halts(store) == sorted([("node", order[0], "resumed"), ("node", order[1], "pending")])


def test_a_subgraph_stops_waiting_when_its_parent_goes_elsewhere(store):
    inner = StateGraph(State).add_node("ask", asks("Go?")).add_edge(START, "ask").compile()
    builder = StateGraph(State).add_node("inner", inner).add_edge(START, "inner")
    graph = builder.compile(EventLogSaver(store))
    graph.invoke({"log": []}, CONFIG)
    (namespace,) = {it.namespace for it in Threads(store).history("t", namespace=None)} - {""}
    assert halts(store, namespace=namespace) == [("ask", "interrupt", "pending")]
    graph.update_state(CONFIG, {"log": ["skipped"]}, as_node="inner")
    assert halts(store, namespace=namespace) == [("ask", "interrupt", "left")]


def test_an_entrypoint_waits_once_and_under_its_own_name(store):
    @task
    def ask(question):
        return interrupt(question)

    @entrypoint(checkpointer=EventLogSaver(store))
    def flow(questions):
        return [ask(question).result() for question in questions]

    for given, asked in ((["A?", "B?"], "A?"), (Command(resume="yes"), "B?")):
        flow.invoke(given, CONFIG)
        state = Threads(store).state("t")
        assert state.next == [*flow.get_state(CONFIG).next] == ["flow"]
        assert [(it.node, it.value, it.status) for it in state.halts] == [
            ("flow", asked, "pending")
        ]
