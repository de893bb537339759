"""When sessions ran.

A session that was killed is ended by whoever looks next, which may be days later. That end says
nothing of when it stopped. The last event that it wrote itself does, and no index lists those, so
the log is searched backwards: from the end, or from where its last lease ran out if that is sooner.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from eventstore import Event, Store, stream_parts
from eventstore.toolkit import REMOVALS_STREAM, cache_section, store_local
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._kit.lease import LEASE
from eventstore_projections._sessions.index import (
    CONTINUED,
    DELETED,
    ENDED,
    IMPORTED,
    STARTED,
    Roster,
    latest_ends,
    session_stream,
)

INTERRUPTED = "interrupted"
_CACHED_BYTES = 200


class SessionSpan(NamedTuple):
    """A session from the offset of one opening to that of the end that followed, if one has."""

    id: str
    task: str
    result: str | None
    """``interrupted`` too if its process is gone, and that is not yet recorded."""
    start: int
    end: int | None
    last: int | None
    """Where it stopped: its end, or if it was interrupted, the last event that it wrote."""


def spans(store: Store, after: int, until: int, most_ends: int | None) -> Iterator[SessionSpan]:
    """Those that reach between two offsets: of open sessions, then of the latest ends."""
    for last in chain(store.events_at(Roster(store).open), islice(latest_ends(store), most_ends)):
        if last.type == IMPORTED or (last.type == ENDED and last.offset <= after):
            continue
        turns = list(store.read(last.stream, types=(STARTED, CONTINUED, DELETED)))
        opening = next((e for e in reversed(turns) if e.offset <= last.offset), last)
        if opening.offset > until or any(e.type == DELETED for e in turns[-1:]):
            continue
        task = last.data.get("task") or next((e.data.get("task", "") for e in turns), "")
        yield _span(store, task, opening, last)


def spans_of(store: Store, stream: str, task: str, until: int) -> list[SessionSpan]:
    """Those of one session, oldest first."""
    pairs: list[list[Event]] = []
    for event in store.read(stream, types=(STARTED, CONTINUED, ENDED, IMPORTED), until=until):
        if event.type in (STARTED, IMPORTED):  # the id may have been a deleted session's
            pairs = []
        if event.type == ENDED and pairs:
            pairs[-1][1] = event
        else:
            pairs.append([event, event])
    return [_span(store, task, *pair) for pair in pairs]


def _span(store: Store, task: str, opening: Event, last: Event) -> SessionSpan:
    span = SessionSpan(stream_parts(last.stream)[0], task, None, opening.offset, None, None)
    if last.type not in (ENDED, IMPORTED):
        return span
    span = span._replace(result=last.data["result"], end=last.offset, last=last.offset)
    return as_interrupted(store, span, last.offset - 1) if span.result == INTERRUPTED else span


def as_interrupted(store: Store, span: SessionSpan, until: int) -> SessionSpan:
    own = store.read(
        session_stream(span.id), after=span.start - 1, until=until, reverse=True, data=False
    )
    holder = next((event for event in own if event.meta.get(LEASE)), None)
    if holder and (deadline := deadline_of(holder)):
        until = min(until, store.offset_at(deadline))
    cache = store_local(store, as_interrupted, partial(cache_section, store))
    key = span.start, store.version(REMOVALS_STREAM)
    searched, last = cache.get(key) or (span.start, span.start)
    if until < searched:
        searched = last = span.start
    events = store.read(after=searched, until=until, reverse=True, data=False)
    last = next((e.offset for e in events if e.meta.get("session") == span.id), last)
    if not store.in_transaction:
        cache.put(key, (until, last), _CACHED_BYTES)
    return span._replace(result=INTERRUPTED, last=last)
