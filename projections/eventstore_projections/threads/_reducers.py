"""The standard reducers of DeltaChannels, on plain data.

Such a channel is stored as the writes to it, and only the graph knows what reduces them. Nearly all
hold messages or deepagents' files, and those are told by the shape of what was written.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from eventstore_projections._kit.messages import read_messages
from eventstore_projections._kit.said import may_be_a_mapping, names_a_chat

_OVERWRITE, _REMOVE_ALL = "__overwrite__", "__remove_all__"
_TYPES = {"user": "human", "assistant": "ai"}


class Reduced(NamedTuple):
    value: Any
    is_known: bool = True
    """If not, ``value`` only lists what was written."""


def reduce(channel: str, seed: Any, writes: list[Any]) -> Reduced:
    start = 0
    for number, write in enumerate(writes):
        if isinstance(write, dict) and [*write] == [_OVERWRITE]:
            seed, start = write[_OVERWRITE], number + 1
        elif isinstance(write, dict) and write.get("type") == _OVERWRITE:
            seed, start = write.get("value"), number + 1
    parts = [*([] if seed is None else [seed]), *writes[start:]]
    if seed is not None and len(parts) == 1:
        return Reduced(seed)
    if parts and all(map(_is_files, parts)):
        return Reduced(_merge_files(parts))
    as_written = unreduced(seed, writes[start:])
    if not names_a_chat(channel) and may_be_a_mapping(as_written.value):
        return as_written
    items = [item for part in parts for item in as_items(channel, part)]
    if all(map(_is_message, items)) and (items or channel == "messages"):
        return Reduced(_merge_messages(items))
    return as_written


def unreduced(seed: Any, writes: list[Any]) -> Reduced:
    parts = [*([] if seed is None else [seed]), *writes]
    return Reduced([it for part in parts for it in (part if type(part) is list else [part])], False)


def as_items(channel: str, write: Any) -> list[Any]:
    """A write's items, with a bare text or a pair as the message that LangChain makes of it."""
    items = write if isinstance(write, list) else [write]
    return [_as_message(channel, item) for item in items]


def _as_message(channel: str, item: Any) -> Any:
    if type(item) is str and channel == "messages":  # not the note of an unreadable value
        return {"content": item, "type": "human"}
    if isinstance(item, list) and (found := read_messages(item)):
        return {"content": item[1], "type": _TYPES.get(found[-1].role, found[-1].role)}
    return item


def _is_removal(item: dict[Any, Any]) -> bool:
    return "remove" in (item.get("type"), item.get("role")) and "id" in item


def _is_message(item: Any) -> bool:
    is_dict = isinstance(item, dict) and isinstance(item.get("id"), str | None)
    return is_dict and (_is_removal(item) or bool(read_messages(item)))


def _merge_messages(items: Iterable[dict[Any, Any]]) -> list[Any]:
    merged: dict[object, Any] = {}
    for item in items:
        if not _is_removal(item):
            merged[item.get("id") or object()] = item
        elif item["id"] == _REMOVE_ALL:
            merged.clear()
        else:
            merged.pop(item["id"], None)
    return [*merged.values()]


def _is_files(part: Any) -> bool:
    return isinstance(part, dict) and all(
        file is None or (isinstance(file, dict) and "content" in file and not read_messages(file))
        for file in part.values()
    )


def _merge_files(parts: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
    files: dict[Any, Any] = {}
    for path, file in (pair for part in parts for pair in part.items()):
        if file is None:
            files.pop(path, None)
        else:
            files[path] = file
    return files


def outline(value: Any) -> Any:
    """What any reducer that behaves as ours agrees on, though it may add ids and defaults."""
    if isinstance(value, list):
        return [[(it.role, it.text) for it in read_messages(item)] for item in value]
    return value
