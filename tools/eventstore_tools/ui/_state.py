"""Keys: the state at a point, two points compared, and one key's history."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from eventstore import Event, HistoryPrunedError, Point, Store, stream_name, stream_parts
from eventstore.toolkit import commit_of
from eventstore_projections import FieldChange, KeyChange, Keys, diff_changes
from eventstore_tools._commits import commit_split_by
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._absence import has_lost_events, removed_between
from eventstore_tools.ui._changes import (
    KEY_PREFIX,
    MOST_FIELDS,
    Step,
    describe,
    path_text,
    rows,
    step_of,
)
from eventstore_tools.ui._commands import restore_offer, undo_offer
from eventstore_tools.ui._query import NotFoundError, Query, check_page, widened
from eventstore_tools.ui._values import Json

_KEYS, _VERSIONS, _NAMED_AS_PRUNED = 50, 25, 10
_EARLIER, _LATER = 8, 2
_IN_BRIEF = 4, 100  # fields, and characters of each
_FILTERED_VERSIONS = 500  # in one request; the page offers to go on
_NEARBY_EVENTS = 2000  # how far a step of the timeline looks for changes of keys
_UNMARKED_BYTES = 50_000  # a page holds many keys, and reads a larger one only if it just changed

Name = tuple[str, str]


def state(store: Store, query: Query) -> Json:
    point, at = query.point(), query.offset()
    commit, nearest = commit_of(store, at), max(at - _NEARBY_EVENTS, 0)
    earlier = _nearby(store, nearest, at, widened(_EARLIER), reverse=True)
    later = _nearby(store, at, at + _NEARBY_EVENTS, _LATER, reverse=False)
    last = commit_of(store, earlier[0].header.offset) if earlier else range(0)
    fresh = {_name(step.header): step for step in earlier[::-1] if step.header.offset in last}
    wanted = query.text("find").casefold()
    try:
        found, next_start = query.page(_current(store, point, wanted), _KEYS)
    except HistoryPrunedError:
        found, next_start = query.page(_one_by_one(store, point, wanted), _KEYS)
    keys = {name: _key(store, name, save, fresh.get(name)) for name, save in found}
    for name, step in fresh.items():
        is_due = step is earlier[0] or KeyChange.from_event(step.header).deleted
        if is_due and name not in keys and wanted in _searched(name):
            keys[name] = _off_the_page(store, name, point, step)
    is_a_change = bool(earlier) and earlier[0].header.offset in commit
    torn = commit_split_by(store, at)
    return {
        "at": at,
        "keys": [keys[name] for name in sorted(keys)],
        "next": next_start,
        "steps": [describe(step, *_IN_BRIEF) for step in [*later[::-1], *earlier]],
        "fresh": [step.header.offset for step in earlier if step.header.offset in last],
        "removed": removed_between(store, nearest, at),
        "inside": torn and [torn[0], torn[-1]],
        **restore_offer(store, at),
        **(undo_offer(store, commit[0] - 1, commit[-1]) if is_a_change else {"undo": None}),
    }


def _nearby(store: Store, after: int, until: int, limit: int, reverse: bool) -> list[Step]:
    headers = store.read(
        prefix=KEY_PREFIX, after=after, until=until, reverse=reverse, limit=limit, data=False
    )
    return [step_of(store, header) for header in headers]


def _name(event: Event) -> Name:
    namespace, key = stream_parts(event.stream)
    return namespace, key


def _searched(name: Name) -> str:
    return "/".join(name).casefold()


def _current(
    store: Store, at: Point | None, wanted: str
) -> Iterator[tuple[Name, KeyChange | None]]:
    if wanted:
        return _one_by_one(store, at, wanted)
    return (((c.namespace, c.key), c) for c in Keys(store).current(at=at, data=False))


def _one_by_one(
    store: Store, at: Point | None, wanted: str
) -> Iterator[tuple[Name, KeyChange | None]]:
    """``None`` stands for a value that was pruned, so that the other keys can still be shown."""
    keys = Keys(store)
    for namespace, key in map(stream_parts, store.streams(KEY_PREFIX)):
        if wanted in _searched((namespace, key)):
            try:
                if save := keys.get(key, namespace, at, data=False):
                    yield (namespace, key), save
            except HistoryPrunedError:
                yield (namespace, key), None


def _key(store: Store, name: Name, save: KeyChange | None, step: Step | None) -> Json:
    if save is None:
        return _row(name, None, {"kind": "pruned", "text": "pruned at this point"})
    if save.size_bytes > (_UNMARKED_BYTES if step is None else values.LARGE_BYTES):
        node = values.unread(save.size_bytes)
    else:
        fields = step.fields[:MOST_FIELDS] if step else []
        node = values.node(values.event_at(store, save.offset).data, fields)
    if step is not None:
        node.setdefault("mark", "changed")
    return _row(name, save.offset, node) | {"expires_at": save.expires_at}


def _off_the_page(store: Store, name: Name, at: Point | None, step: Step) -> Json:
    """What just changed is always shown, even if it is gone or belongs to another page."""
    with suppress(HistoryPrunedError):
        if save := Keys(store).get(name[1], name[0], at, data=False):
            return _key(store, name, save, step)
    was = [values.preview(field.before) for field in step.fields if field.kind == "removed"]
    return _row(name, step.header.offset, {"text": "".join(was[:1]), "mark": "removed"})


def _row(name: Name, offset: int | None, node: Json) -> Json:
    return {"namespace": name[0], "key": name[1], "offset": offset, "node": node}


def next_change(store: Store, query: Query) -> Json:
    """The nearest offset at which a key changed, before or after the point."""
    at = query.offset()
    if query.text("back"):
        found = store.read(
            prefix=KEY_PREFIX, until=max(at - 1, 0), reverse=True, limit=1, data=False
        )
        return {"offset": next((event.offset for event in found), 0)}
    found = store.read(prefix=KEY_PREFIX, after=at, limit=1, data=False)
    return {"offset": next((event.offset for event in found), store.head)}


def compare(store: Store, query: Query) -> Json:
    before = query.point("from") or 0
    pruned: list[Name] = []
    differences = Keys(store).diff(before, query.point(), on_pruned=lambda *it: pruned.append(it))
    found, next_start = query.page(differences, _KEYS)
    deque(differences if next_start and pruned else (), 0)  # to count all that are pruned
    keys = [
        {"namespace": it.namespace, "key": it.key, **rows(_fields(it.before, it.after))}
        | {"offset": it.after and it.after.offset}
        for it in found
    ]
    start, end = store.offset_at(before), query.offset()
    is_narrower = bool(keys) and start < end < store.head
    return {
        "from": start,
        "at": end,
        "keys": keys,
        "pruned": ["/".join(name) for name in pruned[: widened(_NAMED_AS_PRUNED)]],
        "pruned_count": len(pruned),
        "next": next_start,
        **restore_offer(store, start),
        **(undo_offer(store, start, end) if is_narrower else {"undo": None}),
    }


def _fields(before: KeyChange | None, after: KeyChange | None) -> list[FieldChange]:
    """Values that differ only in the order of their keys have no field that differs."""
    old, new = (change and change.value for change in (before, after))
    return diff_changes(before, after) or [FieldChange((), "changed", old, new)]


def key(store: Store, query: Query) -> Json:
    keys, namespace, name = Keys(store), query.text("namespace", "default"), query.text("key")
    if not store.version(stream := stream_name("key", namespace, name)):
        raise NotFoundError(f"There is no key {name!r:.200} in the namespace {namespace!r:.200}.")
    at, wanted = query.offset(), query.text("find").casefold()
    offsets = [*store.offsets(stream, reverse=True)]
    later = sum(offset > at for offset in offsets)
    place = 0 if wanted else min(later, max(len(offsets) - 1, 0))
    start = query.number("start", place - place % _VERSIONS)
    check_page(start, start < len(offsets))
    steps, examined = _versions(store, offsets[start : start + _FILTERED_VERSIONS], wanted)
    try:
        save = keys.get(name, namespace, query.point(), data=False)
        header = save and values.event_at(store, save.offset, data=False)
        value = header and {"offset": header.offset, "node": values.data_node(store, header)}
    except HistoryPrunedError:
        value = {"is_pruned": True}
    return {
        "at": at,
        "value": value,
        "current": next(iter(offsets[later:]), None),
        "steps": [describe(step, 20) for step in steps],
        "start": start,
        "next": start + examined if start + examined < len(offsets) else None,
        "is_partial": has_lost_events(store, stream, store.head),
    }


def _versions(store: Store, offsets: list[int], wanted: str) -> tuple[list[Step], int]:
    """A page of those that changed a field, or may have; and how many were looked at."""
    found: list[Step] = []
    for header in store.events_at(offsets, data=False):
        if len(found) == _VERSIONS:
            return found, offsets.index(header.offset)
        step = step_of(store, header)
        fields = [field for field in step.fields if not wanted or _touches(field, wanted)]
        if fields or not wanted or step.is_unknown:
            found.append(step._replace(fields=fields))
    return found, len(offsets)


def _touches(field: FieldChange, wanted: str) -> bool:
    paths = (path for value in (field.before, field.after) for path in _paths(value, field.path))
    return any(wanted in path_text(path).casefold() for path in paths)


def _paths(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    yield path
    if isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths(item, (*path, name))
