"""Taking any ``PROGRESS.md`` into the ledger: lines in its format become sessions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import msgspec

from eventstore import Event, NewEvent, Store
from eventstore_projections._sessions import index
from eventstore_projections._sessions.ledger import layout as layouts
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.text import Line
from eventstore_projections._sessions.line import Entry, parse_line

MAX_ID_CHARACTERS = 4000  # leaves room to number the repeats


class LedgerImport(msgspec.Struct, frozen=True):
    """What an import added."""

    sessions: int
    lines: int
    """Of other text."""


def import_lines(store: Store, found: list[Line], source: str) -> LedgerImport:
    """Call it within ``store.atomically``."""
    known = layouts.load(store)
    found = texts.recognise(found, known.lines, known.erased, written=0)
    found = [line for line in found if not line.is_leftover]
    newline = known.newline if known.lines else texts.newline_of(texts.join(found[:1]))
    if known.sources == [source]:  # all other text came from this file, so its edits count
        lines = texts.merge_lines(found, [line for line in known.lines if line.end], newline)
    else:
        lines = texts.merge_lines(known.lines, found, newline)
    wanted = Counter(line.text for line in found if not line.end)
    lines, sessions = _with_sessions(store, lines, wanted)
    if lines == known.lines:
        return LedgerImport(0, 0)
    has_text = any(not line.end for line in known.lines)
    earlier = known.sources or ([layouts.EARLIER_TEXT] if has_text else [])
    sources = list(dict.fromkeys([*earlier, source]))
    layout = known._replace(lines=lines, through=store.head, sources=sources)
    layouts.record(store, layout)
    added = Counter(line.text for line in lines if not line.end)
    added -= Counter(line.text for line in known.lines if not line.end)
    return LedgerImport(sessions, added.total())


def _with_sessions(store: Store, lines: list[Line], wanted: Counter[str]) -> tuple[list[Line], int]:
    """Make sessions of the lines that are ``wanted`` and in the ledger's format."""
    entries = {
        n: parse_line(it.text) for n, it in enumerate(lines) if not it.end and wanted[it.text]
    }
    places = {
        n: entry for n, entry in entries.items() if entry and len(entry.id) <= MAX_ID_CHARACTERS
    }
    ends = import_sessions(store, [(lines[n].text, entry) for n, entry in places.items()])
    made = {n: layouts.to_line(e, lines[n].ending) for n, e in zip(places, ends, strict=True)}
    return [made.get(n, line) for n, line in enumerate(lines)], len(made)


def import_sessions(store: Store, lines: Sequence[tuple[str, Entry]]) -> list[Event]:
    """Append a session for each line. Call it within ``store.atomically``."""
    events: dict[str, NewEvent] = {}
    repeats: Counter[str] = Counter()
    for line, entry in lines:
        stream = None
        while stream is None or stream in events or store.version(stream):
            repeats[entry.id] += 1
            stream = index.session_stream(index.repeat_id(entry.id, repeats[entry.id]))
        data = {"task": entry.task, "mode": entry.mode, "result": entry.result}
        events[stream] = NewEvent(
            stream, index.IMPORTED, data | {"time": entry.stamp, "line": line}
        )
    ends = store.append_many(events.values())
    if ends:
        index.Roster(store).add(ends)
    return ends
