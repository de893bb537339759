"""Values to their stored form and back, through the graph's serializer."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef

from eventstore_projections.langgraph._memos import MESSAGE_CLASSES, Memos, memo_of
from eventstore_projections.threads._events import (
    LIST,
    PLAIN,
    SNAPSHOT,
    TRANSCRIPT,
    Value,
    serialized,
    typed,
)

_NUMBERS = (int, float, bool)
_LONG_LIST = 100


class Codec:
    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self.memos = Memos()
        inner = serde.serde if type(serde) is EncryptedSerializer else serde
        # Another serializer may do anything with a message, so it sees each one every time.
        self._remembered = MESSAGE_CLASSES if type(inner) is JsonPlusSerializer else frozenset()

    def dump(self, value: Any) -> Value:
        if type(value) is list and value and type(value[0]) not in _NUMBERS:
            items = value[:]  # a node may be changing the list
            stored = self.memos.unchanged_start(items) if len(items) > 1 else []
            stored += map(self.dump_whole, items[len(stored) :])
            return [LIST, stored]
        if type(value) is _DeltaSnapshot:
            return [SNAPSHOT, self.dump(value.value)]
        return self.dump_whole(value)

    def dump_whole(self, value: Any) -> Value:
        memo = None
        if type(value) in self._remembered and type(id := value.id) is str:
            known = self.memos.by_id.get(id)
            if known is not None and known.matches(value):
                return known.stored
            memo = memo_of(value)
        stored = serialized(*self.serde.dumps_typed(value))
        if memo is not None and memo.matches(value):  # a node may be changing it right now
            self.memos.add(memo, stored)
        return stored

    def load(self, stored: Value) -> Any:
        kind, content = typed(stored)
        if kind == LIST:
            if len(content) < _LONG_LIST:
                return [*map(self.load, content)]
            with _collector_paused():
                return [*map(self.load, content)]
        if kind == PLAIN:
            return content
        if kind == TRANSCRIPT:
            return _TranscriptRef(str(stored[2]), len(content))
        if kind == SNAPSHOT:
            return _DeltaSnapshot(self.load(content))
        if (memo := self.memos.by_bytes.get(content)) is not None and memo.stored == stored:
            return memo.copy()
        value = self.serde.loads_typed((kind, content))
        if type(value) in self._remembered and (memo := memo_of(value)) is not None:
            self.memos.add(memo, stored)
            self.memos.by_bytes[content] = memo
        return value


_pauses: list[None] = []


@contextmanager
def _collector_paused() -> Iterator[None]:
    """For making thousands of objects that are no garbage.

    The collections that they would set off move them to the oldest generation, which then has to be
    swept, with the program's whole heap, every few turns of a chat.
    """
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.clear()


os.register_at_fork(after_in_child=lambda: gc.enable() if _pauses else None)
