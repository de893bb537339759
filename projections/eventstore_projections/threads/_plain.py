"""Stored values as plain data, for showing. Nothing that the data names is imported or called."""

from __future__ import annotations

import json
from typing import Any

import msgspec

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
        return f"<{kind}, {len(content)} bytes>"


def metadata_of(saved: Saved) -> dict[str, Any]:
    bulky = plain(saved.extra["metadata"]) if "metadata" in saved.extra else None
    return saved.metadata | bulky if isinstance(bulky, dict) else saved.metadata


def _extension(code: int, payload: memoryview) -> Any:
    content = _unpack(payload)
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
_READERS: dict[str, Any] = {
    "msgpack": _unpack,
    "json": lambda content: json.loads(content, object_hook=_constructed),
    "null": lambda content: None,
    "bytes": bytes,
    "bytearray": bytes,
}
