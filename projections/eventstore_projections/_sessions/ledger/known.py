"""Finding the events behind lines of the ledger."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from eventstore import Event, Store
from eventstore.toolkit import REMOVALS_STREAM
from eventstore_projections._sessions import index, notes
from eventstore_projections._sessions.ledger.importing import MAX_ID_CHARACTERS
from eventstore_projections._sessions.ledger.layout import ALTERED
from eventstore_projections._sessions.line import Entry, parse_line

_MOST_PREFIXES = 32  # for more, reading them all is quicker


class KnownLines:
    """What the log has of some lines, found by their ids."""

    def __init__(self, store: Store, lines: Iterable[str]) -> None:
        self._store = store
        self.entries: dict[str, Entry] = {}
        sessions, of_notes = set(), set()
        for line in lines:
            if note := notes.parse_note(line):
                of_notes.add(notes.note_stream(note.id))
            elif (entry := parse_line(line)) and len(entry.id) <= MAX_ID_CHARACTERS:
                self.entries[line] = entry
                sessions.add(index.session_stream(entry.id))  # a prefix of its repeats too
        prefixes = [
            *(sessions if len(sessions) <= _MOST_PREFIXES else [index.PREFIX]),
            *(of_notes if len(of_notes) <= _MOST_PREFIXES else [notes.PREFIX]),
        ]
        types = index.ENDED, index.IMPORTED, ALTERED, notes.WRITTEN
        found = list(store.read(prefix=prefixes, types=types)) if prefixes else []
        spelled = [line_of(event) for event in found]
        self.events, self.counts = dict(zip(spelled, found, strict=True)), Counter(spelled)
        self._ends = {index.entry_of(end)[:2]: end for end in found if end.type == index.ENDED}
        self._erased: set[str] | None = None

    def altered_from(self, line: str) -> Event | None:
        """The end that has this line's time and id, but another line."""
        event, entry = self.events.get(line), self.entries.get(line)
        is_intact = event is not None and event.type != ALTERED
        return None if is_intact or entry is None else self._ends.get(entry[:2])

    def is_erased(self, line: str) -> bool:
        """By its time, which is all that the log keeps of an erased session."""
        if self._erased is None:
            store, self._erased = self._store, set()
            if any(store.read(REMOVALS_STREAM, types="$Erased", data=False)):
                ends = dict(index.ends(store, 0, store.head))
                kept = {event.offset for event in store.events_at(ends, data=False)}
                self._erased = {stamp for offset, stamp in ends.items() if offset not in kept}
        return line in self.entries and self.entries[line].stamp in self._erased


def end_with_line(store: Store, line: str) -> Event | None:
    return KnownLines(store, [line]).events.get(line)


def line_of(event: Event) -> str:
    if event.type == ALTERED:
        return str(event.data["line"])
    return notes.line_of(event) if event.type == notes.WRITTEN else index.line_of(event)
