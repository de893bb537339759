"""The text of ``PROGRESS.md`` as lines, some ours and some not, and how two such texts combine.

The file has two authors. We write a line for each session that ends; people and agents write
anything else, anywhere, and may edit or delete our lines. Making the file afresh from the log would
lose their text, and only appending would never bring back a line that was lost. An ordinary diff
cannot tell an edited line of ours from a new line of theirs.

So there are two steps. ``recognise`` finds our lines, by ever weaker evidence: the exact text, then
the time and id, then all fields but one. ``merge_lines`` then adds each line that the file lacks,
before the next line that it does have. The invariant is that the file's own lines are never
dropped, reordered or changed by a byte, and that each of ours is there once.

Nothing here reads the log or the disk.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from eventstore_projections._kit.alignment import matches
from eventstore_projections._kit.text_files import (
    FilePath,
    check_is_merged,
    decode_text,
)
from eventstore_projections._sessions.line import identity_of, parse_line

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


class Encoding(NamedTuple):
    """How a file spells its text. Bytes that are not UTF-8 pass through as they are."""

    mark: bytes = b""
    name: str = "utf-8"

    @property
    def errors(self) -> str:
        return "surrogateescape" if self.name == "utf-8" else "surrogatepass"

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name, self.errors)


def decode(content: bytes, path: FilePath) -> tuple[Encoding, str]:
    """The text, and how to write it back with the same byte order mark and the same byte order."""
    name = json.detect_encoding(content)
    mark = content[: len("".encode(name))]
    if name.startswith("utf-8"):
        encoding, text = Encoding(mark), content.decode(name, "surrogateescape")
    else:
        order = "" if not mark else "-le" if mark[0] == 0xFF else "-be"
        encoding, text = Encoding(mark, name + order), decode_text(content, path)
    if "<<<<<<<" in text or ">>>>>>>" in text:
        check_is_merged(text, path)
    return encoding, text


def split(text: str) -> list[Line]:
    return [Line(found[1], found[2]) for found in _LINE.finditer(text) if found[0]]


def join(lines: Sequence[Line]) -> str:
    return "".join(line.text + line.ending for line in lines)


def newline_of(text: str) -> str:
    first = _LINE.match(text)
    return "\r\n" if first and first[2] == "\r\n" else "\n"


def with_lines(text: str, lines: Sequence[str]) -> str:
    """``text`` with more lines at its end, which end as its own do."""
    newline = newline_of(text)
    if lines and text and not text.endswith(("\n", "\r")):
        text += newline
    return text + "".join(line + newline for line in lines)


def with_endings(lines: Sequence[Line], newline: str) -> list[Line]:
    """With an ending on each line that another follows."""
    body = [line if line.ending else line._replace(ending=newline) for line in lines[:-1]]
    return [*body, *lines[-1:]]


def recognise(
    found: Sequence[Line], known: Sequence[Line], erased: Collection[str], written: int
) -> list[Line]:
    """``found``, with the lines of ours marked: intact, altered, or left over from an erasure.

    ``known`` is the ledger as the log has it, and ``erased`` the times in erased sessions' lines.
    Only a line up to the offset ``written`` can have been altered; later ones were never there.
    """
    lines = list(found)
    theirs = {line.text for line in known if not line.end}

    def is_new(line: Line) -> bool:
        return not line.end and not line.is_leftover and line.text not in theirs

    missing = [line for line in known if line.end]
    missing = _claim(lines, missing, lambda line: line.original or line.text)
    missing = _claim(lines, missing, lambda line: line.text)
    missing = [line for line in missing if line.end <= written]
    missing = _claim(lines, missing, lambda line: identity_of(line.original or line.text), is_new)
    for n, line in enumerate(lines if erased else ()):
        if is_new(line) and (identity := identity_of(line.text)) and identity[0] in erased:
            lines[n] = line._replace(is_leftover=True)
    missing = _claim(lines, missing, partial(_all_but, "stamp"), is_new)
    _claim(lines, missing, partial(_all_but, "id"), is_new)
    return lines


def _claim(
    lines: list[Line],
    missing: list[Line],
    key_of: Callable[[Line], Hashable],
    among: Callable[[Line], bool] = lambda line: not line.end,
) -> list[Line]:
    """Mark the lines that have the key of a missing one, in order. Returns those still missing."""
    waiting: dict[Hashable, deque[Line]] = defaultdict(deque)
    for ours in missing:
        waiting[key_of(ours)].append(ours)
    waiting.pop(None, None)
    claimed = set()
    for n, line in enumerate(lines if waiting else ()):
        if among(line) and (queue := waiting.get(key_of(line))):
            ours = queue.popleft()
            lines[n] = line._replace(end=ours.end, original=ours.original)
            claimed.add(ours.end)
    return [line for line in missing if line.end not in claimed]


def _all_but(field: str, line: Line) -> Hashable:
    entry = parse_line(line.original or line.text)
    return entry and entry._replace(**{field: ""})


def merge_lines(base: Sequence[Line], other: Sequence[Line], newline: str) -> list[Line]:
    """``base``, with each line of ``other`` that it lacks put before the next that it has."""
    places = _places(base, other)
    before: dict[int, list[Line]] = defaultdict(list)
    place = len(base)
    for n in reversed(range(len(other))):
        if n in places:
            place = places[n]
        else:
            before[place].append(other[n]._replace(ending=other[n].ending and newline))
    merged: list[Line] = []
    for place in range(len(base) + 1):
        merged += [*reversed(before.get(place, ())), *base[place : place + 1]]
    return with_endings(merged, newline)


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
    shared = set(one).intersection(other) - {""}  # blank lines alone do not make texts alike
    left, right = ([n for n, key in enumerate(it) if key in shared] for it in (one, other))
    pairs = {
        left[i]: right[j] for i, j in matches([one[n] for n in left], [other[n] for n in right])
    }
    taken = set(pairs.values())
    for start, place in list(pairs.items()):
        for step in (1, -1):
            i, j = start + step, place + step
            while one[i : i + 1] == other[j : j + 1] == [""] and i not in pairs and j not in taken:
                pairs[i] = j
                taken.add(j)
                i, j = i + step, j + step
    return list(pairs.items())


def _within(few: list[int | str], many: list[int | str]) -> list[int] | None:
    places: list[int] = []
    try:
        for key in few:
            places.append(many.index(key, places[-1] + 1 if places else 0))
    except ValueError:
        return None
    return places
