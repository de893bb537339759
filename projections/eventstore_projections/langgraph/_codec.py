"""Values to their stored form and back, through the graph's serializer."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import takewhile
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef

from eventstore_projections.langgraph._memos import MESSAGE_CLASSES, NO_RUN, Memo, Memos, memo_of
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
        self._memos = Memos()
        inner = serde.serde if type(serde) is EncryptedSerializer else serde
        # Another serializer may do anything with a message, so it sees each one every time.
        self._remembered = MESSAGE_CLASSES if type(inner) is JsonPlusSerializer else frozenset()
        # What was read may be in plain or under an old key, so it is never written back as it is.
        self._reuses_what_it_read = inner is serde

    def forget(self) -> None:
        self._memos.clear()

    def dump(self, value: Any) -> Value:
        if type(value) is list and value and type(value[0]) not in _NUMBERS:
            return [LIST, self._dump_items(value[:])]  # a node may be changing the list
        if type(value) is _DeltaSnapshot:
            return [SNAPSHOT, self.dump(value.value)]
        return self.dump_whole(value)

    def _dump_items(self, items: list[Any]) -> list[Value]:
        run = self._memos.runs.get(self._id_of(items[0]), NO_RUN)
        if not run.matches(items):
            run = NO_RUN
        rest = [*map(self._dump, items[len(run.stored) :])]
        if rest and len(items) > 1:
            self._memos.add_run(run.plus(_leading(memo for _, memo in rest)))
        return run.stored + [stored for stored, _ in rest]

    def dump_whole(self, value: Any) -> Value:
        return self._dump(value)[0]

    def _dump(self, value: Any) -> tuple[Value, Memo | None]:
        memo = None
        if (id := self._id_of(value)) is not None:
            known = self._memos.by_id.get(id)
            if known is not None and known.matches(value):
                return known.stored, known
            memo = memo_of(value)
        stored = serialized(*self.serde.dumps_typed(value))
        if memo is None or not memo.matches(value):  # a node may be changing it right now
            return stored, None
        self._memos.add(memo, stored)
        return stored, memo

    def _id_of(self, value: Any) -> Any:
        """``None`` unless it is a message that can be remembered."""
        return id if type(value) in self._remembered and type(id := value.id) is str else None

    def load(self, stored: Value) -> Any:
        kind, content = typed(stored)
        if kind == LIST:
            with _collector_paused() if len(content) >= _LONG_LIST else nullcontext():
                return self._load_items(content)
        if kind == PLAIN:
            return content
        if kind == TRANSCRIPT:
            return _TranscriptRef(str(stored[2]), len(content))
        if kind == SNAPSHOT:
            return _DeltaSnapshot(self.load(content))
        if (memo := self._memos.by_bytes.get(content)) is not None and memo.stored == stored:
            return memo.copy()
        value = self.serde.loads_typed((kind, content))
        if type(value) in self._remembered and (memo := memo_of(value)) is not None:
            self._memos.add(memo, stored, by_id=self._reuses_what_it_read)
            self._memos.by_bytes[content] = memo
        return value

    def _load_items(self, stored: list[Value]) -> list[Any]:
        by_bytes = self._memos.by_bytes
        memos = _leading(by_bytes.get(each) if type(each) is bytes else None for each in stored)
        if (run := NO_RUN.plus(memos)).stored != stored[: len(memos)]:
            return [*map(self.load, stored)]
        if self._reuses_what_it_read:
            self._memos.add_run(run)  # the copies share its text, which makes comparing them quick
        return [*map(Memo.copy, memos), *map(self.load, stored[len(memos) :])]


def _leading(memos: Iterable[Any]) -> list[Memo]:
    """Up to the first ``None``."""
    return [*takewhile(bool, memos)]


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
