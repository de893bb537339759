"""The ledger as the log has it: the last recorded layout, and the sessions that ended since.

A layout is recorded only when somebody else has written. It holds their lines as text and ours as
offsets, so a session's words stay in its own stream, and go when that is erased.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from eventstore import Event, Store
from eventstore.toolkit import read_together
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._sessions import index
from eventstore_projections._sessions.ledger.text import (
    Encoding,
    Line,
    join,
    newline_of,
    split,
    with_endings,
)

STREAM = "$ledger/text"
RECORDED, IMPORTED, ALTERED = "$LedgerRecorded", "$LedgerImported", "$LedgerLineAltered"
WRITES, WRITTEN = "$ledger/writes", "$LedgerWritten"
EARLIER_TEXT = ""  # among a layout's sources, the text that was there before the imports


class Layout(NamedTuple):
    lines: list[Line]
    encoding: Encoding
    through: int
    """The offset up to which it has all ended sessions."""
    erased: set[str]
    """The times in the lines of erased sessions."""
    sources: list[str]
    """The files that were imported since ``PROGRESS.md`` was last written."""

    @property
    def newline(self) -> str:
        return newline_of(join(self.lines[:1]))


def load(store: Store) -> Layout:
    return read_together(store, lambda: _load(store))


def _load(store: Store) -> Layout:
    recorded, head = store.last(STREAM), store.head
    data: dict[str, Any] = recorded.data if recorded else {"lines": [], "form": (), "through": 0}
    ends = index.ends(store, 0, head)
    events = {event.offset: event for event in store.events_at(end.offset for end in ends)}
    lines = [line for item in data["lines"] if (line := _line(store, item, events))]
    newline = data.get("newline", "\n")
    lines += [to_line(event, newline) for n, event in events.items() if n > data["through"]]
    erased = {end.stamp for end in ends if end.offset not in events}
    return Layout(
        with_endings(lines, newline), Encoding(*data["form"]), head, erased, data.get("sources", [])
    )


def to_line(end: Event, ending: str) -> Line:
    text = index.line_of(end)
    return Line(text, ending, end.offset, text)


def _line(store: Store, item: str | list[Any], ends: dict[int, Event]) -> Line | None:
    if isinstance(item, str):
        return split(item)[0]
    offset, ending, *alteration = item
    if offset not in ends:
        return None
    line = to_line(ends[offset], ending)
    altered = next(store.events_at(alteration), None) if alteration else None
    return line._replace(text=altered.data["line"]) if altered else line


def record(store: Store, layout: Layout) -> None:
    """Call it within ``store.atomically``."""
    data = {
        "lines": _items(store, layout.lines),
        "form": tuple(layout.encoding),
        "newline": layout.newline,
        "through": layout.through,
        "sources": layout.sources,
    }
    type = IMPORTED if layout.sources else RECORDED
    store.append(STREAM, type, data, meta=attributed(store))


def _items(store: Store, lines: Sequence[Line]) -> list[str | list[Any]]:
    return [
        [line.end, line.ending, *_alteration(store, line)] if line.end else line.text + line.ending
        for line in lines
    ]


def _alteration(store: Store, line: Line) -> list[int]:
    """The offset at which the session's stream has what someone made of its line, if they did."""
    end = next(store.events_at([line.end], data=False), None) if line.is_altered else None
    if end is None:
        return []
    data = {"end": line.end, "line": line.text}
    same = (event for event in store.read(end.stream, types=ALTERED) if event.data == data)
    return [(next(same, None) or store.append(end.stream, ALTERED, data)).offset]
