"""Values cut down to what a page can draw: a node of a tree, with a page of its children.

A node is found again by its *path*: positions from the root down, which fit any kind of key.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from eventstore import Event, Store
from eventstore.toolkit import to_jsonable
from eventstore_projections import FieldChange
from eventstore_tools.ui._query import NotFoundError, Query

Json = dict[str, Any]

LARGE_BYTES = 500_000
"""A larger value is read only when it is asked for."""

_CONTAINERS = (dict, list, tuple, set, frozenset)
_JSON = {dict, list, str, int, float, bool, type(None)}
_LINE, _TEXT_PAGE, _CHILDREN, _FEW = 160, 20_000, 100, 6


def preview(value: Any, width: int = _LINE) -> str:
    """One line like JSON. It costs its width, whatever the value's size."""
    line = ""
    for piece in _pieces(value, width):
        line += piece
        if len(line) > width:
            return line[: width - 1] + "…"
    return line


def _pieces(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, _CONTAINERS):
        is_dict = isinstance(value, dict)
        yield "{" if is_dict else "["
        for position, (key, item) in enumerate(_entries(value)):
            yield (", " if position else "") + (f"{label(key)}: " if is_dict else "")
            yield from _pieces(item, width)
        yield "}" if is_dict else "]"
    elif isinstance(value, bytes):
        yield repr(value[:width])
    elif isinstance(value, str):
        yield json.dumps(value[:width], ensure_ascii=False)
    else:
        plain = to_jsonable(value)
        yield plain if isinstance(plain, str) else json.dumps(plain)


def contrasted(before: Any, after: Any, width: int) -> tuple[str, str]:
    """Previews of two values that differ, with their types where they might be taken as alike."""
    old, new = preview(before, width), preview(after, width)
    if type(before) is not type(after) and (old == new or {type(before), type(after)} - _JSON):
        return f"{old} ({type(before).__name__})", f"{new} ({type(after).__name__})"
    if old == new and not old.endswith("…"):  # the difference is in a set, or in a dict's keys
        with suppress(ValueError):  # an integer too long to print
            return repr(before)[:width], repr(after)[:width]
    return old, new


def mentions(value: Any, wanted: str) -> bool:
    """Whether it holds the text in a name or a value."""
    if isinstance(value, dict):
        return any(mentions(key, wanted) or mentions(item, wanted) for key, item in value.items())
    if isinstance(value, _CONTAINERS):
        return any(mentions(item, wanted) for item in value)
    return wanted in (value if isinstance(value, str) else preview(value)).casefold()


def label(key: Any) -> str:
    return key if isinstance(key, str) and 0 < len(key) <= _LINE else preview(key)


def _entries(value: Collection[Any]) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value)


def node(value: Any, changes: Sequence[FieldChange] = (), depth: int = 0) -> Json:
    """Closed, but for the way to each of ``changes``. ``depth`` is the length of its own path."""
    shown: Json = {"kind": type(value).__name__, "text": preview(value)}
    is_long = isinstance(value, str | bytes) and len(value) > _LINE // 4
    if is_long or isinstance(value, _CONTAINERS):
        shown["length"] = len(value)
    own = next((change for change in changes if len(change.path) == depth), None)
    if own is not None:
        shown["mark"] = own.kind
        if own.kind == "changed":
            shown["was"], short = contrasted(own.before, value, _LINE // 4)
            if short != preview(value, _LINE // 4):
                shown["text"] = short
    elif changes:
        shown["mark"] = "within"
        keys = {change.path[depth] for change in changes}
        first = next((n for n, (key, _) in enumerate(_entries(value)) if key in keys), len(value))
        start = first - 2 if first > 2 * _FEW else 0
        shown["page"] = _children(value, start, changes, depth)
    return shown


def opened(value: Any) -> Json:
    """With its first page."""
    shown = node(value)
    return shown | {"page": page(value)} if shown.get("length") else shown


def page(value: Any, start: int = 0, characters: int = _TEXT_PAGE) -> Json:
    """A stretch of a text, or of a container's children."""
    if isinstance(value, _CONTAINERS):
        return _children(value, start)
    whole = value if isinstance(value, str | bytes) else preview(value)
    end = min(start + characters, len(whole))
    text = part if isinstance(part := whole[start:end], str) else repr(part)[2:-1]
    return {"start": start, "end": end, "length": len(whole), "text": text}


def _children(
    value: Collection[Any], start: int, changes: Sequence[FieldChange] = (), depth: int = 0
) -> Json:
    removed = [c for c in changes if c.kind == "removed" and len(c.path) == depth + 1]
    below: dict[Any, list[FieldChange]] = {}
    for change in changes:
        if change.kind != "removed" or len(change.path) > depth + 1:
            below.setdefault(change.path[depth], []).append(change)
    items = [
        {"label": label(key), **node(item, below.get(key, ()), depth + 1)}
        for key, item in islice(_entries(value), start, start + _CHILDREN)
    ]
    gone = [
        {"label": label(c.path[-1]), "text": preview(c.before), "mark": "removed"} for c in removed
    ]
    end = start + len(items)
    return {"start": start, "end": end, "length": len(value), "items": items, "removed": gone}


def descend(value: Any, path: Iterable[int]) -> Any:
    for position in path:
        if not isinstance(value, _CONTAINERS) or position >= len(value):
            raise NotFoundError("The value has no such part.")
        _, value = next(islice(_entries(value), position, None))
    return value


def event_at(store: Store, offset: int, *, data: bool = True) -> Event:
    if (event := next(store.events_at([offset], data=data), None)) is None:
        raise NotFoundError(f"The event at offset {offset} has been pruned or erased.")
    return event


def unread(size_bytes: int) -> Json:
    """The node of a value that is too large to read unasked."""
    return {"kind": "unread", "size_bytes": size_bytes}


def data_node(store: Store, header: Event) -> Json:
    """The opened node of an event that was read without its data."""
    if header.size_bytes > LARGE_BYTES:
        return unread(header.size_bytes)
    return opened(event_at(store, header.offset).data)


def value(store: Store, query: Query) -> Json:
    """A page of a part of an event's data or metadata."""
    is_meta = query.text("part") == "meta"
    event = event_at(store, query.number("offset"), data=not is_meta)
    return page(descend(event.meta if is_meta else event.data, query.path()), query.number("start"))
