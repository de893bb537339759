"""Text that ``PROGRESS.md`` once had and now lacks: finding it, and putting it back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from eventstore_projections._kit.alignment import unlike_stretches
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.text import Line


class Overwritten(msgspec.Struct, frozen=True):
    """Lines that went from ``PROGRESS.md`` at one time."""

    offset: int
    """Of the last version that had them."""
    time: datetime
    """When the log saw that they had gone."""
    lines: list[str]
    by_git: bool
    """Whether it looks like git's doing, such as a reset."""


class Version(NamedTuple):
    offset: int
    replaced_at: datetime
    lines: list[str]
    is_replaced_by_git: bool


def losses(versions: Iterable[Version], now: Sequence[str]) -> Iterator[Overwritten]:
    """Each line once, under the newest of the ``versions`` that has it."""
    accounted = Counter(now)
    for offset, time, lines, by_git in versions:
        lacking = Counter(lines) - accounted
        accounted += lacking
        if gone := [lines[n] for n in _missing(lines, now, lacking) if lines[n].strip()]:
            yield Overwritten(offset, time, gone, by_git)


def restored(text: str, old: Sequence[str]) -> str:
    """``text``, with each line of ``old`` that it lacks where that stood."""
    lines, newline = texts.split(text), texts.newline_of(text)
    now = [line.text for line in lines]
    missing = set(_missing(old, now, Counter(old) - Counter(now)))
    for gone, came in reversed(unlike_stretches(old, now)):
        if any(n in missing and old[n].strip() for n in gone):
            back = [Line(old[n], newline) for n in gone if n in missing or not old[n].strip()]
            lines[came.start : came.start] = back
    return texts.join(texts.with_endings(lines, newline))


def _missing(old: Sequence[str], now: Sequence[str], lacking: Counter[str]) -> Iterator[int]:
    """A line that has only moved is not missing."""
    lacking = lacking.copy()
    for gone, _ in unlike_stretches(old, now) if lacking else ():
        for n in gone:
            if lacking[old[n]] > 0:
                lacking[old[n]] -= 1
                yield n
