"""The log itself: a filtered page of events, and one event in full."""

from __future__ import annotations

from itertools import islice

from eventstore import Event, Store, stream_parts
from eventstore_projections.kinds import kind_of
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._absence import has_lost_events, removed_between
from eventstore_tools.ui._changes import KEY_PREFIX, describe, session_of, step_of
from eventstore_tools.ui._query import Query
from eventstore_tools.ui._values import Json

_EVENTS = 100
_SEARCHED_EVENTS = 20_000  # in one request; the page offers to go further back
_PREVIEWED_BYTES = 20_000


def kind_name(stream: str) -> str:
    """What gives an event its colour, and what the events are filtered by."""
    if kind := kind_of(stream):
        return kind.name
    return "other" if stream[:1] == "$" else "own"


def events(store: Store, query: Query) -> Json:
    """Newest first. ``older`` is the point from which to go on."""
    until = min(query.offset(), query.number("until", store.head))
    text, session, kind = query.text("find").casefold(), query.text("session"), query.text("kind")
    stream = query.text("stream")
    after = 0 if stream else max(until - _SEARCHED_EVENTS, 0)

    def is_wanted(event: Event) -> bool:
        return (
            (not text or any(text in it.casefold() for it in _names(event)))
            and session in ("", session_of(event))
            and kind in ("", kind_name(event.stream))
        )

    offsets = (
        store.offsets(stream, until=until, reverse=True) if stream else range(until, after, -1)
    )
    found = list(islice(filter(is_wanted, store.events_at(offsets, data=False)), _EVENTS + 1))
    older = found.pop().offset if len(found) > _EVENTS else after
    small = [event.offset for event in found if _is_previewed(event)]
    previews = {
        e.offset: values.preview(e.data) for e in store.events_at(small) if e.data is not None
    }
    return {
        "events": [header_of(event) | {"preview": previews.get(event.offset)} for event in found],
        "older": older,
        "is_partial": has_lost_events(store, stream, until)
        if stream
        else bool(removed_between(store, older, until)),
    }


def _names(event: Event) -> list[str]:
    """The parts of our own streams' names are escaped, and nobody types them so."""
    is_escaped = event.stream.startswith("$") and "%" in event.stream
    return [event.stream, event.type, "/".join(stream_parts(event.stream)) if is_escaped else ""]


def _is_previewed(event: Event) -> bool:
    return event.size_bytes <= _PREVIEWED_BYTES and kind_name(event.stream) != "thread"


def header_of(event: Event) -> Json:
    names = ("offset", "stream", "version", "type", "time", "size_bytes")
    kind = kind_name(event.stream)
    return {name: getattr(event, name) for name in names} | {
        "kind": kind,
        "parts": stream_parts(event.stream) if kind in ("key", "thread") else [],
        "session": session_of(event),
    }


def event(store: Store, query: Query) -> Json:
    header = values.event_at(store, query.number("offset"), data=False)
    is_key = header.stream.startswith(KEY_PREFIX)
    return header_of(header) | {
        "hash": header.hash,
        "data": values.data_node(store, header),
        "meta": values.opened(header.meta),
        "change": describe(step_of(store, header)) if is_key else None,
    }
