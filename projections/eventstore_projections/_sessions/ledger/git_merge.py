"""Merging the ledger's files for git.

We write no conflict markers. Each side, and the base, is rewritten to hold every change that
merges, so that the three differ only where there is a true conflict, and git's own merge of them
then shows just that. If we cannot run, or cannot read a side, git merges the files as they are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

from eventstore_projections._keys.worktree import OUR_FIELDS, keys_in, parse_state, spell_state
from eventstore_projections._kit.alignment import unlike_stretches
from eventstore_projections._kit.merge import ABSENT, digest, merge
from eventstore_projections._kit.text_files import FilePath, read_bytes
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.contents import is_ours, split_lines

_BASE, _OURS, _THEIRS = _SIDES = range(3)


def prepare_merge(base: FilePath, ours: FilePath, theirs: FilePath, name: str) -> None:
    """Rewrite three versions of a ledger's file to differ only where they truly conflict.

    ``name`` is the file's own: ``STATE.json`` is merged by field, and any other by line.
    """
    paths = [Path(path) for path in (base, ours, theirs)]
    prepare = _prepare_state if Path(name).name == "STATE.json" else _prepare_progress
    drafts = prepare([read_bytes(path) for path in paths], name)
    for side in (_OURS, _THEIRS, _BASE):  # stopped between two of these, it has lost nothing
        paths[side].write_bytes(drafts[side])


def _prepare_state(contents: list[bytes], name: str) -> list[bytes]:
    base, ours, theirs = (parse_state(content or None, name) for content in contents)
    earlier, later = sorted((ours, theirs), key=lambda side: str(side.get("last_updated") or ""))
    latest = {}
    for field in OUR_FIELDS:
        is_unchanged = digest(later.get(field)) == digest(base.get(field))
        if field in (side := earlier if is_unchanged else later):
            latest[field] = side[field]
    newline = "\r\n" if b"\r" in contents[_OURS] else "\n"
    keys = keys_in(base), keys_in(theirs), keys_in(ours)
    merged = (merge(*keys, partial(_choose, side)) for side in _SIDES)
    return [spell_state(fields | latest, newline) for fields in merged]


def _choose(side: int, base: Any, theirs: Any, ours: Any) -> Any:
    if base in (ABSENT, None) and type(ours) is type(theirs) and isinstance(ours, dict | list):
        return merge(type(ours)(), theirs, ours, partial(_choose, side))  # both began it
    return (base, ours, theirs)[side]


def _prepare_progress(contents: list[bytes], name: str) -> list[bytes]:
    decoded = [texts.decode(content, name) for content in contents]
    encoding, own_text = decoded[_OURS]
    newline, sides = texts.newline_of(own_text), [split_lines(text) for _, text in decoded]
    parts = list(_parts(*sides))
    allowed = Counter(sides[_OURS]) | Counter(sides[_THEIRS]) | Counter(sides[_BASE])
    drafts = []
    for side in _SIDES:
        seen: Counter[str] = Counter()
        lines = []
        for line in (line for part in parts for line in part[side]):
            seen[line] += 1
            if seen[line] <= allowed[line] or not is_ours(line):
                lines.append(line + newline)
        drafts.append(encoding.encode("".join(lines)))
    return drafts


def _parts(base: list[str], ours: list[str], theirs: list[str]) -> Iterator[Sequence[list[str]]]:
    """The merged text piece by piece, as each of the three sides would have it."""
    (our_edits, our_news), (their_edits, their_news) = _changes(base, ours), _changes(base, theirs)
    for n in range(len(base) + 1):
        if n in our_news or n in their_news:
            yield [_both(our_news.get(n, []), their_news.get(n, []))] * 3
        old = base[n : n + 1]
        one, other = our_edits.get(n, old), their_edits.get(n, old)
        if one == other or old in (one, other):
            yield [other if one == old else one] * 3
        else:
            yield old, one, other


def _changes(base: list[str], side: list[str]) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    """By index in ``base``: what a line became, and what was put before it.

    A line of ours, or a blank one, is never an edit of other text, nor the reverse.
    """
    edits: dict[int, list[str]] = {}
    news: dict[int, list[str]] = {}
    for gone, came in unlike_stretches(base, side):
        lines, used = side[came.start : came.stop], 0
        for n in gone:
            is_edit = used < len(lines) and _identity(lines[used]) == _identity(base[n])
            edits[n] = lines[used : used + is_edit]
            used += is_edit
        news[gone.stop] = lines[used:]
    return edits, news


def _identity(line: str) -> str | None:
    return line.partition(": ")[0] if is_ours(line) or not line else None


def _both(ours: list[str], theirs: list[str]) -> list[str]:
    """What two sides put in one place. A start or a passage that both have is there once."""
    known = {tuple(passage) for passage in _passages(ours)}
    alike = len(list(takewhile(bool, map(eq, ours, theirs))))
    if alike in (len(ours), len(theirs)):
        return max(ours, theirs, key=len)
    while alike and not theirs[alike - 1]:  # a blank line belongs to what follows it
        alike -= 1
    rest = _passages(theirs[alike:])
    return [*ours, *(line for it in rest if tuple(it) not in known for line in it)]


def _passages(lines: list[str]) -> Iterator[list[str]]:
    """Each ends with a line of ours, or with the text."""
    start = 0
    for end, line in enumerate(lines, 1):
        if is_ours(line) or end == len(lines):
            yield lines[start:end]
            start = end
