"""Messages that were met before: comparing takes the place of encoding, and copying of decoding.

In a long chat nearly every message is as it was a step ago. So each one's fields are remembered
beside its bytes. Nothing rests on an object's identity: one that was changed in place differs from
its memo, and is encoded again.
"""

from __future__ import annotations

import marshal
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from langchain_core import messages

from eventstore_projections.threads._events import Value, is_plain, typed

T = TypeVar("T")

# Subclasses may have validators, private state or serializers of their own.
MESSAGE_CLASSES = frozenset(
    {messages.AIMessage, messages.HumanMessage, messages.SystemMessage, messages.ToolMessage}
)

_MAX_BYTES = 64 * 1024 * 1024
_MEMO_BYTES = 1500  # what Python spends on a message beyond its text
_RUN_ITEM_BYTES = 24
_MARSHAL_VERSION = 2  # the last whose bytes depend on the value alone

_EMPTY: dict[type, Any] = {list: [], dict: {}}  # compared with, and never handed out

_set = object.__setattr__
_fields_of, _extra_of = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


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


class Memo:
    """A message as it was when ``stored`` was made of it, or it of ``stored``."""

    __slots__ = ("empty", "fields", "fields_set", "frozen", "kind", "stored")

    def __init__(self, message: Any) -> None:
        self.kind = type(message)
        self.fields: dict[str, Any] = {}
        self.stored: Value = b""
        empty: list[Any] = []
        frozen = []
        for name, value in [*message.__dict__.items()]:
            if type(value) in _EMPTY and not value:
                empty.append((name, type(value)))
                value = _EMPTY[type(value)]
            elif value is not None and type(value) is not str:
                value = _Exactly(value)
                frozen.append((name, value.frozen))
            self.fields[name] = value
        self.empty, self.frozen = _shared(tuple(empty)), tuple(frozen)
        self.fields_set = _shared(frozenset(message.__pydantic_fields_set__))

    def matches(self, message: Any) -> bool:
        try:
            is_alike = self.kind is type(message) and self.fields == message.__dict__
        except (ValueError, TypeError):  # a field became something like an array, with its own ==
            return False
        return is_alike and not message.__pydantic_extra__

    def copy(self) -> Any:
        fields = self.fields.copy()
        for name, container in self.empty:
            fields[name] = container()
        for name, frozen in self.frozen:
            fields[name] = marshal.loads(frozen)
        message = object.__new__(self.kind)
        _set(message, "__dict__", fields)
        _set(message, "__pydantic_fields_set__", {*self.fields_set})
        _set(message, "__pydantic_extra__", {})
        _set(message, "__pydantic_private__", None)
        return message


def memo_of(message: Any) -> Memo | None:
    try:
        if message.__pydantic_extra__ or not is_plain(message.__dict__):
            return None
        return Memo(message)
    except (RuntimeError, ValueError):  # a node changed it under our hands
        return None


class Run(NamedTuple):
    """The memos of a list's first messages, in columns: the loops that compare them run in C."""

    kinds: list[type]
    fields: list[dict[str, Any]]
    stored: list[Value]

    def plus(self, memos: list[Memo]) -> Run:
        return Run(
            self.kinds + [memo.kind for memo in memos],
            self.fields + [memo.fields for memo in memos],
            self.stored + [memo.stored for memo in memos],
        )

    def matches(self, items: list[Any]) -> bool:
        """``Memo.matches`` for each."""
        start = items[: len(self.kinds)]
        try:
            is_alike = [*map(type, start)] == self.kinds and [
                *map(_fields_of, start)
            ] == self.fields
        except (ValueError, TypeError):
            return False
        return is_alike and not any(map(_extra_of, start))


NO_RUN = Run([], [], [])


class Memos:
    """It is emptied when full: what is in use soon comes back."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.by_id: dict[str, Memo] = {}
        self.by_bytes: dict[bytes, Memo] = {}
        """Only of messages that were decoded, which can differ from those that were encoded."""
        self.runs: dict[str, Run] = {}
        """By the id of the first message."""
        self._size_bytes = 0

    def add(self, memo: Memo, stored: Value, *, by_id: bool = True) -> None:
        memo.stored = stored
        self._grow(2 * len(typed(stored)[1]) + _MEMO_BYTES)
        if by_id and type(id := memo.fields["id"]) is str:
            self.by_id[id] = memo

    def add_run(self, run: Run) -> None:
        if len(run.kinds) > 1 and type(id := run.fields[0]["id"]) is str:
            self._grow(_RUN_ITEM_BYTES * (len(run.kinds) - len(self.runs.get(id, NO_RUN).kinds)))
            self.runs[id] = run

    def _grow(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        if self._size_bytes > _MAX_BYTES:
            self.clear()
