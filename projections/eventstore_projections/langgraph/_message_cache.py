"""Messages that were met before: comparing takes the place of encoding, and copying of decoding.

In a long chat nearly every message is as it was a step ago. So each one's fields are remembered
beside its bytes. Nothing rests on an object's identity: one that was changed in place differs from
what was cached, and is encoded again.
"""

from __future__ import annotations

import marshal
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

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

    __slots__ = ("empty", "fields", "fields_set", "frozen", "kind", "size_bytes", "stored")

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


class Run(NamedTuple):
    """A list's first messages as cached, in columns: the loops that compare them run in C."""

    kinds: list[type]
    fields: list[dict[str, Any]]
    stored: list[Value]
    size_bytes: int

    def plus(self, entries: list[CachedMessage]) -> Run:
        return Run(
            self.kinds + [cached.kind for cached in entries],
            self.fields + [cached.fields for cached in entries],
            self.stored + [cached.stored for cached in entries],
            self.size_bytes + sum(cached.size_bytes for cached in entries),
        )

    def matches(self, items: list[Any]) -> bool:
        """``CachedMessage.matches`` for each."""
        start = items[: len(self.kinds)]
        try:
            is_alike = [*map(type, start)] == self.kinds and [*map(fields_of, start)] == self.fields
        except (ValueError, TypeError):
            return False
        return is_alike and not any(map(extra_fields_of, start))


NO_RUN = Run([], [], [], 0)


class MessageCache:
    """Three sections of the store's cache. Each is charged in full: it may outlast the others."""

    def __init__(self, store: Store) -> None:
        self.by_id: CacheSection[CachedMessage] = cache_section(store)
        self.by_bytes: CacheSection[CachedMessage] = cache_section(store)
        """Only of messages that were decoded, which can differ from those that were encoded."""
        self.runs: CacheSection[Run] = cache_section(store)
        """By the id of the first message."""

    def clear(self) -> None:
        for section in (self.by_id, self.by_bytes, self.runs):
            section.clear()

    def add(
        self, cached: CachedMessage, stored: Value, *, by_id: bool = True, by_bytes: bool = False
    ) -> None:
        content = typed(stored)[1]
        cached.stored, cached.size_bytes = stored, 2 * len(content) + _MESSAGE_BYTES
        if by_id and type(id := cached.fields["id"]) is str:
            self.by_id.put(id, cached, cached.size_bytes)
        if by_bytes:
            self.by_bytes.put(content, cached, cached.size_bytes)

    def add_run(self, run: Run) -> None:
        if len(run.kinds) > 1 and type(id := run.fields[0]["id"]) is str:
            self.runs.put(id, run, run.size_bytes)
