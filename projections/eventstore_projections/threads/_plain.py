"""Stored values as plain data, for showing. Nothing that the data names is imported or called."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Callable
from datetime import date
from typing import Any
from uuid import UUID

import msgspec

from eventstore.toolkit import SparseList
from eventstore_projections.threads._events import (
    LIST,
    PLAIN,
    SNAPSHOT,
    TRANSCRIPT,
    Saved,
    Value,
    typed,
)

# LangGraph's MessagePack extensions. Up to the last of objects, each holds [module, name, content].
_LAST_OBJECT, _ARRAY = 5, 6

DECODING_FAILURES = (msgspec.MsgspecError, ValueError, TypeError, LookupError, RecursionError)


def plain(value: Value) -> Any:
    """An object shows as its fields; what is encrypted or pickled, as a note of type and size."""
    kind, content = typed(value)
    if kind == LIST:
        return [plain(item) for item in content]
    if kind == TRANSCRIPT:
        return [plain(item) for _, item in content]
    if kind == SNAPSHOT:
        return plain(content)
    if kind == PLAIN:
        return content
    try:
        return _READERS[kind](content)
    except DECODING_FAILURES:
        return _Note(f"<{kind}, {len(content)} bytes>")


def readable(value: Value | None) -> Any:
    """As ``plain``, for a value that may lack items. What cannot be read stays bytes.

    Ids, dates and paths come as the text that someone would search for.
    """
    kind, content = typed(value or [PLAIN, None])
    if content is None or kind == PLAIN:
        return content
    if kind in (LIST, TRANSCRIPT):
        read = readable if kind == LIST else lambda pair: pair and readable(pair[1])
        if isinstance(content, SparseList):
            return SparseList((position, read(item)) for position, item in content.items())
        return [item and read(item) for item in content]
    if kind == SNAPSHOT:
        return readable(content)
    try:
        return (_unpack_as_text if kind == "msgpack" else _READERS[kind])(content)
    except DECODING_FAILURES:
        return Unreadable(content)


class _Note(str):
    """Stands for what cannot be read."""


class Unreadable(bytes):
    """What is encrypted, pickled or from an unknown serializer."""


def metadata_of(saved: Saved) -> dict[str, Any]:
    bulky = plain(saved.extra["metadata"]) if "metadata" in saved.extra else None
    return saved.metadata | bulky if isinstance(bulky, dict) else saved.metadata


def _extension(code: int, payload: memoryview) -> Any:
    return _object(code, _unpack(payload))


def _extension_as_text(code: int, payload: memoryview) -> Any:
    content = _unpack_as_text(payload)
    if code <= _LAST_OBJECT and (as_text := _AS_TEXT.get((content[0], content[1]))):
        return as_text(content[2])
    return _object(code, content)


def _object(code: int, content: Any) -> Any:
    if code == _ARRAY:
        return f"<array of {content[0]}, shape {content[1]}>"
    if code > _LAST_OBJECT:
        return content
    return content[2]


def _constructed(fields: dict[str, Any]) -> Any:
    """LangChain's JSON wraps an object's arguments in the name of its class."""
    if fields.get("lc") in (1, 2) and fields.get("type") == "constructor":
        arguments = fields.get("kwargs") or fields.get("args", {})
        return arguments[0] if isinstance(arguments, list) and len(arguments) == 1 else arguments
    return fields


_unpack = msgspec.msgpack.Decoder(ext_hook=_extension).decode
_unpack_as_text = msgspec.msgpack.Decoder(ext_hook=_extension_as_text).decode
_AS_TEXT: dict[tuple[str, str], Callable[[Any], object]] = {
    ("uuid", "UUID"): lambda digits: UUID(str(digits)),
    ("datetime", "date"): lambda parts: date(*parts),
    ("pathlib", "PosixPath"): lambda parts: posixpath.join("", *parts),
    ("pathlib._local", "PosixPath"): lambda parts: posixpath.join("", *parts),
}
_READERS: dict[str, Any] = {
    "msgpack": _unpack,
    "json": lambda content: json.loads(content, object_hook=_constructed),
    "null": lambda content: None,
    "bytes": bytes,
    "bytearray": bytes,
}
