"""Messages that were met before: comparing takes the place of encoding, and copying of decoding.

In a long chat nearly every message is as it was a step ago. So each one's fields are remembered
beside its bytes. Nothing rests on an object's identity: one that was changed in place differs from
its memo, and is encoded again.
"""

from __future__ import annotations

import marshal
from itertools import takewhile
from operator import attrgetter, itemgetter
from typing import Any

from langchain_core import messages

from eventstore_projections.threads._events import Value, is_plain, typed

# Subclasses may have validators, private state or serializers of their own.
MESSAGE_CLASSES = frozenset(
    {messages.AIMessage, messages.HumanMessage, messages.SystemMessage, messages.ToolMessage}
)

_MAX_BYTES = 64 * 1024 * 1024
_MEMO_BYTES = 1500  # what Python spends on a message beyond its text
_MARSHAL_VERSION = 2  # the last whose bytes depend on the value alone

_set = object.__setattr__
_fields_of, _extra_of = attrgetter("__dict__"), attrgetter("__pydantic_extra__")
_kind, _fields, _stored = attrgetter("kind"), attrgetter("fields"), attrgetter("stored")
_id = itemgetter("id")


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
        self.fields_set = set(message.__pydantic_fields_set__)
        self.fields: dict[str, Any] = {}
        self.empty: list[tuple[str, type]] = []
        self.frozen: list[tuple[str, bytes]] = []
        self.stored: Value = b""
        for name, value in [*message.__dict__.items()]:
            if type(value) in (list, dict) and not value:
                self.empty.append((name, type(value)))
                value = type(value)()
            elif value is not None and type(value) is not str:
                value = _Exactly(value)
                self.frozen.append((name, value.frozen))
            self.fields[name] = value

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
        _set(message, "__pydantic_fields_set__", self.fields_set.copy())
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


class Memos:
    """It is emptied when full: what is in use soon comes back."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.by_id: dict[str, Memo] = {}
        self.by_bytes: dict[bytes, Memo] = {}
        """Only of messages that were decoded, which can differ from those that were encoded."""
        self._size_bytes = 0

    def add(self, memo: Memo, stored: Value) -> None:
        memo.stored = stored
        self._size_bytes += 2 * len(typed(stored)[1]) + _MEMO_BYTES
        if self._size_bytes > _MAX_BYTES:
            self.clear()
        if type(id := memo.fields["id"]) is str:
            self.by_id[id] = memo

    def unchanged_start(self, items: list[Any]) -> list[Value]:
        """The stored form of a list's messages up to the first new one, unless one has changed.

        It is ``Memo.matches`` for each, in loops that run in C.
        """
        kinds = [*map(type, items)]
        if not self.by_id or not MESSAGE_CLASSES.issuperset(kinds):
            return []
        fields = [*map(_fields_of, items)]
        try:
            memos = [*takewhile(bool, map(self.by_id.get, map(_id, fields)))]
            is_alike = [*map(_fields, memos)] == fields[: len(memos)]
        except (KeyError, TypeError, ValueError):
            return []
        is_alike = is_alike and [*map(_kind, memos)] == kinds[: len(memos)]
        return [*map(_stored, memos)] if is_alike and not any(map(_extra_of, items)) else []
