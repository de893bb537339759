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

OnPruned = Callable[[str], object] | None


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

    def current(
        self,
        namespace: str | None,
        nested: bool,
        offset: int,
        time: datetime,
        data: bool,
        on_pruned: OnPruned,
    ) -> Iterator[KeyChange]:
        prefixes = namespace_prefixes(namespace, nested=nested)
        return chain.from_iterable(self._saves(p, offset, time, data, on_pruned) for p in prefixes)

    def _saves(
        self, prefix: str, offset: int, time: datetime, data: bool, on_pruned: OnPruned
    ) -> Iterator[KeyChange]:
        events = self.store.latest(prefix, offset, data=data, on_pruned=on_pruned)
        return (KeyChange.from_event(event) for event in events if is_live(event, time))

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
