"""A row of SqliteSaver's as a thread's stored values. A row that is damaged raises."""

from __future__ import annotations

import json
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.msgpack import decode, encode

from eventstore_projections.threads._events import (
    DELTA_COUNTERS,
    LIST,
    PLAIN,
    SNAPSHOT,
    Saved,
    Value,
    serialized,
    split_metadata,
)

_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_EXTENSION_STARTS = frozenset([0xC7, 0xC8, 0xC9, *range(0xD4, 0xD9)])
_DELTA_SNAPSHOT = 7


class _Fields(msgspec.Struct):
    """Those of a checkpoint that are plain data."""

    v: int
    ts: str
    channel_versions: dict[str, Any]
    versions_seen: dict[str, dict[str, Any]]
    updated_channels: list[str] | bool | None = False


def _typed(type: Any, content: Any) -> tuple[str, bytes]:
    """The oldest files have no type: they hold JSON, or before that pickles."""
    if isinstance(content, str):
        content = content.encode("utf-8", "surrogateescape")
    if type == "null" and content is None:
        content = b""
    if not isinstance(content, bytes) or not isinstance(type, str | None):
        raise ValueError("it holds no serialized value")
    is_pickle = content.startswith(b"\x80") and content.endswith(b".")
    return type or ("pickle" if is_pickle else "json"), content


def to_value(type: Any, content: Any) -> Value:
    type, content = _typed(type, content)
    if type == "json":
        return _from_json(json.loads(content))
    return _from_msgpack(decode(content, type=Raw)) if type == "msgpack" else [type, content]


def _json(value: Any) -> Value:
    return serialized("json", json.dumps(value, separators=(",", ":")).encode())


def _from_json(value: Any) -> Value:
    return [LIST, [*map(_json, value)]] if isinstance(value, list) else _json(value)


def _from_msgpack(raw: Raw | bytes) -> Value:
    content = bytes(raw)
    if content[0] in _ARRAY_STARTS:
        return [LIST, [*map(bytes, decode(content, type=list[Raw]))]]
    if content[0] in _EXTENSION_STARTS:
        extension = decode(content)
        if getattr(extension, "code", None) == _DELTA_SNAPSHOT:
            return [SNAPSHOT, _from_msgpack(decode(extension.data, type=Raw))]
    return content


def to_saved(namespace: str, id: str, parent: Any, type: Any, content: Any, metadata: Any) -> Saved:
    type, content = _typed(type, content)
    parsed = {} if metadata is None else json.loads(metadata)
    small, bulky = split_metadata(msgspec.convert(parsed, dict[str, Any]))
    msgspec.convert(small.get(DELTA_COUNTERS), dict[str, Any] | None)  # readers rely on its shape
    parent = msgspec.convert(parent, str | None) or None
    saved = Saved(namespace=namespace, id=id, parent=parent, ts=None, metadata=small)
    if bulky:
        saved.extra["metadata"] = [PLAIN, bulky]
    if type == "json":
        rest = json.loads(content)
        fields = msgspec.convert(rest, _Fields)
        values = {name: _from_json(value) for name, value in rest["channel_values"].items()}
    elif type == "msgpack":
        rest, fields = decode(content, type=dict[str, Raw]), decode(content, type=_Fields)
        raw_values = decode(rest["channel_values"], type=dict[str, Raw])
        values = {name: _from_msgpack(value) for name, value in raw_values.items()}
    elif type == "null":
        raise ValueError("it is empty")
    else:  # encrypted, pickled, or of the user's own serializer
        saved.extra["whole"] = serialized(type, content)
        return saved
    for name in (*_Fields.__struct_fields__, "id", "channel_values"):
        rest.pop(name, None)
    if rest:
        saved.extra["fields"] = _json(rest) if type == "json" else encode(rest)
    saved.v, saved.ts, saved.versions, saved.seen, saved.updated = msgspec.structs.astuple(fields)
    saved.values = values
    return saved
