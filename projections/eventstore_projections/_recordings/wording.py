"""How two calls' arguments differ, for an error's message."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import Any

from eventstore_projections._kit.diff import FieldChange

_MOST_SHOWN, _CONTEXT, _WIDTH = 3, 30, 120


def changes_text(changes: Sequence[FieldChange]) -> str:
    lines = [f"\n  {_line(change)}" for change in changes[:_MOST_SHOWN]]
    if len(changes) > _MOST_SHOWN:
        lines.append(f"\n  and {len(changes) - _MOST_SHOWN:,} more")
    return "".join(lines)


def _line(change: FieldChange) -> str:
    (name, *steps), kind, before, after = change
    path = f"{name:.{_WIDTH}}" + "".join(f"[{_brief(step)}]" for step in steps)
    if kind != "changed":
        return f"{path} is {kind}: {_brief(after if kind == 'added' else before)}"
    is_text = isinstance(before, str) and isinstance(after, str)
    if is_text and (skipped := sum(takewhile(bool, map(eq, before, after))) - _CONTEXT) > 0:
        before, after = "…" + before[skipped:], "…" + after[skipped:]
    return f"{path} was {_brief(before)}, and is {_brief(after)}"


def _brief(value: Any) -> str:
    if isinstance(value, str):
        return repr(value if len(value) <= _WIDTH else value[:_WIDTH] + "…")
    short = reprlib.Repr()
    short.maxlevel, short.maxstring = 3, _WIDTH // 2
    try:
        return short.repr(value)
    except ValueError:  # an integer too long to print
        return "…"
