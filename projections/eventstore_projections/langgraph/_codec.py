"""Values to their stored form and back, through the graph's serializer.

In a long chat nearly every message is as it was a step ago. So the codec remembers each message's
fields beside its bytes: comparing takes the place of encoding, and copying that of decoding.
Nothing rests on an object's identity, so a message that was changed in place is encoded again.
"""

from __future__ import annotations

import marshal
from typing import Any

from langchain_core import messages
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef

from eventstore_projections.threads._events import (
    LIST,
    PLAIN,
    SNAPSHOT,
    TRANSCRIPT,
    Value,
    is_plain,
    serialized,
    typed,
)

_MAX_REMEMBERED_BYTES = 64 * 1024 * 1024
_MEMO_BYTES = 1500  # what Python spends on a message beyond its text
_MARSHAL_VERSION = 2  # the last whose bytes depend on the value alone
_NUMBERS = (int, float, bool)
# Subclasses may have validators, private state or serializers of their own.
_MESSAGE_CLASSES = frozenset(
    {messages.AIMessage, messages.HumanMessage, messages.SystemMessage, messages.ToolMessage}
)

_set = object.__setattr__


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


class _Memo:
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


class Codec:
    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        inner = serde.serde if type(serde) is EncryptedSerializer else serde
        # Another serializer may do anything with a message, so it sees each one every time.
        self._remembered = _MESSAGE_CLASSES if type(inner) is JsonPlusSerializer else frozenset()
        self.forget()

    def forget(self) -> None:
        self._by_id: dict[str, _Memo] = {}
        self._by_bytes: dict[bytes, _Memo] = {}
        self._size_bytes = 0

    def dump(self, value: Any) -> Value:
        if type(value) is list and value and type(value[0]) not in _NUMBERS:
            return [LIST, [*map(self.dump_whole, value[:])]]
        if type(value) is _DeltaSnapshot:
            return [SNAPSHOT, self.dump(value.value)]
        return self.dump_whole(value)

    def dump_whole(self, value: Any) -> Value:
        memo = None
        if type(value) in self._remembered and type(id := value.id) is str:
            known = self._by_id.get(id)
            if known is not None and known.matches(value):
                return known.stored
            memo = _memo_of(value)
        stored = serialized(*self.serde.dumps_typed(value))
        if memo is not None and memo.matches(value):  # a node may be changing it right now
            self._remember(memo, stored)
        return stored

    def load(self, stored: Value) -> Any:
        kind, content = typed(stored)
        if kind == LIST:
            return [*map(self.load, content)]
        if kind == PLAIN:
            return content
        if kind == TRANSCRIPT:
            return _TranscriptRef(str(stored[2]), len(content))
        if kind == SNAPSHOT:
            return _DeltaSnapshot(self.load(content))
        if (memo := self._by_bytes.get(content)) is not None and memo.stored == stored:
            return memo.copy()
        value = self.serde.loads_typed((kind, content))
        if type(value) in self._remembered and (memo := _memo_of(value)) is not None:
            self._remember(memo, stored)
            self._by_bytes[content] = memo
        return value

    def _remember(self, memo: _Memo, stored: Value) -> None:
        """It is emptied when full: what is in use soon comes back."""
        memo.stored = stored
        self._size_bytes += 2 * len(typed(stored)[1]) + _MEMO_BYTES
        if self._size_bytes > _MAX_REMEMBERED_BYTES:
            self.forget()
        if type(id := memo.fields["id"]) is str:
            self._by_id[id] = memo


def _memo_of(message: Any) -> _Memo | None:
    try:
        if message.__pydantic_extra__ or not is_plain(message.__dict__):
            return None
        return _Memo(message)
    except (RuntimeError, ValueError):  # a node changed it under our hands
        return None
