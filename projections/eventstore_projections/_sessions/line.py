"""One line of the ledger, and back.

    [2026-01-16 14:31:32] Session b203deaf: Add retries [normal] -> success

Backslashes, and whatever would break a line or drive a terminal, are spelled as in JSON. A line is
read from both ends, so the task needs no more; the other fields also spell out their delimiters.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from eventstore.toolkit import parse_time

T = TypeVar("T")

# Controls, line and paragraph separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_SHORT = {"\\": "\\\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
_UNSHORT = {spelled: character for character, spelled in _SHORT.items()}
_SPELLED = re.compile(r"\\(?:[\\nrt]|u[0-9a-f]{4})")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
STAMP = r"\[([0-9-]{10}[ T][0-9:]{8}[0-9.:+Z-]{0,16})\]"
_START = re.compile(STAMP + " Session ")
_HEAD = re.compile(_START.pattern + r"(.{1,30000}?): ")
_REST = re.compile(r"(.*) \[([^\[\]]*)\] -> (.*)")


class Entry(NamedTuple):
    stamp: str
    """The time, as it is written."""
    id: str
    task: str
    mode: str
    result: str


def stamp_of(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _spell(found: re.Match[str]) -> str:
    return _SHORT.get(found[0]) or f"\\u{ord(found[0]):04x}"


def printable(text: str) -> str:
    """``text`` on one line, with nothing in it that a terminal would act on."""
    return _UNSAFE.sub(_spell, text)


def escape(text: str, delimiters: str | None = None) -> str:
    text = printable(text.replace("\\", "\\\\"))
    return re.sub(delimiters, _spell, text) if delimiters else text


def unescape(text: str) -> str:
    return _SPELLED.sub(lambda found: _UNSHORT.get(found[0]) or chr(int(found[0][2:], 16)), text)


def format_line(entry: Entry) -> str:
    id, task = escape(entry.id, ":(?= )"), escape(entry.task)
    mode = escape(entry.mode, r"[\[\]]")
    result = escape(entry.result, r"\](?= ->)|\s$")  # editors trim a space at the end
    return f"[{entry.stamp}] Session {id}: {task} [{mode}] -> {result}"


def read_as_meant(read: Callable[[str], T], line: str) -> T:
    """``read`` a line without its colour codes; failing that, without odd spaces too.

    Pasting leaves both. We spell an escape character out, but write a user's spaces as they are.
    """
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if (found := read(line)) or line.isascii():
        return found
    return read(re.sub("[\u200b\ufeff]", "", re.sub("[\xa0\u2007\u202f]", " ", line)))


def parse_line(text: str) -> Entry | None:
    """The fields of a line, or ``None`` if it is other text."""
    return read_as_meant(_parse, text)


def _parse(text: str) -> Entry | None:
    head = _HEAD.match(text)
    rest = head and _REST.fullmatch(text, head.end())
    if not head or not rest:
        return None
    try:
        parse_time(head[1]).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
    return Entry(head[1], *map(unescape, (head[2], rest[1], rest[2], rest[3].rstrip())))


def identity_of(text: str) -> tuple[str, str] | None:
    """The time and the id in a line whose other parts may have been tampered with."""
    start = _START.search(text)  # only the first: trying each would take quadratic time
    head = start and _HEAD.match(text, start.start())
    return (head[1], head[2]) if head else None
