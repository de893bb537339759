"""A conversation's events. None of this needs the framework that wrote them.

$conversation/<id>    $ItemAdded (the data is the item), $ItemPopped (the data is the offset of the
                      item), $ItemsCleared
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from eventstore import Event, InvalidInputError, NewEvent, Store, stream_name
from eventstore_projections._kit.attribution import attributed

_ADDED, _POPPED, _CLEARED = "$ItemAdded", "$ItemPopped", "$ItemsCleared"


def conversation_stream(id: str) -> str:
    return stream_name("conversation", id)


class Conversation:
    def __init__(self, store: Store, stream: str) -> None:
        self._store = store
        self._stream = stream

    def latest(self, limit: int | None) -> list[Any]:
        events = islice(self._newest_first(), None if limit is None else max(limit, 0))
        return [event.data for event in events][::-1]

    def add(self, items: list[Any]) -> None:
        if not isinstance(items, list | tuple):
            raise InvalidInputError(f"items must be a list, not {type(items).__name__}.")
        meta = attributed()
        self._store.append_many(NewEvent(self._stream, _ADDED, item, meta=meta) for item in items)

    def pop(self) -> Any:
        def pop_last() -> Any:
            if (last := next(self._newest_first(), None)) is None:
                return None
            self._store.append(self._stream, _POPPED, last.offset, meta=attributed())
            return last.data

        return self._store.atomically(pop_last)

    def clear(self) -> None:
        self._store.append(self._stream, _CLEARED, meta=attributed())

    def _newest_first(self) -> Iterator[Event]:
        popped: set[int] = set()
        for event in self._store.read(self._stream, reverse=True):
            if event.type == _CLEARED:
                return
            if event.type == _POPPED:
                popped.add(event.data)
            elif event.offset not in popped:
                yield event
