"""Small LangGraph graphs that need no model."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages


def add_batches(messages, batches):
    return add_messages(messages, [message for batch in batches for message in batch])


def delta_state(frequency):
    channel = DeltaChannel(add_batches, snapshot_frequency=frequency)
    return TypedDict("DeltaState", {"messages": Annotated[list, channel]})


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def config(thread_id="t", **values):
    return {"configurable": {"thread_id": thread_id, **values}}


def chain(saver, state, **nodes):
    builder = StateGraph(state).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def reply(state):
    last = state["messages"][-1]
    return {"messages": [AIMessage(f"re: {last.content}", id=f"re-{last.id}")]}


def chat(saver, state=MessagesState):
    return chain(saver, state, reply=reply)


def say(graph, text, to="t", durability="sync"):
    where = config(to) if isinstance(to, str) else to
    message = HumanMessage(str(text), id=f"id-{text}"[:40])
    return graph.invoke({"messages": [message]}, where, durability=durability)


def texts(graph, of="t"):
    values = graph.get_state(config(of) if isinstance(of, str) else of).values
    return [message.content for message in values.get("messages", [])]


def conversation(*said):
    return [text for one in said for text in (str(one), f"re: {one}")]
