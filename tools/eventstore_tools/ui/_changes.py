"""What a save or a delete changed, as rows of before and after."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice, takewhile
from operator import eq
from typing import Any, NamedTuple

from eventstore import Event, HistoryPrunedError, Store, stream_name
from eventstore_projections import FieldChange, KeyChange, diff_changes
from eventstore_tools.ui._query import widened
from eventstore_tools.ui._values import LARGE_BYTES, Json, contrasted, event_at, label, preview

KEY_PREFIX = stream_name("key", "")
MOST_FIELDS = 100
_WIDTH, _CONTEXT = 600, 30


class Step(NamedTuple):
    """One event of a key. Where ``fields`` are not known, ``note`` says why."""

    header: Event
    fields: list[FieldChange]
    note: str | None = None
    is_unknown: bool = False
    is_large: bool = False


def step_of(store: Store, header: Event, most_bytes: int = LARGE_BYTES) -> Step:
    try:
        before = store.last(header.stream, header.offset - 1, data=False)
    except HistoryPrunedError:
        return Step(header, [], "The value before it has been pruned.", is_unknown=True)
    if max(header.size_bytes, before.size_bytes if before else 0) > widened(most_bytes):
        note = "A large value, whose change is not read unasked."
        return Step(header, [], note, is_unknown=True, is_large=True)
    had_value = before is not None and KeyChange.from_event(before).is_live(header.time)
    old = KeyChange.from_event(event_at(store, before.offset)) if before and had_value else None
    fields = diff_changes(old, KeyChange.from_event(event_at(store, header.offset)))
    return Step(header, fields, None if fields else "Saved again, unchanged.")


def describe(step: Step, most: int = MOST_FIELDS, width: int = _WIDTH) -> Json:
    change = KeyChange.from_event(step.header)
    names = ("namespace", "key", "offset", "version", "time", "deleted", "restored_from")
    shown = rows(step.fields, most, width)
    return {
        **{name: getattr(change, name) for name in names},
        "session": session_of(step.header),
        "note": step.note,
        **shown,
        "is_cut": shown["is_cut"] or step.is_large,
    }


def session_of(event: Event) -> str | None:
    session = event.meta.get("session")
    return session if isinstance(session, str) else None


def rows(fields: Iterable[FieldChange], most: int = MOST_FIELDS, width: int = _WIDTH) -> Json:
    remaining = iter(fields)
    shown = [_row(field, widened(width)) for field in islice(remaining, widened(most))]
    more = sum(1 for _ in remaining)
    is_cut = bool(more) or any(row["is_cut"] for row in shown)
    return {"fields": shown, "more_fields": more, "is_cut": is_cut}


def path_text(path: tuple[Any, ...]) -> str:
    steps = (f".{label(k)}" if isinstance(k, str) else f"[{label(k)}]" for k in path)
    return "".join(steps).removeprefix(".")


def _row(field: FieldChange, width: int) -> Json:
    old: str | None
    new: str | None
    if field.kind == "changed":
        old, new = contrasted(*_from_where_they_part(field.before, field.after), width)
    elif field.kind == "added":
        old, new = None, preview(field.after, width)
    else:
        old, new = preview(field.before, width), None
    is_cut = any(len(text) >= width for text in (old, new) if text)
    return {"path": path_text(field.path), "before": old, "after": new, "is_cut": is_cut}


def _from_where_they_part(before: Any, after: Any) -> tuple[Any, Any]:
    """Two long texts may well differ only past what a row shows."""
    if isinstance(before, str) and isinstance(after, str):
        skipped = sum(takewhile(bool, map(eq, before, after))) - _CONTEXT
        if skipped > _CONTEXT:
            return "…" + before[skipped:], "…" + after[skipped:]
    return before, after
