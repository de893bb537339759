"""What differs between two states, down to a message and its fields."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, Literal

import msgspec

_MISSING: Any = object()

Path = tuple[Any, ...]


class Difference(msgspec.Struct, frozen=True):
    path: Path
    """The channel, then keys and positions. A removed element's position is the one it had."""
    kind: Literal["added", "removed", "changed"]
    before: Any
    after: Any


def differences(before: Any, after: Any, path: Path = ()) -> Iterator[Difference]:
    if before is _MISSING:
        yield Difference(path, "added", None, after)
    elif after is _MISSING:
        yield Difference(path, "removed", before, None)
    elif repr(before) == repr(after):  # unlike ==, it tells 1 from True and takes NaN for NaN
        return
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            old, new = before.get(key, _MISSING), after.get(key, _MISSING)
            yield from differences(old, new, (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _of_lists(before, after, path)
    else:
        yield Difference(path, "changed", before, after)


def _of_lists(before: list[Any], after: list[Any], path: Path) -> Iterator[Difference]:
    matcher = SequenceMatcher(None, [*map(_identity, before)], [*map(_identity, after)])
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for i, j in zip_longest(range(old_start, old_end), range(new_start, new_end)):
            old = _MISSING if i is None else before[i]
            new = _MISSING if j is None else after[j]
            if tag == "replace" and _id_of(old) and _id_of(new):  # two messages, not one edited
                yield Difference((*path, i), "removed", old, None)
                old = _MISSING
            yield from differences(old, new, (*path, i if j is None else j))


def _id_of(item: Any) -> Any:
    return item.get("id") if isinstance(item, dict) else None


def _identity(item: Any) -> str:
    return f"id {id!r}" if (id := _id_of(item)) else repr(item)
