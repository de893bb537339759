"""Values to their stored form and back, through the graph's serializer."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from eventstore import Store
from eventstore.toolkit import store_local
from eventstore_projections.langgraph._internals import (
    MESSAGE_CLASSES,
    DeltaSnapshot,
    TranscriptRef,
)
from eventstore_projections.langgraph._message_cache import (
    NO_LIST,
    CachedList,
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
        self._cache = store_local(store, MessageCache, partial(MessageCache, store))
        inner = serde.serde if type(serde) is EncryptedSerializer else serde
        # Another serializer may do anything with a message, so it sees each one every time.
        self._remembered = MESSAGE_CLASSES if type(inner) is JsonPlusSerializer else frozenset()
        # An encrypting saver never writes back what it read, or what another saver encrypted: that
        # may be in plain or under an old key. So it has two tokens of its own.
        is_shared = type(serde) is JsonPlusSerializer
        self._writing, self._reading = (serde, serde) if is_shared else (object(), object())

    def forget(self) -> None:
        self._cache.lists.clear()

    def dump(self, value: Any) -> Value:
        if type(value) is list and value and type(value[0]) not in _NUMBERS:
            return [LIST, self._dump_items(value[:])]  # a node may be changing the list
        if type(value) is DeltaSnapshot:
            return [SNAPSHOT, self.dump(value.value)]
        return self.dump_whole(value)

    def dump_whole(self, value: Any) -> Value:
        return self._dump_items([value])[0]

    def _dump_items(self, items: list[Any]) -> list[Value]:
        key = self._key(self._writing, items)
        known = self._cache.lists.get(key)
        if known is None or not known.matches(items):
            known = NO_LIST
        rest = [*map(self._dump, items[len(known.stored) :])]
        self._keep(key, known, [cached for _, cached in rest], are_decoded=False)
        return known.stored + [stored for stored, _ in rest]

    def _dump(self, value: Any) -> tuple[Value, CachedMessage | None]:
        cached = None
        if (id := self._id_of(value)) is not None:
            known = self._cache.by_id.get((self._writing, id))
            if known is not None and known.matches(value):
                return known.stored, known
            cached = to_cached(value)
        stored = serialized(*self.serde.dumps_typed(value))
        if cached is None or not cached.matches(value):  # a node may be changing it right now
            return stored, None
        cached.stands_for(stored)
        self._cache.by_id[self._writing, id] = cached
        return stored, cached

    def _id_of(self, value: Any) -> Any:
        """``None`` unless it is a message that can be remembered."""
        return id if type(value) in self._remembered and type(id := value.id) is str else None

    def _key(self, token: object, items: list[Any]) -> tuple[object, ...]:
        """Two ids, since many threads may begin with one system message."""
        return token, *map(self._id_of, items[:2])

    def _keep(
        self,
        key: tuple[object, ...],
        known: CachedList,
        more: list[CachedMessage | None],
        are_decoded: bool,
    ) -> None:
        if leading := _leading(more):
            grown = known.plus(leading, are_decoded=are_decoded)
            self._cache.lists.put(key, grown, grown.size_bytes)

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
        return self._load_items([stored])[0]

    def _load_items(self, stored: list[Value]) -> list[Any]:
        start = [*map(self._load, stored[:2])]
        key = self._key(self._reading, [value for value, _ in start])
        known = self._cache.lists.get(key) or NO_LIST
        count = known.count_decoded_from(stored)
        rest = [*start[count:], *map(self._load, stored[max(count, 2) :])]
        if rest:
            self._keep(key, known.first(count), [cached for _, cached in rest], are_decoded=True)
        return [*map(CachedMessage.copy, known.messages[:count]), *(value for value, _ in rest)]

    def _load(self, stored: Value) -> tuple[Any, CachedMessage | None]:
        kind, content = typed(stored)
        cached = self._cache.by_bytes.get((self._reading, content))
        if cached is not None and cached.stored == stored:
            return cached.copy(), cached
        value = self.serde.loads_typed((kind, content))
        if type(value) not in self._remembered or (cached := to_cached(value)) is None:
            return value, None
        cached.stands_for(stored)
        self._cache.by_bytes[self._reading, content] = cached
        if (id := self._id_of(value)) is not None:
            self._cache.by_id[self._reading, id] = cached
        return value, cached


def _leading(entries: Iterable[Any]) -> list[CachedMessage]:
    """Up to the first ``None``."""
    return [*takewhile(bool, entries)]
