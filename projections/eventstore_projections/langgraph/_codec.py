"""Values to their stored form and back, through the graph's serializer."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from eventstore import Store
from eventstore_projections.langgraph._internals import (
    MESSAGE_CLASSES,
    DeltaSnapshot,
    TranscriptRef,
)
from eventstore_projections.langgraph._message_cache import (
    NO_RUN,
    CachedMessage,
    MessageCache,
    to_cached,
)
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


class Codec:
    def __init__(self, store: Store, serde: SerializerProtocol) -> None:
        self.serde = serde
        self._messages = MessageCache(store)
        inner = serde.serde if type(serde) is EncryptedSerializer else serde
        # Another serializer may do anything with a message, so it sees each one every time.
        self._remembered = MESSAGE_CLASSES if type(inner) is JsonPlusSerializer else frozenset()
        # What was read may be in plain or under an old key, so it is never written back as it is.
        self._reuses_what_it_read = inner is serde

    def forget(self) -> None:
        self._messages.clear()

    def dump(self, value: Any) -> Value:
        if type(value) is list and value and type(value[0]) not in _NUMBERS:
            return [LIST, self._dump_items(value[:])]  # a node may be changing the list
        if type(value) is DeltaSnapshot:
            return [SNAPSHOT, self.dump(value.value)]
        return self.dump_whole(value)

    def _dump_items(self, items: list[Any]) -> list[Value]:
        run = self._messages.runs.get(self._id_of(items[0])) or NO_RUN
        if not run.matches(items):
            run = NO_RUN
        rest = [*map(self._dump, items[len(run.stored) :])]
        if rest and len(items) > 1:
            self._messages.add_run(run.plus(_leading(cached for _, cached in rest)))
        return run.stored + [stored for stored, _ in rest]

    def dump_whole(self, value: Any) -> Value:
        return self._dump(value)[0]

    def _dump(self, value: Any) -> tuple[Value, CachedMessage | None]:
        cached = None
        if (id := self._id_of(value)) is not None:
            known = self._messages.by_id.get(id)
            if known is not None and known.matches(value):
                return known.stored, known
            cached = to_cached(value)
        stored = serialized(*self.serde.dumps_typed(value))
        if cached is None or not cached.matches(value):  # a node may be changing it right now
            return stored, None
        self._messages.add(cached, stored)
        return stored, cached

    def _id_of(self, value: Any) -> Any:
        """``None`` unless it is a message that can be remembered."""
        return id if type(value) in self._remembered and type(id := value.id) is str else None

    def load(self, stored: Value) -> Any:
        kind, content = typed(stored)
        if kind == LIST:
            return self._load_items(content)
        if kind == PLAIN:
            return content
        if kind == TRANSCRIPT:
            return TranscriptRef(str(stored[2]), len(content))
        if kind == SNAPSHOT:
            return DeltaSnapshot(self.load(content))
        if (cached := self._messages.by_bytes.get(content)) is not None and cached.stored == stored:
            return cached.copy()
        value = self.serde.loads_typed((kind, content))
        if type(value) in self._remembered and (cached := to_cached(value)) is not None:
            self._messages.add(cached, stored, by_id=self._reuses_what_it_read, by_bytes=True)
        return value

    def _load_items(self, stored: list[Value]) -> list[Any]:
        by_bytes = self._messages.by_bytes
        entries = _leading(by_bytes.get(each) if type(each) is bytes else None for each in stored)
        if (run := NO_RUN.plus(entries)).stored != stored[: len(entries)]:
            return [*map(self.load, stored)]
        if self._reuses_what_it_read:
            self._messages.add_run(
                run
            )  # the copies share its text, which makes comparing them quick
        return [*map(CachedMessage.copy, entries), *map(self.load, stored[len(entries) :])]


def _leading(entries: Iterable[Any]) -> list[CachedMessage]:
    """Up to the first ``None``."""
    return [*takewhile(bool, entries)]
