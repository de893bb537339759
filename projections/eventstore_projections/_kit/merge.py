"""Merging two changes of one value, field by field: an edit of a JSON file, and what was saved."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from blake3 import blake3

from eventstore.toolkit import to_jsonable
from eventstore_projections._kit.alignment import matches, unlike_stretches

ABSENT: Any = object()
_NAMES = "id", "name", "title", "description"

Choose = Callable[[Any, Any, Any], Any]


def digest(value: Any) -> str | None:
    """Of a value in JSON's types."""
    if value is ABSENT:
        return None
    return blake3(json.dumps(value, sort_keys=True).encode()).hexdigest(8)


def shown(value: Any) -> Any:
    return value if value is ABSENT else to_jsonable(value)


def merge(base: Any, edited: Any, current: Any, choose: Choose | None = None) -> Any:
    """``current``, with the changes that lead from ``base`` to ``edited``. Those two are JSON.

    Where both changed the same thing, ``choose`` is asked; without it the edit wins. Records
    that both added under one name are such a thing too; without ``choose`` a list keeps both.
    """
    if digest(edited) in (digest(base), digest(shown(current))):
        return current
    if all(isinstance(value, dict) for value in (base, edited, current)):
        keys = dict(zip(to_jsonable(dict.fromkeys(current)), current, strict=True))
        merged = {}
        for name in keys | edited:
            key = keys.get(name, name)
            values = base.get(name, ABSENT), edited.get(name, ABSENT), current.get(key, ABSENT)
            merged[key] = merge(*values, choose)
        return {key: value for key, value in merged.items() if value is not ABSENT}
    if all(isinstance(value, list | tuple) for value in (base, edited, current)):
        return _merge_lists(base, edited, list(current), choose)
    if choose is None or digest(shown(current)) == digest(base):
        return edited
    return choose(base, edited, current)


def _merge_lists(
    base: list[Any], edited: list[Any], current: list[Any], choose: Choose | None
) -> list[Any]:
    edits, added_by_hand = _align(base, edited)
    saves, added_by_saves = _align(base, current)
    exact = {digest(shown(item)): item for item in current}  # for an item that was only moved
    if choose is not None:
        theirs, ours = _by_name(edited, added_by_hand), _by_name(current, added_by_saves)
        for name in theirs.keys() & ours.keys():
            (their_items, their_record), (items, record) = theirs[name], ours[name]
            their_items.remove(their_record)
            items[items.index(record)] = merge(ABSENT, their_record, record, choose)
    merged = []
    for index, item in enumerate([*base, ABSENT]):
        known = {digest(shown(added)) for added in added_by_saves[index]}
        merged += added_by_saves[index]
        merged += [
            exact.get(digest(it), it) for it in added_by_hand[index] if digest(it) not in known
        ]
        merged.append(merge(item, edits.get(index, ABSENT), saves.get(index, ABSENT), choose))
    return [item for item in merged if item is not ABSENT]


def _by_name(items: list[Any], added: dict[int, list[Any]]) -> dict[object, tuple[list[Any], Any]]:
    """Each added record, with the run that it is in; none unless names tell all ``items`` apart."""
    is_named = all(isinstance(it, dict) and not it.keys().isdisjoint(_NAMES) for it in items)
    if not is_named or len(set(map(_name, items))) < len(items):
        return {}
    return {_name(record): (run, record) for run in added.values() for record in run}


def _align(base: list[Any], other: list[Any]) -> tuple[dict[int, Any], dict[int, list[Any]]]:
    """By index in ``base``: what each item became, and what was inserted before it."""
    became: dict[int, Any] = {}
    inserted: dict[int, list[Any]] = defaultdict(list)
    start, other_start = 0, 0
    for end, other_end in [*_same_items(base, other), (len(base), len(other))]:
        items = other[other_start:other_end]
        became.update(zip(range(start, end), items, strict=False))
        inserted[end] += items[end - start :]
        became.update(zip(range(end, len(base)), other[other_end : other_end + 1], strict=False))
        start, other_start = end + 1, other_end + 1
    return became, inserted


def _same_items(base: list[Any], other: list[Any]) -> Iterator[tuple[int, int]]:
    """Those that are equal; and among the rest, records with the same name or first field."""
    old, new = ([digest(shown(item)) for item in items] for items in (base, other))
    start, other_start = 0, 0
    for gone, came in unlike_stretches(old, new):
        yield from zip(range(start, gone.start), range(other_start, came.start), strict=True)
        names = [_name(base[n]) for n in gone], [_name(other[n]) for n in came]
        yield from ((gone[i], came[j]) for i, j in matches(*names))
        start, other_start = gone.stop, came.stop
    yield from zip(range(start, len(old)), range(other_start, len(new)), strict=True)


def _name(item: Any) -> object:
    if not isinstance(item, dict) or not item:
        return object()
    field = next((name for name in _NAMES if name in item), None)
    return digest(shown(item[field] if field else next(iter(item.items()))))
