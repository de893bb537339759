"""A conversation's events. None of this needs the framework that wrote them.

$conversation/<id>    $ItemAdded (the data is the item), $ItemPopped (the data is the offset of the
                      item), $ItemsCleared
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any

from eventstore import Event, InvalidInputError, NewEvent, Store, stream_name
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.idle import drop_idle
from eventstore_projections._kit.kind import Pruner

ADDED, POPPED, CLEARED = "$ItemAdded", "$ItemPopped", "$ItemsCleared"


def conversation_stream(id: str) -> str:
    return stream_name("conversation", id)


def drop_idle_conversations(pruner: Pruner, age: timedelta) -> None:
    def clear(store: Store, lasts: list[Event]) -> None:
        store.append_many(NewEvent(e.stream, CLEARED) for e in lasts if e.type != CLEARED)

    drop_idle(pruner, "$conversations", conversation_stream(""), age, clear)


class Conversation:
    def __init__(self, store: Store, stream: str) -> None:
        self._store = store
        self._stream = stream

    def latest(self, limit: int | None) -> list[Any]:
        """As in SQLite, a negative limit is none."""
        if not isinstance(limit, int | None):
            raise InvalidInputError(f"limit must be a whole number or None, not {limit!r:.50}.")
        events = islice(self.newest_first(), limit if limit is not None and limit >= 0 else None)
        return [event.data for event in events][::-1]

    def add(self, items: Iterable[Any] | None) -> None:
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | None):
            raise InvalidInputError(f"items must be a list, not {type(items).__name__}.")
        meta = attributed(self._store)
        if events := [NewEvent(self._stream, ADDED, item, meta=meta) for item in items or ()]:
            self._store.append_many(events, data=False)

    def pop(self) -> Any:
        def pop_last() -> Any:
            if (last := next(self.newest_first(), None)) is None:
                return None
            self._store.append(self._stream, POPPED, last.offset, meta=attributed(self._store))
            return last.data

        return self._store.atomically(pop_last)

    def clear(self) -> None:
        self._store.append(self._stream, CLEARED, meta=attributed(self._store))

    def newest_first(self) -> Iterator[Event]:
        popped: set[int] = set()
        for event in self._store.read(self._stream, reverse=True):
            if event.type == CLEARED:
                return
            if event.type == POPPED:
                popped.add(event.data)
            elif event.offset not in popped and event.data is not None:
                yield event
