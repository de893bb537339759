"""Merging a hand edit of a JSON file with what was saved meanwhile. Where both changed, it wins."""

from __future__ import annotations

import json
from collections import defaultdict
from difflib import SequenceMatcher
from typing import Any

from blake3 import blake3

from eventstore.toolkit import to_jsonable

ABSENT: Any = object()


def digest(value: Any) -> str | None:
    """Of a value in JSON's types."""
    if value is ABSENT:
        return None
    return blake3(json.dumps(value, sort_keys=True).encode()).hexdigest(8)


def shown(value: Any) -> Any:
    return value if value is ABSENT else to_jsonable(value)


def merge(base: Any, edited: Any, current: Any) -> Any:
    """``current``, with the changes that lead from ``base`` to ``edited``. Those two are JSON."""
    if digest(edited) in (digest(base), digest(shown(current))):
        return current
    if all(isinstance(value, dict) for value in (base, edited, current)):
        keys = dict(zip(to_jsonable(dict.fromkeys(current)), current, strict=True))
        merged = {}
        for name in keys | edited:
            key = keys.get(name, name)
            values = base.get(name, ABSENT), edited.get(name, ABSENT), current.get(key, ABSENT)
            merged[key] = merge(*values)
        return {key: value for key, value in merged.items() if value is not ABSENT}
    if all(isinstance(value, list | tuple) for value in (base, edited, current)):
        return _merge_lists(base, edited, list(current))
    return edited


def _merge_lists(base: list[Any], edited: list[Any], current: list[Any]) -> list[Any]:
    edits, added_by_hand = _align(base, edited)
    saves, added_by_saves = _align(base, current)
    exact = {digest(shown(item)): item for item in current}  # for an item that was only moved
    merged = []
    for index, item in enumerate([*base, ABSENT]):
        known = {digest(shown(added)) for added in added_by_saves[index]}
        merged += added_by_saves[index]
        merged += [
            exact.get(digest(it), it) for it in added_by_hand[index] if digest(it) not in known
        ]
        merged.append(merge(item, edits.get(index, ABSENT), saves.get(index, ABSENT)))
    return [item for item in merged if item is not ABSENT]


def _align(base: list[Any], other: list[Any]) -> tuple[dict[int, Any], dict[int, list[Any]]]:
    """By index in ``base``: what each item became, and what was inserted before it."""
    became: dict[int, Any] = {}
    inserted: dict[int, list[Any]] = defaultdict(list)
    old, new = ([digest(shown(item)) for item in items] for items in (base, other))
    for _, start, end, other_start, other_end in SequenceMatcher(None, old, new).get_opcodes():
        items = other[other_start:other_end]
        became.update(zip(range(start, end), items, strict=False))
        inserted[end] += items[end - start :]
    return became, inserted
