"""Sessions' events, and the index that finds them without a search.

    $session/<id>    all that is known of one session, so that erasing it leaves nothing
    $sessions        the session index: offsets and times, and never a name

The commit that opens or ends a session also appends to the session index. Its last event lists what
is open, and all of them list the ends in order, however many sessions or other events there are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from eventstore import Event, Store, stream_name, stream_parts
from eventstore.toolkit import check_name
from eventstore_projections._sessions.line import Entry, format_line, parse_line, stamp_of

PREFIX = "$session/"
STARTED, UPDATED, CONTINUED = "$SessionStarted", "$SessionUpdated", "$SessionContinued"
ENDED, IMPORTED, DELETED = "$SessionEnded", "$SessionImported", "$SessionDeleted"

INDEX, CHANGED = "$sessions", "$RosterChanged"


class End(NamedTuple):
    """Where a session ended, and the time in its line. This much outlives an erasure."""

    offset: int
    stamp: str


class SessionSpan(NamedTuple):
    """A session from the offset of one opening to that of the end that followed, if one has."""

    id: str
    task: str
    result: str | None
    start: int
    end: int | None


def session_stream(id: str) -> str:
    return stream_name("session", check_name(id, "A session's id"))


def repeat_id(id: str, number: int) -> str:
    """What an import calls a session whose id is taken: ``null``, ``null~2``, ``null~3``."""
    return id if number == 1 else f"{id}~{number}"


def session_streams(store: Store, id: str) -> list[str]:
    """A session's stream, and those of imported sessions whose lines repeat its id."""
    stream = session_stream(id)
    imports = (e for name in store.streams(stream + "~") for e in store.read(name, types=IMPORTED))
    repeats = [e.stream for e in imports if (entry := parse_line(line_of(e))) and entry.id == id]
    return [stream, *repeats] if store.version(stream) else repeats


def entry_of(end: Event) -> Entry:
    data = end.data
    stamp = data["time"] if end.type == IMPORTED else stamp_of(end.time)
    return Entry(stamp, stream_parts(end.stream)[0], data["task"], data["mode"], data["result"])


def line_of(end: Event) -> str:
    return str(end.data["line"]) if end.type == IMPORTED else format_line(entry_of(end))


def add(store: Store, events: Sequence[Event]) -> None:
    """Enter events that open, end or delete sessions. Call it in the commit that appends them."""
    streams = {event.stream for event in events}
    still_open = [event.offset for event in openings(store) if event.stream not in streams]
    opened = [event.offset for event in events if event.type in (STARTED, CONTINUED)]
    ends = [[e.offset, entry_of(e).stamp] for e in events if e.type in (ENDED, IMPORTED)]
    store.append(INDEX, CHANGED, {"open": still_open + opened, "ended": ends})


def openings(store: Store) -> list[Event]:
    """The event that started or continued each session that is open, without its data."""
    last = store.last(INDEX)
    return list(store.events_at(last.data["open"], data=False)) if last else []


def ends(store: Store, after: int, until: int) -> list[End]:
    """The ends that were entered between two offsets, erased ones too."""
    events = store.read(INDEX, after=after, until=until)
    return [End(*end) for event in events for end in event.data["ended"]]


def latest_ends(store: Store) -> Iterator[Event]:
    """The events that ended sessions, newest first."""
    for event in store.read(INDEX, reverse=True):
        yield from store.events_at(offset for offset, _ in reversed(event.data["ended"]))


def last_end(store: Store) -> Event | None:
    """The end of the last session, passing over those that were deleted."""
    for end in latest_ends(store):
        if not any(store.read(end.stream, types=DELETED, after=end.offset, data=False)):
            return end
    return None


def spans(store: Store, after: int, until: int, most_ends: int | None) -> Iterator[SessionSpan]:
    """Those that reach between two offsets: of open sessions, then of the latest ends."""
    still_open = store.events_at(event.offset for event in openings(store))
    for last in chain(still_open, islice(latest_ends(store), most_ends)):
        is_ended = last.type == ENDED
        if last.type == IMPORTED or (is_ended and last.offset <= after):
            continue
        turns = list(store.read(last.stream, types=(STARTED, CONTINUED, DELETED)))
        opening = next((e for e in reversed(turns) if e.offset <= last.offset), last)
        if opening.offset > until or any(e.type == DELETED for e in turns[-1:]):
            continue
        task = last.data.get("task") or next((e.data.get("task", "") for e in turns), "")
        result, end = (last.data["result"], last.offset) if is_ended else (None, None)
        yield SessionSpan(stream_parts(last.stream)[0], task, result, opening.offset, end)
