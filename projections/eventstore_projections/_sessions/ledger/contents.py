"""What a ``PROGRESS.md`` says, read from its lines alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from eventstore_projections._sessions.line import STAMP, Entry, parse_line, read_as_meant
from eventstore_projections._sessions.notes import HEAD, Note, parse_note, still_open

_OURS = re.compile(f"{STAMP} (?:(Session) |{HEAD}.)")


def is_ours(line: str) -> bool:
    """Whether it has the form of a session's line or a note's."""
    return read_as_meant(_has_our_form, line)


def _has_our_form(line: str) -> bool:
    found = _OURS.match(line)
    return found is not None and (not found[2] or "] -> " in line)


def _time(line: str) -> str:
    found = read_as_meant(_OURS.match, line)
    return found[1][:19].replace("T", " ") if found else ""


def split_lines(text: str) -> list[str]:
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


class Contents:
    """A session's line is parsed only when it is asked for: there may be very many."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.session_lines: list[str] = []
        self.other_lines: list[str] = []
        notes: list[Note] = []
        for line in lines:
            if not is_ours(line):
                self.other_lines.append(line)
            elif note := parse_note(line):
                notes.append(note)
            else:
                self.session_lines.append(line)
        self.notes = still_open(notes)

    def latest_sessions(self) -> Iterator[tuple[str, Entry]]:
        """With their lines, newest first. After a merge that is not the order of the file."""
        in_order = sorted(self.session_lines, key=_time)
        return ((line, entry) for line in reversed(in_order) if (entry := parse_line(line)))
