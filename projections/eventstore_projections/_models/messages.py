"""LangChain's messages in a field, and LangGraph's ``add_messages`` as its reducer.

That reducer draws a random id for each message that has none. In a fold the ids would differ with
each replay, and a later update that names one would miss. So they are made from the event's id.
LangChain is imported only for a model that uses it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, get_args
from uuid import NAMESPACE_OID, uuid5

_REMOVE_ALL = "__remove_all__"
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


def is_add_messages(reducer: object) -> bool:
    is_its = getattr(reducer, "__module__", None) == "langgraph.graph.message"
    return is_its and getattr(reducer, "__name__", "").endswith("add_messages")


def names_any_message(annotation: Any) -> bool:
    """Whether it has ``BaseMessage``, which by itself would not give an ``AIMessage`` back."""
    if isinstance(annotation, type) and annotation.__module__ == "langchain_core.messages.base":
        return annotation.__name__ == "BaseMessage"
    return any(map(names_any_message, get_args(annotation)))


def revived(value: Any) -> Any:
    """With each stored message, alone or in a list, as its own class again."""
    if type(value) in (list, tuple):
        return type(value)(map(revived, value))
    if type(value) is not dict or not {"type", "response_metadata"} <= value.keys():
        return value
    from langchain_core.messages import messages_from_dict

    try:
        return messages_from_dict([{"type": value["type"], "data": value}])[0]
    except ValueError:  # a class of the user's own, which the field's type must name
        return value


def as_messages(value: Any, seed: str) -> list[Any]:
    """Any form that ``add_messages`` takes, as a list of messages that have ids."""
    from langchain_core.messages import convert_to_messages, message_chunk_to_message

    given = convert_to_messages(value if isinstance(value, list) else [value])
    messages = [message_chunk_to_message(message) for message in given]
    _give_ids([message for message in messages if message.id is None], seed)
    return messages


def ids_in(messages: Any) -> set[object]:
    is_list = isinstance(messages, list | tuple)
    return {getattr(message, "id", None) for message in messages} if is_list else set()


def replace_drawn_ids(result: Any, known: set[object], update: str, seed: str) -> None:
    """After a reducer that calls ``add_messages``. ``update`` is the text of what it was given."""
    if drawn := ids_in(result) - known:
        drawn = {id for id in drawn if _RANDOM_ID.fullmatch(str(id)) and str(id) not in update}
        _give_ids([message for message in result if getattr(message, "id", None) in drawn], seed)


def _give_ids(messages: list[Any], seed: str) -> None:
    for number, message in enumerate(messages):
        message.id = str(uuid5(NAMESPACE_OID, ascii((seed, number))))


def is_removal(message: Any) -> bool:
    return getattr(message, "type", None) == "remove"


def merge(by_id: dict[str, Any], messages: Iterable[Any], *, must_find: bool) -> None:
    """What ``add_messages`` does, in place, and at the cost of the update alone."""
    removed: set[str] = set()
    for message in messages:
        if not is_removal(message):
            by_id[message.id] = message
            removed.discard(message.id)
        elif message.id == _REMOVE_ALL:
            by_id.clear()
            removed.clear()
        elif message.id in by_id:
            removed.add(message.id)
        elif must_find:
            raise ValueError(f"there is no message with the id {message.id!r} to remove")
    for id in removed:
        del by_id[id]
