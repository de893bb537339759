"""Finding events by more than the log's own filters: by session, and by metadata."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from eventstore import Event, InvalidInputError, Point, Store
from eventstore_projections._kit.criteria import check_criteria, matches

Names = str | Iterable[str] | None


def find_events(
    store: Store,
    stream: Names = None,
    *,
    prefix: Names = None,
    types: Names = None,
    after: Point = 0,
    until: Point | None = None,
    session: str | None = None,
    meta: Mapping[str, Any] | None = None,
    last: int | None = None,
    reverse: bool = False,
    follow: bool = False,
) -> Iterator[Event]:
    """As ``store.read``, for events whose metadata matches; of those, only the ``last`` so many.

    With ``follow`` it goes on with the events that are appended later.
    """
    if follow and (reverse or until is not None):
        raise InvalidInputError("Following goes forward without an end: drop reverse and until.")
    criteria = check_criteria(meta or {}) | ({} if session is None else {"session": session})
    where: dict[str, Any] = {"prefix": prefix, "types": types, "data": False}

    def matching(events: Iterable[Event]) -> Iterator[int]:
        return (event.offset for event in events if matches(event.meta, criteria))

    start = after if isinstance(after, int) else store.offset_at(after)
    head = store.head
    backwards = reverse or last is not None
    end = head if follow else until
    offsets = matching(store.read(stream, after=start, until=end, reverse=backwards, **where))
    if last is not None:
        offsets = iter(sorted(islice(offsets, last), reverse=reverse))
    found = store.events_at(offsets)
    if not follow:
        return found
    later = matching(store.subscribe(stream, after=max(start, head), **where))
    return chain(found, (event for offset in later for event in store.events_at([offset])))
