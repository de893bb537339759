"""Appending a whole thread, which may be too large for one commit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from eventstore import NewEvent, Store

_BATCH_BYTES = 16 * 1024 * 1024
_BATCH_EVENTS = 1000


def append_in_batches(store: Store, events: Iterable[NewEvent], version: int) -> None:
    """Append to one stream, which must be at ``version``. After a failure, take them back."""
    appended: list[int] = []
    try:
        for batch in _batches(events):
            batch[0].expected_version = version + len(appended)
            appended += [event.offset for event in store.append_many(batch)]
    except BaseException:
        if appended:
            store.erase(offsets=appended, reason="unfinished copy")
        raise


def _batches(events: Iterable[NewEvent]) -> Iterator[list[NewEvent]]:
    batch: list[NewEvent] = []
    size_bytes = 0
    for event in events:
        batch.append(event)
        size_bytes += event.size_bytes
        if size_bytes >= _BATCH_BYTES or len(batch) >= _BATCH_EVENTS:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch
