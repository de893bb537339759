"""The text of ``PROGRESS.md`` as lines, some ours and some not, and how two such texts combine.

Nothing here reads the log or the disk. Others' lines keep every byte, with their line ending.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from eventstore_projections._ledger_line import clues, parse_line
from eventstore_projections._text import FilePath, check_is_merged, decode_text, detect_encoding

_LINE = re.compile(r"([^\r\n]*)(\r\n|\n|\r|\Z)")


class Line(NamedTuple):
    text: str
    ending: str = ""
    end: int = 0
    """For a line of ours, the offset at which its session ended."""
    original: str | None = None
    """For a line of ours, what it should say."""
    is_leftover: bool = False
    """Its session was erased, so it must not enter the log again."""

    @property
    def is_altered(self) -> bool:
        return self.original not in (None, self.text)


class Form(NamedTuple):
    """How a file spells its text. Bytes that are not UTF-8 pass through as they are."""

    mark: bytes = b""
    encoding: str = "utf-8"

    @property
    def errors(self) -> str:
        return "surrogateescape" if self.encoding == "utf-8" else "surrogatepass"

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding, self.errors)


def decode(content: bytes, path: FilePath) -> tuple[Form, str]:
    form = Form(*detect_encoding(content))
    if form.encoding == "utf-8":
        text = content[len(form.mark) :].decode(form.encoding, form.errors)
    else:
        text = decode_text(content, path)
    if "<<<<<<<" in text or ">>>>>>>" in text:
        check_is_merged(text, path)
    return form, text


def split(text: str) -> list[Line]:
    return [Line(found[1], found[2]) for found in _LINE.finditer(text) if found[0]]


def join(lines: Sequence[Line]) -> str:
    return "".join(line.text + line.ending for line in lines)


def newline_of(text: str) -> str:
    first = _LINE.match(text)
    return "\r\n" if first and first[2] == "\r\n" else "\n"


def closed(lines: Sequence[Line], newline: str) -> list[Line]:
    """With an ending on each line that another follows."""
    body = [line if line.ending else line._replace(ending=newline) for line in lines[:-1]]
    return [*body, *lines[-1:]]


def recognise(found: Sequence[Line], known: Sequence[Line], erased: Collection[str]) -> list[Line]:
    """``found``, with the lines of ours marked: intact, altered, or left over from an erasure.

    ``known`` is the ledger as the log has it, and ``erased`` the times in erased sessions' lines.
    """
    lines = list(found)
    missing = {line.end: line for line in known if line.end}
    theirs = {line.text for line in known if not line.end}

    def claim(key_of: Callable[[str], Hashable], among: Callable[[Line], bool]) -> None:
        waiting: dict[Hashable, deque[Line]] = defaultdict(deque)
        for ours in missing.values():
            waiting[key_of(ours.original or "")].append(ours)
        waiting.pop(None, None)
        for n, line in enumerate(lines if waiting else ()):
            if not line.end and among(line) and (queue := waiting.get(key_of(line.text))):
                ours = missing.pop(queue.popleft().end)
                lines[n] = line._replace(end=ours.end, original=ours.original)

    def is_new(line: Line) -> bool:
        return line.text not in theirs and not line.is_leftover

    claim(lambda text: text, lambda line: True)
    claim(clues, is_new)
    for n, line in enumerate(lines if erased else ()):
        if not line.end and is_new(line) and clues(line.text)[0] in erased:
            lines[n] = line._replace(is_leftover=True)
    claim(_all_but_time, is_new)
    claim(_all_but_id, is_new)
    return lines


def _all_but_time(text: str) -> Hashable:
    return (entry := parse_line(text)) and entry._replace(stamp="")


def _all_but_id(text: str) -> Hashable:
    return (entry := parse_line(text)) and entry._replace(id="")


def weave(base: Sequence[Line], other: Sequence[Line], newline: str) -> list[Line]:
    """``base``, with each line of ``other`` that it lacks put before the next that it has."""
    places = _places(base, other)
    before: dict[int, list[Line]] = defaultdict(list)
    place = len(base)
    for n in reversed(range(len(other))):
        if n in places:
            place = places[n]
        else:
            before[place].append(other[n]._replace(ending=other[n].ending and newline))
    woven: list[Line] = []
    for place in range(len(base) + 1):
        woven += [*reversed(before.get(place, ())), *base[place : place + 1]]
    return closed(woven, newline)


def _places(base: Sequence[Line], other: Sequence[Line]) -> dict[int, int]:
    """Where lines of ``other`` are in ``base``. Ours are known by offset, the rest by a diff."""
    ours = {line.end: n for n, line in enumerate(base) if line.end}
    places = {n: ours[line.end] for n, line in enumerate(other) if line.end in ours}
    if all(line.end for line in other):
        return places
    shared = {0, *(other[n].end for n in places)}
    left = [n for n, line in enumerate(other) if line.end in shared]
    right = [n for n, line in enumerate(base) if line.end in shared]
    pairs = _common(
        [other[n].end or other[n].text for n in left], [base[n].end or base[n].text for n in right]
    )
    return {left[i]: right[j] for i, j in pairs} | places


def _common(one: list[int | str], other: list[int | str]) -> list[tuple[int, int]]:
    """Pairs of positions that match. Where one text only adds to the other, all of that does."""
    if (within := _within(one, other)) is not None:
        return list(enumerate(within))
    if (within := _within(other, one)) is not None:
        return [(i, j) for j, i in enumerate(within)]
    from difflib import SequenceMatcher

    blocks = SequenceMatcher(lambda key: key == "", one, other).get_matching_blocks()
    return [(i + n, j + n) for i, j, size in blocks if any(one[i : i + size]) for n in range(size)]


def _within(few: list[int | str], many: list[int | str]) -> list[int] | None:
    places: list[int] = []
    try:
        for key in few:
            places.append(many.index(key, places[-1] + 1 if places else 0))
    except ValueError:
        return None
    return places
