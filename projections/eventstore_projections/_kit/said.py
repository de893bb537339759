"""Which messages of a stream are new, for a kind that does not say so itself.

A chat that is saved whole after each turn holds its first message in every version. Many messages
have no id, and a user may well say "yes" twice. So a message is an old one only if the version
before had its like, and those are paired off in order.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from eventstore import Event, Store
from eventstore.toolkit import SparseList, read_distinct
from eventstore_projections._kit.messages import Message, Said, read_messages
from eventstore_projections._kit.selection import Selection, newest_first

_CONTAINERS = frozenset({dict, SparseList, list, tuple})
_COMMON_KEYS = ("user", "system", "developer", "tool", "function")
_NAME_OF_A_CHAT = re.compile("message|msgs|chat|conversation|history|prompt", re.IGNORECASE)


def messages_within(
    value: Any, on_bytes: Callable[[bytes], object] = len, *, is_chat: bool = False
) -> Iterator[Message]:
    """At any depth, in order. A pair such as ``("user", "ana")`` counts only among messages.

    Pairs that may be a mapping count only where a chat is expected: with ``is_chat``, or under a
    key such as ``messages``. ``on_bytes`` is given the bytes outside of messages, which may hide
    others.
    """
    if isinstance(value, dict):
        if found := read_messages(value):
            yield from found
            return
    elif type(value) not in _CONTAINERS:
        if isinstance(value, bytes):
            on_bytes(value)
        return
    elif all(each := [*map(read_messages, value)]) and (is_chat or not may_be_a_mapping(value)):
        yield from chain.from_iterable(each)
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if type(item) in _CONTAINERS or isinstance(item, bytes):
            yield from messages_within(item, on_bytes, is_chat=is_chat or names_a_chat(key))


def names_a_chat(key: Any) -> bool:
    return isinstance(key, str) and _NAME_OF_A_CHAT.search(key) is not None


def may_be_a_mapping(items: Sequence[Any]) -> bool:
    """Such as ``[["user", "ana"]]``. A chat has tuples or dicts, a reply, or a role twice."""
    is_pairs = all(type(it) is list and len(it) == 2 and it[0] in _COMMON_KEYS for it in items)
    return is_pairs and len({it[0] for it in items}) == len(items)


def decoded(value: bytes) -> str | None:
    """``None`` if they are no text. A kind marks what it could not decode by a subclass."""
    try:
        return value.decode() if type(value) is bytes else None
    except UnicodeError:
        return None


def is_alike(one: Message, other: Message) -> bool:
    """Whether they say the same. A framework may have given one of them an id."""
    return (
        one.text == other.text
        and one.role == other.role
        and one.tool_call_id == other.tool_call_id
        and one.tool_calls == other.tool_calls
        and (one.id == other.id or not (one.id and other.id))
    )


def pair_off(messages: Iterable[Message], earlier: Sequence[Said]) -> Iterator[Said | None]:
    """For each message, the next of ``earlier`` that is alike."""
    start = 0
    for message in messages:
        places = (n for n in range(start, len(earlier)) if is_alike(earlier[n].message, message))
        if (place := next(places, None)) is not None:
            start = place + 1
        yield None if place is None else earlier[place]


def streams_with_messages(
    store: Store, streams: list[str], read: Callable[[Event], Iterable[Message] | None]
) -> list[str]:
    """Most have none, and this finds that out at the cost of their distinct content."""
    offsets, is_selected = newest_first(store, Selection(streams), 0, store.head)
    found: set[str] = set()
    for event in read_distinct(
        store, offsets, wanted=lambda event: event.stream not in found and is_selected(event)
    ):
        if any(read(event) or ()):
            found.add(event.stream)
    return [stream for stream in streams if stream in found]


def said_in(
    events: Iterable[Event],
    read: Callable[[Event], Iterable[Message] | None],
    has_versions: bool | None,
) -> list[Said]:
    """``read`` gives an event's messages, or ``None`` if it has no data."""
    everything: list[Said] = []
    held: list[Said] = []
    for event in events:
        messages = [*((found := read(event)) or ())]
        earlier = held if has_versions or (has_versions is None and grew(held, messages)) else []
        pairs = [*pair_off(messages, earlier)]
        for said in earlier:
            said.status = "removed"
        if messages or (has_versions and found is not None):
            held = []
        for message, known in zip(messages, pairs, strict=True):
            held.append(known or Said(message, event.offset, event.time))
            held[-1].status = "current"
            if known is None:
                everything.append(held[-1])
    return everything


def grew(held: list[Said], messages: list[Message]) -> bool:
    """Whether these are the same chat again, with more."""
    return len(held) < len(messages) and all(map(is_alike, (it.message for it in held), messages))
