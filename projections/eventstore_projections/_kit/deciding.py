"""Appending to a stream what its present state calls for, in a commit that is shared."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress

from eventstore import Event, NewEvent, Store, VersionConflictError
from eventstore.toolkit import IN_A_THREAD, Condition, Steps, append_if, read_together


def append_decided(
    store: Store,
    stream: str,
    decide: Callable[[], list[NewEvent]],
    unless_types: Collection[str] | None = None,
) -> Steps[list[Event]]:
    """Append what ``decide`` returns, which may only read. The events come back without data.

    It runs without the write lock, and the commit checks that the stream has had no event since, or
    none of ``unless_types``. If it has, ``decide`` runs again under the lock.
    """

    def look() -> tuple[list[NewEvent], Condition]:
        remaining = [last.offset] if (last := store.last(stream, data=False)) else []
        return decide(), Condition(stream, store.version(stream), unless_types, remaining)

    if not store.in_transaction:
        events, condition = read_together(store, look)
        with suppress(VersionConflictError):
            return (yield from append_if(store, events, condition))
        yield IN_A_THREAD
    return store.atomically(lambda: store.append_many(decide(), data=False))
