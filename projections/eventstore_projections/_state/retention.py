"""Retention policies for keys and episodes, to give to ``store.prune``.

A policy only names offsets; the pruner spares what a checkpoint or a named consumer needs.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import chain, pairwise

from eventstore import Duration, InvalidInputError, NewEvent, Store
from eventstore.toolkit import to_seconds
from eventstore_projections._common.expiry import Expiry
from eventstore_projections._state.episodes import Episodes, Introspections
from eventstore_projections._state.key_streams import DELETED, SAVED, namespace_prefixes

Policy = Callable[[Store], Iterable[int]]

KEY_EXPIRY = Expiry("key")


def superseded_versions(
    *, keep: int | None = None, older_than: Duration | None = None, namespace: str | None = None
) -> Policy:
    """Versions of keys that are not among the last ``keep``, and were replaced ``older_than`` ago.

    With both, a version goes only if both say so. A key that was deleted ``older_than`` ago goes
    whole, unless ``keep`` is given.
    """
    if keep is None and older_than is None:
        raise InvalidInputError("Say which versions go: give keep, older_than or both.")
    if keep is not None and (type(keep) is not int or keep < 1):
        raise InvalidInputError(f"keep must be a whole number from 1 up, not {keep!r}.")
    age = None if older_than is None else timedelta(seconds=to_seconds(older_than, "older_than"))
    prefixes = namespace_prefixes(namespace)

    def policy(store: Store) -> Iterator[int]:
        horizon = store.head if age is None else store.offset_at(store.now() - age)
        needed = _needed_points(store)
        for stream in chain.from_iterable(map(store.streams, prefixes)):
            count = None if keep is None else max(sum(1 for _ in store.offsets(stream)) - keep, 0)
            yield from _old_versions(store, stream, horizon, count, needed)

    return policy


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


def _needed_points(store: Store) -> list[int]:
    """The offsets whose state must stay readable."""
    from eventstore_projections._sessions.session_retention import points_needed

    return sorted([*points_needed(store), *(kept.offset for kept in store.checkpoints())])


def expired_keys(store: Store) -> list[int]:
    """Short-term values whose time has passed."""
    return sorted(row.offset for row in store.query(KEY_EXPIRY, stop=(store.now(),)))


def end_expired_keys(store: Store) -> None:
    """Delete the keys whose expired value covers an older one; the pruner would have to keep it."""
    expired = set(expired_keys(store))

    def deletes() -> list[NewEvent]:
        return [
            NewEvent(event.stream, DELETED, meta={"expired": True})
            for event in store.events_at(expired, data=False)
            if event.version == store.version(event.stream)
            and not expired.issuperset(store.offsets(event.stream))
        ]

    if deletes():
        store.atomically(lambda: store.append_many(deletes()))


def old_episodes(*, max_count: int | None = None, max_age: Duration | None = None) -> Policy:
    """Episodes and introspection records past a count or an age."""
    if max_count is None and max_age is None:
        raise InvalidInputError("Say which episodes go: give max_count, max_age or both.")

    def policy(store: Store) -> Iterator[int]:
        for kind in (Episodes, Introspections):
            yield from kind(store, max_count=max_count, max_age=max_age).archived_offsets()

    return policy
