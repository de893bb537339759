"""Telling what was removed from what never was."""

from __future__ import annotations

from eventstore import Store
from eventstore.toolkit import removed_since


def removed_between(store: Store, after: int, until: int) -> int:
    """How many events in a range have been pruned or erased."""
    return len(removed_since(store, range(after + 1, until + 1), after))


def has_lost_events(store: Store, stream: str, until: int) -> bool:
    """Whether some of a stream's events are gone that were, or may have been, up to an offset."""
    count = sum(1 for _ in store.offsets(stream, until=until))
    following = next(store.read(stream, after=until, limit=1, data=False), None)
    version = store.version(stream) if following is None else following.version - 1
    return count < version
