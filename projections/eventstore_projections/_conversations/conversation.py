"""A conversation that is a list of items, as the OpenAI Agents SDK keeps it.

$conversation/<id>    $ItemAdded (the data is the item), $ItemPopped (the data is the offset of the
                      item), $ItemsCleared
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from eventstore import Event, InvalidInputError, NewEvent, Store, stream_name
from eventstore.toolkit import IN_A_THREAD, Steps, read_together, steps_of, stepwise
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.messages import Said, read_messages

ADDED, POPPED, CLEARED = "$ItemAdded", "$ItemPopped", "$ItemsCleared"


def conversation_stream(id: str) -> str:
    return stream_name("conversation", id)


def said_in_list(store: Store, stream: str) -> Iterator[Said]:
    events = list(store.read(stream))
    held = {event.offset for event in Conversation(store, stream).newest_first()}
    for event in events:
        for message in read_messages(event.data):
            is_held = event.offset in held
            yield Said(message, event.offset, event.time, "current" if is_held else "removed")


class Conversation:
    def __init__(self, store: Store, stream: str) -> None:
        self._store = store
        self._stream = stream

    def latest(self, limit: int | None) -> list[Any]:
        """As in SQLite, a negative limit is none."""
        if not isinstance(limit, int | None):
            raise InvalidInputError(f"limit must be a whole number or None, not {limit!r:.50}.")
        most = limit if limit is not None and limit >= 0 else None
        events = read_together(self._store, lambda: [*islice(self.newest_first(), most)])
        return [event.data for event in reversed(events)]

    @stepwise
    def add(self, items: Iterable[Any] | None) -> Steps[None]:
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | None):
            raise InvalidInputError(f"items must be a list, not {type(items).__name__}.")
        yield IN_A_THREAD
        meta = attributed(self._store)
        if events := [NewEvent(self._stream, ADDED, item, meta=meta) for item in items or ()]:
            yield from steps_of(self._store.append_many)(events, data=False)

    def pop(self) -> Any:
        def pop_last() -> Any:
            if (last := next(self.newest_first(), None)) is None:
                return None
            self._store.append(self._stream, POPPED, last.offset, meta=attributed(self._store))
            return last.data

        return self._store.atomically(pop_last)

    @stepwise
    def clear(self) -> Steps[None]:
        yield IN_A_THREAD
        yield from steps_of(self._store.append)(self._stream, CLEARED, meta=attributed(self._store))

    def newest_first(self) -> Iterator[Event]:
        popped: set[int] = set()
        for event in self._store.read(self._stream, reverse=True):
            if event.type == CLEARED:
                return
            if event.type == POPPED:
                popped.add(event.data)
            elif event.offset not in popped and event.data is not None:
                yield event
