"""Messages that were met before: comparing takes the place of encoding, and copying of decoding.

In a long chat nearly every message is as it was a step ago. So each one's fields are remembered
beside its bytes. Nothing rests on an object's identity: one that was changed in place differs from
what was cached, and is encoded again.
"""

from __future__ import annotations

import marshal
from functools import lru_cache
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from eventstore import Store
from eventstore.toolkit import CacheSection, cache_section
from eventstore_projections.langgraph._internals import (
    build_message,
    extra_fields_of,
    fields_of,
    fields_set_of,
)
from eventstore_projections.threads._events import Value, is_plain, typed

T = TypeVar("T")

_MESSAGE_BYTES = 800  # what Python spends on a cached message beyond its text
_MARSHAL_VERSION = 2  # the last whose bytes depend on the value alone

_EMPTY: dict[type, Any] = {list: [], dict: {}}  # compared with, and never handed out


@lru_cache(maxsize=256)
def _shared(value: T) -> T:
    """One object for equal values. A long chat's time goes to fetching objects from memory."""
    return value


class _Exactly:
    """A frozen copy of plain data, equal only to data of the same types and order."""

    __slots__ = ("frozen",)

    def __init__(self, value: Any) -> None:
        self.frozen = marshal.dumps(value, _MARSHAL_VERSION)

    def __eq__(self, other: Any) -> bool:
        try:
            return marshal.dumps(other, _MARSHAL_VERSION) == self.frozen
        except ValueError:
            return False


class CachedMessage:
    """A message as it was when ``stored`` was made of it, or it of ``stored``."""

    __slots__ = (
        "__weakref__",
        "empty",
        "fields",
        "fields_set",
        "frozen",
        "kind",
        "size_bytes",
        "stored",
    )

    def __init__(self, message: Any) -> None:
        self.kind = type(message)
        self.fields: dict[str, Any] = {}
        self.stored: Value = b""
        self.size_bytes = 0
        empty: list[Any] = []
        frozen = []
        for name, value in [*fields_of(message).items()]:
            if type(value) in _EMPTY and not value:
                empty.append((name, type(value)))
                value = _EMPTY[type(value)]
            elif value is not None and type(value) is not str:
                value = _Exactly(value)
                frozen.append((name, value.frozen))
            self.fields[name] = value
        self.empty, self.frozen = _shared(tuple(empty)), tuple(frozen)
        self.fields_set = _shared(frozenset(fields_set_of(message)))

    def stands_for(self, stored: Value) -> None:
        self.stored, self.size_bytes = stored, 2 * len(typed(stored)[1]) + _MESSAGE_BYTES

    def matches(self, message: Any) -> bool:
        try:
            is_alike = self.kind is type(message) and self.fields == fields_of(message)
        except (ValueError, TypeError):  # a field became something like an array, with its own ==
            return False
        return is_alike and not extra_fields_of(message)

    def copy(self) -> Any:
        fields = self.fields.copy()
        for name, container in self.empty:
            fields[name] = container()
        for name, frozen in self.frozen:
            fields[name] = marshal.loads(frozen)
        return build_message(self.kind, fields, self.fields_set)


def to_cached(message: Any) -> CachedMessage | None:
    try:
        if extra_fields_of(message) or not is_plain(fields_of(message)):
            return None
        return CachedMessage(message)
    except (RuntimeError, ValueError):  # a node changed it under our hands
        return None


class CachedList(NamedTuple):
    """A list's first messages, in columns: the loops that compare them run in C."""

    messages: list[CachedMessage]
    kinds: list[type]
    fields: list[dict[str, Any]]
    stored: list[Value]
    size_bytes: int
    decoded: int
    """So many of the first came from decoding, and so can stand for what decoding gives."""

    def plus(self, more: list[CachedMessage], *, are_decoded: bool) -> CachedList:
        return CachedList(
            self.messages + more,
            self.kinds + [each.kind for each in more],
            self.fields + [each.fields for each in more],
            self.stored + [each.stored for each in more],
            self.size_bytes + sum(each.size_bytes for each in more),
            self.decoded + len(more) * are_decoded,
        )

    def first(self, count: int) -> CachedList:
        size_bytes = self.size_bytes - sum(each.size_bytes for each in self.messages[count:])
        columns: list[Any] = [column[:count] for column in self[:4]]
        return CachedList._make([*columns, size_bytes, min(count, self.decoded)])

    def matches(self, items: list[Any]) -> bool:
        """``CachedMessage.matches`` for each."""
        start = items[: len(self.kinds)]
        try:
            if [*map(type, start)] != self.kinds or [*map(fields_of, start)] != self.fields:
                return False
        except (ValueError, TypeError):
            return False
        return not any(map(extra_fields_of, start))

    def count_decoded_from(self, stored: list[Value]) -> int:
        """How many of the first were decoded from these very bytes."""
        count = min(self.decoded, len(stored))
        if self.stored[:count] == stored[:count]:
            return count
        return sum(takewhile(bool, map(eq, self.stored, stored)))


NO_LIST = CachedList([], [], [], [], 0, 0)


class MessageCache:
    """All savers of a store share it. A key begins with a token for the serializer.

    The lists are in the store's cache, and own the messages. A message can be found by its id, or
    by the bytes that it was decoded from, for as long as some list holds it.
    """

    def __init__(self, store: Store) -> None:
        self.lists: CacheSection[CachedList] = cache_section(store)
        self.by_id: WeakValueDictionary[tuple[object, str], CachedMessage] = WeakValueDictionary()
        self.by_bytes: WeakValueDictionary[tuple[object, bytes], CachedMessage]
        self.by_bytes = WeakValueDictionary()
