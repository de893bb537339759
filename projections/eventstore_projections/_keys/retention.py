"""Retention policies for keys.

A policy only names offsets; the pruner spares what a checkpoint or a named consumer needs.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, pairwise

from eventstore import Duration, Event, NewEvent, Store
from eventstore.toolkit import read_each
from eventstore_projections._keys.events import DELETED, PREFIX, SAVED
from eventstore_projections._kit.deadlines import EXPIRED, time_before
from eventstore_projections._kit.expiry import Expiry


class _KeyExpiry(Expiry):
    def prune(self, store: Store) -> int:
        end_expired_keys(store, expired := expired_keys(store))
        return store.prune(lambda _: expired, reason=EXPIRED, blocks_restore=False).events


KEY_EXPIRY = _KeyExpiry("key")


def superseded_versions(
    store: Store, keep: int | None, older_than: Duration | None, needed: list[int]
) -> Iterator[int]:
    """Versions of keys that are not among the last ``keep``, and were replaced ``older_than`` ago.

    With both, a version goes only if both say so. A key that was deleted ``older_than`` ago goes
    whole, unless ``keep`` is given.
    """
    horizon = store.head if older_than is None else store.offset_at(time_before(store, older_than))

    def of_key(stream: str) -> list[int]:
        count = None if keep is None else max(sum(1 for _ in store.offsets(stream)) - keep, 0)
        return [*_old_versions(store, stream, horizon, count, needed)]

    return chain.from_iterable(read_each(store, of_key, store.streams(PREFIX)))


def _old_versions(
    store: Store, stream: str, horizon: int, count: int | None, needed: list[int]
) -> Iterator[int]:
    """Of the first ``count`` versions, those that nothing after ``horizon`` or ``needed`` reads."""
    is_first_left = True
    events = store.read(stream, limit=None if count is None else count + 1, data=False)
    for event, following in pairwise(chain(events, [None])):
        if event is None or (following or event).offset > horizon:
            return
        if following is None and (count is not None or event.type == SAVED):
            return
        later = needed[bisect_left(needed, event.offset) :][:1]
        is_needed = bool(later) and (following is None or later[0] < following.offset)
        if is_needed or (event.type == DELETED and not is_first_left):
            is_first_left = False
        else:
            yield event.offset


def expired_keys(store: Store) -> list[int]:
    """Short-term values whose time has passed."""
    return sorted(KEY_EXPIRY.due(store))


def end_expired_keys(store: Store, offsets: list[int]) -> None:
    """Delete the keys whose expired value covers an older one; the pruner would have to keep it."""
    expired = set(offsets)

    def delete(event: Event) -> NewEvent | None:
        is_last = event.version == store.version(event.stream)
        if is_last and not expired.issuperset(store.offsets(event.stream)):
            return NewEvent(event.stream, DELETED, meta={"expired": True})
        return None

    def deletes() -> list[NewEvent]:
        return [*filter(None, read_each(store, delete, store.events_at(expired, data=False)))]

    if expired and deletes():
        store.atomically(lambda: store.append_many(deletes()))
