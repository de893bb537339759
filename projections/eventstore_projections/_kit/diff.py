"""What differs between two values, down to the nested field."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from eventstore.toolkit import is_identical
from eventstore_projections._kit.alignment import unlike_stretches


class FieldChange(NamedTuple):
    path: tuple[Any, ...]
    """Keys and indexes. The index of a removed item is its old one; any other is the new."""
    kind: Literal["added", "removed", "changed"]
    before: Any
    after: Any


def diff_values(before: Any, after: Any) -> Iterator[FieldChange]:
    """The smallest parts in which two stored values differ."""
    return _diff(before, after, ())


def _diff(before: Any, after: Any, path: tuple[Any, ...]) -> Iterator[FieldChange]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key not in after:
                yield FieldChange((*path, key), "removed", before[key], None)
            elif key not in before:
                yield FieldChange((*path, key), "added", None, after[key])
            else:
                yield from _diff(before[key], after[key], (*path, key))
    elif isinstance(before, list | tuple) and type(after) is type(before):
        for old, new in _unlike_stretches(before, after):
            for one, other in zip(old, new, strict=False):
                yield from _diff(before[one], after[other], (*path, other))
            for index in old[len(new) :]:
                yield FieldChange((*path, index), "removed", before[index], None)
            for index in new[len(old) :]:
                yield FieldChange((*path, index), "added", None, after[index])
    elif not is_identical(before, after):
        yield FieldChange(path, "changed", before, after)


def _unlike_stretches(before: Sequence[Any], after: Sequence[Any]) -> list[tuple[range, range]]:
    """Where two lists part, so that one insertion does not show as a change to all that follows."""
    start, old_end, new_end = 0, len(before), len(after)
    while start < min(old_end, new_end) and is_identical(before[start], after[start]):
        start += 1
    while start < min(old_end, new_end) and is_identical(before[old_end - 1], after[new_end - 1]):
        old_end, new_end = old_end - 1, new_end - 1
    old, new = range(start, old_end), range(start, new_end)
    if not old or not new:
        return [(old, new)]
    stretches = unlike_stretches(_labels(before, old), _labels(after, new))
    return [(old[a.start : a.stop], new[b.start : b.stop]) for a, b in stretches]


def _labels(items: Sequence[Any], indexes: range) -> list[object]:
    try:
        return [repr(items[index]) for index in indexes]
    except ValueError:  # an integer too long to print
        return [object() for _ in indexes]
