"""What differs between two states of a key."""

from __future__ import annotations

from eventstore_projections._keys.events import KeyChange
from eventstore_projections._kit.diff import FieldChange, diff_values


def diff_changes(before: KeyChange | None, after: KeyChange | None) -> list[FieldChange]:
    """What differs between two states of a key. ``None``, or a delete, is its absence."""
    old, new = (None if change is None or change.deleted else change for change in (before, after))
    if old is not None and new is not None:
        return list(diff_values(old.value, new.value))
    if new is not None:
        return [FieldChange((), "added", None, new.value)]
    return [] if old is None else [FieldChange((), "removed", old.value, None)]
