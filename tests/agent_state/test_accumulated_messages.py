"""LangGraph's state classes as an accumulator's model."""

import operator
from collections.abc import Sequence
from typing import Annotated, TypedDict

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)
from langgraph.graph import MessagesState, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES

import eventstore
from eventstore import InvalidValueError
from eventstore_projections import Accumulator


class Untyped(TypedDict):
    messages: Annotated[list, add_messages]


class OfTheBase(TypedDict):
    messages: Annotated[Sequence[BaseMessage], add_messages]


class AsPydantic(pydantic.BaseModel):
    messages: Annotated[list[AnyMessage], add_messages] = []


class Trimmed(TypedDict):
    messages: Annotated[list[AnyMessage], lambda old, new: add_messages(old, new)[-100:]]


CALL = AIMessage(
    "",
    id="call",
    tool_calls=[{"name": "search", "args": {"q": 1}, "id": "c1"}],
    usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
)
RESULT = ToolMessage("found", tool_call_id="c1", id="result", artifact={"rows": (1, 2)})


def messages_of(accumulator, at=None):
    return dict(accumulator.get(at))["messages"]


@pytest.mark.parametrize("model", [MessagesState, Untyped, OfTheBase, AsPydantic, Trimmed])
def test_messages_come_back_as_they_went_in_with_ids_that_last(store, path, model):
    chat = Accumulator(store, "chat", model)
    chat.update(messages=[HumanMessage("one"), CALL])
    chat.update(messages=RESULT)
    for loose in ("two", ("user", "three"), [{"role": "user", "content": "four"}]):
        chat.update(messages=loose)
    said = messages_of(chat)
    assert said[1:3] == [CALL, RESULT]
    assert [type(message) for message in said[3:]] == [HumanMessage] * 3
    assert len({message.id for message in said} - {None}) == 6
    chat.update(messages=[RemoveMessage(said[0].id), HumanMessage("2", id=said[3].id)])
    expected = [CALL, RESULT, HumanMessage("2", id=said[3].id), *said[4:]]
    for _ in ("by a replay", "from a snapshot"):
        with eventstore.open(path, readonly=True) as reader:
            assert messages_of(Accumulator(reader, "chat", model)) == expected
        store.snapshot(chat._fold)
    assert store.verify().ok
    for bad in (RemoveMessage("unknown"), 5, {"content": "no role"}):
        with pytest.raises(InvalidValueError, match="messages"):
            chat.update(messages=[bad])
    assert messages_of(chat) == expected


def test_a_field_of_base_messages_gives_each_its_own_class(store):
    class State(TypedDict):
        messages: Annotated[Sequence[BaseMessage], operator.add]
        last: BaseMessage

    chat = Accumulator(store, "chat", State)
    chat.update(messages=[HumanMessage("one")])
    chat.update(messages=[CALL], last=RESULT)
    assert chat.get() == {"messages": [HumanMessage("one"), CALL], "last": RESULT}


def test_a_message_that_was_removed_may_also_be_erased(store):
    chat = Accumulator(store, "chat", MessagesState)
    first = chat.update(messages=CALL)
    chat.update(messages=[RESULT, RemoveMessage("call")])
    store.erase(offsets=[first.offset])
    assert messages_of(chat) == [RESULT]


ids = st.sampled_from("abc")
texts = st.sampled_from("xy")
said = st.builds(lambda text, id: HumanMessage(text, id=id), texts, ids) | ids.map(RemoveMessage)
cleared = st.just([RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("new", id="a")])


@given(st.lists(st.lists(said, max_size=3) | cleared, max_size=5))
def test_updates_are_merged_as_add_messages_merges_them(store, updates):
    chat, expected = Accumulator(store, f"chat-{store.head}", MessagesState), []
    for update in updates:
        try:
            expected = add_messages(expected, update)
        except ValueError:
            with pytest.raises(InvalidValueError, match="no message with the id"):
                chat.update(messages=update)
        else:
            chat.update(messages=update)
    assert messages_of(chat) == expected
