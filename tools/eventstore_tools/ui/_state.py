"""Keys: the state at a point, two points compared, and one key's history."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from eventstore import Event, HistoryPrunedError, Point, Store, stream_parts
from eventstore_projections import FieldChange, KeyChange, Keys, diff_changes
from eventstore_projections.kinds import select
from eventstore_tools.ui import _values as values
from eventstore_tools.ui._changes import KEY_PREFIX, MOST_FIELDS, Step, describe, rows, step_of
from eventstore_tools.ui._commands import restore_command
from eventstore_tools.ui._query import NotFoundError, Query
from eventstore_tools.ui._values import Json

_KEYS, _VERSIONS, _NAMED_AS_PRUNED = 50, 25, 10
_EARLIER, _LATER, _FIELDS_IN_BRIEF = 8, 2, 4
_NEARBY_EVENTS = 2000  # how far a step of the timeline looks for changes of keys
_UNMARKED_BYTES = 50_000  # a page holds many keys, and reads a larger one only if it just changed

Name = tuple[str, str]


def state(store: Store, query: Query) -> Json:
    point, at = query.point(), query.offset()
    earlier = _nearby(store, max(at - _NEARBY_EVENTS, 0), at, _EARLIER, reverse=True)
    later = _nearby(store, at, at + _NEARBY_EVENTS, _LATER, reverse=False)
    fresh = {_name(step.header): step for step in _together(earlier)}
    wanted = query.text("find").casefold()
    try:
        found, next_start = query.page(_current(store, point, wanted), _KEYS)
    except HistoryPrunedError:
        found, next_start = query.page(_one_by_one(store, point, wanted), _KEYS)
    keys = {name: _key(store, name, save, fresh.get(name)) for name, save in found}
    for name, step in fresh.items():
        if name not in keys and wanted in _searched(name):
            keys[name] = _off_the_page(store, name, point, step)
    # The offset before one of a restore's changes would undo only a part of it.
    can_undo = any(s.header.offset == at and "restored_from" not in s.header.meta for s in earlier)
    return {
        "at": at,
        "keys": [keys[name] for name in sorted(keys)],
        "next": next_start,
        "steps": [describe(step, _FIELDS_IN_BRIEF) for step in [*later[::-1], *earlier]],
        "fresh": [step.header.offset for step in fresh.values()],
        "restore": restore_command(store, at),
        "undo": restore_command(store, at - 1) if can_undo else None,
    }


def _nearby(store: Store, after: int, until: int, limit: int, reverse: bool) -> list[Step]:
    headers = store.read(
        prefix=KEY_PREFIX, after=after, until=until, reverse=reverse, limit=limit, data=False
    )
    return [step_of(store, header) for header in headers]


def _together(newest_first: list[Step]) -> list[Step]:
    """The last change; with the others of its restore, if it is of one."""
    source = newest_first[0].header.meta.get("restored_from") if newest_first else None
    if source is None:
        return newest_first[:1]
    return [*takewhile(lambda s: s.header.meta.get("restored_from") == source, newest_first)][::-1]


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
    keys = [
        {"namespace": it.namespace, "key": it.key, **rows(_fields(it.before, it.after))}
        | {"offset": it.after and it.after.offset}
        for it in found
    ]
    start = store.offset_at(before)
    return {
        "from": start,
        "at": query.offset(),
        "keys": keys,
        "pruned": ["/".join(name) for name in pruned[:_NAMED_AS_PRUNED]],
        "pruned_count": len(pruned),
        "next": next_start,
        "restore": restore_command(store, start),
    }


def _fields(before: KeyChange | None, after: KeyChange | None) -> list[FieldChange]:
    """Values that differ only in the order of their keys have no field that differs."""
    old, new = (change and change.value for change in (before, after))
    return diff_changes(before, after) or [FieldChange((), "changed", old, new)]


def key(store: Store, query: Query) -> Json:
    keys, namespace, name = Keys(store), query.text("namespace", "default"), query.text("key")
    if not select(store, key=name, namespace=namespace):
        raise NotFoundError(f"There is no key {name!r:.200} in the namespace {namespace!r:.200}.")
    changes, next_start = query.page(
        keys.history(name, namespace, reverse=True, data=False), _VERSIONS
    )
    headers = list(store.events_at((change.offset for change in changes), data=False))
    try:
        save = keys.get(name, namespace, query.point(), data=False)
        header = save and values.event_at(store, save.offset, data=False)
        value = header and {"offset": header.offset, "node": values.data_node(store, header)}
    except HistoryPrunedError:
        value = {"is_pruned": True}
    return {
        "at": query.offset(),
        "value": value,
        "steps": [describe(step_of(store, header), 20) for header in headers],
        "next": next_start,
        "is_partial": next_start is None and (not headers or headers[-1].version > 1),
    }
