"""Notes: what an agent leaves for the next one. Each is an event, and a line in the ledger.

    [2026-01-16 14:31:32] Next 3f9a1c07: Cap the retries
    [2026-01-17 09:02:11] Closed 3f9a1c07: done

    $note/<id>    $NoteWritten, for the note and for its closing

Closing adds a line and changes none, so two branches never conflict over it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

from eventstore import Event, InvalidInputError, NewEvent, Store, stream_name, stream_parts
from eventstore.toolkit import check_name
from eventstore_projections._sessions.line import STAMP, escape, read_as_meant, stamp_of, unescape

PREFIX, WRITTEN = "$note/", "$NoteWritten"
CLOSED = "closed"

NoteKind = Literal["note", "decision", "next"]

HEAD = "(Note|Decision|Next|Closed) ([0-9a-f]{8}): "
_LINE = re.compile(f"{STAMP} {HEAD}(.+)")
_MAX_CHARACTERS = 20_000


class Note(msgspec.Struct, frozen=True):
    """A note, a decision or a next step."""

    id: str
    kind: str
    text: str
    time: str
    """In UTC, as its line has it."""


def new_note(store: Store, text: str, kind: str, closes: str | None = None) -> Note:
    if not check_name(text, "A note", limit=_MAX_CHARACTERS).strip():
        raise InvalidInputError("A note must not be empty.")
    if closes is None and kind not in get_args(NoteKind):
        raise InvalidInputError(f"A note's kind is note, decision or next, not {kind!r:.60}.")
    return Note(closes or _unused_id(store), kind, text.strip(), stamp_of(store.now()))


def _unused_id(store: Store) -> str:
    """Ids are short, and a note that drew a closed one's would be closed from the start."""
    while store.version(note_stream(id := os.urandom(4).hex())):
        pass
    return id


def note_stream(id: str) -> str:
    return stream_name("note", id)


def format_note(note: Note) -> str:
    return f"[{note.time}] {note.kind.title()} {note.id}: {escape(note.text)}"


def parse_note(line: str) -> Note | None:
    found = read_as_meant(_LINE.fullmatch, line)
    return found and Note(found[3], found[2].lower(), unescape(found[4]), found[1])


def to_event(note: Note, line: str, meta: dict[str, object]) -> NewEvent:
    data = {"kind": note.kind, "text": note.text, "time": note.time}
    as_written = {} if line == format_note(note) else {"line": line}
    return NewEvent(note_stream(note.id), WRITTEN, data | as_written, meta=meta)


def line_of(event: Event) -> str:
    id, data = stream_parts(event.stream)[0], event.data
    return data.get("line") or format_note(Note(id, data["kind"], data["text"], data["time"]))


def still_open(notes: Iterable[Note]) -> list[Note]:
    """Oldest first. Where a merge has kept two wordings of one note, both are there."""
    found = list(dict.fromkeys(notes))
    closed = {note.id for note in found if note.kind == CLOSED}
    return sorted((note for note in found if note.id not in closed), key=lambda note: note.time)
