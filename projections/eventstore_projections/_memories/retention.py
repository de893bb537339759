"""What of a memory may go. A version that stays keeps its vectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from eventstore import Event, Store
from eventstore_projections._kit.expiry import Expiry
from eventstore_projections._memories import items


class _MemoryExpiry(Expiry):
    def expired(self, store: Store) -> Iterator[int]:
        return unshielded(store, super().expired(store))


MEMORY_EXPIRY = _MemoryExpiry("memory")


def unshielded(store: Store, offsets: Iterable[int]) -> Iterator[int]:
    """The pruner spares an item's version at each checkpoint, but knows nothing of its vectors."""
    points = sorted(checkpoint.offset for checkpoint in store.checkpoints())
    for event in store.events_at(offsets, data=False):
        later = (point for point in points if point > event.offset)
        if event.type == items.EMBEDDED and (point := next(later, None)):
            then = next(store.offsets(event.stream, until=point, reverse=True), None)
            if then == event.offset + 1:
                continue
        yield event.offset


def old_versions(store: Store, keep: int) -> list[int]:
    """All but the newest event of each item's last ``keep`` versions. A delete is a version."""
    doomed, versions = [], Counter[str]()
    refreshed: dict[str, datetime] = {}  # by stream, the version that the event after repeats
    needed = set()
    for event in store.read(prefix=items.PREFIX, reverse=True, data=False):
        if event.type != items.EMBEDDED:
            is_repeated = refreshed.pop(event.stream, False) == event.meta.get("updated_at")
            if event.type == items.REFRESHED:
                refreshed[event.stream] = event.meta["updated_at"]
            versions[event.stream] += not is_repeated
            if not is_repeated and versions[event.stream] <= keep:
                needed.add(event.meta.get("vectors"))
                continue
        if event.offset not in needed:
            doomed.append(event.offset)
    return doomed[::-1]


def delete(store: Store, lasts: list[Event]) -> None:
    commit = items.Commit(store, [last.stream for last in lasts])
    for last in lasts:
        commit.delete(last.stream)
    commit.append()
