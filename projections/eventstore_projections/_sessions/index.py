"""Sessions' events, and the index that finds them without a search.

    $session/<id>    all that is known of one session, so that erasing it leaves nothing
    $sessions        the session index: offsets, times and digests, and never a name

The commit that opens or ends a session also appends to the session index. Its last event lists what
is open, and all of them list the ends in order, however many sessions or other events there are.
Beside each open session it has a digest of its process and one of its worktree and branch. So one
read tells which sessions matter here, and one session of each process tells whether it lives.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from eventstore import Event, Store, stream_name, stream_parts
from eventstore.toolkit import REMOVALS_STREAM, check_name
from eventstore_projections._kit.merge import digest
from eventstore_projections._sessions.line import Entry, format_line, parse_line, stamp_of

PREFIX = "$session/"
STARTED, UPDATED, CONTINUED = "$SessionStarted", "$SessionUpdated", "$SessionContinued"
ENDED, IMPORTED, DELETED = "$SessionEnded", "$SessionImported", "$SessionDeleted"

INDEX, CHANGED = "$sessions", "$RosterChanged"

FEW = 5
"""So many open sessions are simply read. More are counted by the index, which must be exact."""

Place = Mapping[str, Any]
"""In a project: ``worktree``, ``root``, ``branch``, ``branch_made``, ``commit``."""


class End(NamedTuple):
    """Where a session ended, and the time in its line. This much outlives an erasure."""

    offset: int
    stamp: str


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


def place_digest(place: Place | None) -> int:
    made = [place["branch_made"]] if place and place.get("branch_made") else []
    return _digest(place and [place["worktree"], place["branch"], *made])


def _digest(value: Any) -> int:
    return int(str(digest(value))[:12], 16) if value else 0


class Roster:
    """The session index at one of its events."""

    def __init__(self, store: Store, event: Event | None = None) -> None:
        self._store = store
        event = event or store.last(INDEX)
        self._data: dict[str, Any] = event.data if event else {"open": [], "last": 0}
        self._removals: int | None = None
        self._open: dict[int, tuple[int, int]] | None = None

    @property
    def open(self) -> dict[int, tuple[int, int]]:
        """By the offset that opened it: the digests of a session's process and place, or 0."""
        if self._open is None:  # in Python 3.11, a cached_property would lock out all other stores
            self._open = self._read_open()
        return self._open

    def _read_open(self) -> dict[int, tuple[int, int]]:
        data = self._data
        if len(data["open"]) > FEW:
            self._removals = self._store.version(REMOVALS_STREAM)
        if "places" not in data:  # as the first release wrote it
            return {it.offset: _digests(it) for it in self._store.events_at(data["open"])}
        rows = zip(data["processes"], data["places"], strict=True)
        found = dict(zip(data["open"], rows, strict=True))
        if self._removals in (None, data["removals"]):
            return found
        return {it.offset: found[it.offset] for it in self._store.events_at(found, data=False)}

    def open_at(self, place: Place | None) -> list[int]:
        """Those of a worktree and branch, and those that have none. With ``None``, all."""
        wanted = (0, place_digest(place))
        return [n for n, (_, where) in self.open.items() if place is None or where in wanted]

    def by_process(self) -> list[list[int]]:
        groups: dict[int, list[int]] = {}
        for offset, (process, _) in self.open.items():
            groups.setdefault(process, []).append(offset)
        return [group for process, group in groups.items() if process]

    def last_end(self, at_hand: Iterable[Event] = ()) -> Event | None:
        """The end of the last session, passing over those that were deleted."""
        if (offset := self._data.get("last")) == 0:
            return None
        known = chain(at_hand, _lazily_at(self._store, offset))
        if last := next((event for event in known if event.offset == offset), None):
            return last
        for end in latest_ends(self._store):
            if not any(self._store.read(end.stream, types=DELETED, after=end.offset, data=False)):
                return end
        return None

    def add(self, events: Sequence[Event], openings: Collection[int] = ()) -> None:
        """Enter events of sessions, in the commit that appends them.

        ``openings`` are the offsets that opened those of the sessions that were open.
        """
        still_open, last = dict(self.open), self._data.get("last")
        ends = [[e.offset, entry_of(e).stamp] for e in events if e.type in (ENDED, IMPORTED)]
        for event in events:
            if event.type == UPDATED:  # it has moved to another branch
                where = place_digest(event.data["place"])
                still_open |= {n: (still_open[n][0], where) for n in openings if n in still_open}
                continue
            for offset in openings:
                still_open.pop(offset, None)
            if event.type in (STARTED, CONTINUED):
                still_open[event.offset] = _digests(event)
            else:
                last = None if event.type == DELETED else event.offset
        data = {"open": list(still_open), "ended": ends, "last": last, "removals": self._removals}
        data["processes"] = [process for process, _ in still_open.values()]
        data["places"] = [place for _, place in still_open.values()]
        self._store.append(INDEX, CHANGED, data)


def _digests(opening: Event) -> tuple[int, int]:
    return _digest(opening.data.get("process")), place_digest(opening.data.get("place"))


def _lazily_at(store: Store, offset: int | None) -> Iterator[Event]:
    if offset:
        yield from store.events_at([offset])


def ends(store: Store, after: int, until: int) -> list[End]:
    """The ends that were entered between two offsets, erased ones too."""
    events = store.read(INDEX, after=after, until=until)
    return [End(*end) for event in events for end in event.data["ended"]]


def latest_ends(store: Store) -> Iterator[Event]:
    """The events that ended sessions, newest first."""
    for event in store.read(INDEX, reverse=True):
        yield from store.events_at(offset for offset, _ in reversed(event.data["ended"]))


def last_end(store: Store) -> Event | None:
    return Roster(store).last_end()
