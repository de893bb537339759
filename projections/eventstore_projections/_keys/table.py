"""Finding and writing the events of keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import chain

from eventstore import Event, NewEvent, Store
from eventstore.toolkit import IN_A_THREAD, Steps, steps_of, stepwise
from eventstore_projections._keys.events import (
    SAVED,
    KeyChange,
    is_live,
    key_stream,
    namespace_prefixes,
)
from eventstore_projections._keys.retention import KEY_EXPIRY
from eventstore_projections._kit.deadlines import EXPIRES_AT
from eventstore_projections._kit.expiry import Sweeper
from eventstore_projections._kit.selection import Selection

Saves = Callable[[str], Iterator[KeyChange]]
"""Given a prefix of streams, the save behind each of those keys that has a value."""


class KeyTable:
    restored_meta: tuple[str, ...] = (EXPIRES_AT,)
    """The metadata that belongs to a value, and so comes back with it in a restore."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def live(
        self, stream: str, offset: int | None, time: datetime | None, data: bool
    ) -> Event | None:
        """The save that gives a key its value at an offset and a time, or now."""
        event = self.store.last(stream, offset, data=data)
        if event is None or event.type != SAVED:
            return None
        is_lasting = EXPIRES_AT not in event.meta
        return event if is_lasting or is_live(event, time or self.store.now()) else None

    def current(self, namespace: str | None, nested: bool, saves: Saves) -> Iterator[KeyChange]:
        return chain.from_iterable(map(saves, namespace_prefixes(namespace, nested=nested)))

    def streams(self, key: str | None, namespace: str) -> list[str]:
        """Where a key's history is; or with ``None``, that of a namespace and of all below it."""
        if key is None:
            return [name for p in namespace_prefixes(namespace) for name in self.store.streams(p)]
        stream = key_stream(key, namespace)
        return [stream] if self.store.version(stream) else []

    def select(self, key: str | None, namespace: str) -> Selection:
        """What erasing the same takes."""
        return Selection(KeyTable.streams(self, key, namespace))

    @stepwise
    def write(self, events: Iterable[NewEvent]) -> Steps[list[Event]]:
        """Append saves and deletes, and any other events, in one commit."""
        appended = yield from steps_of(self.store.append_many)(events)
        if short_term := [event.size_bytes for event in appended if EXPIRES_AT in event.meta]:
            yield IN_A_THREAD
            Sweeper.of(self.store, KEY_EXPIRY).wrote(sum(short_term))
        return appended
