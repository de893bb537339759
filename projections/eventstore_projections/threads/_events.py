"""A thread's events: what the saver and the importer write, and the tools read.

A thread is one stream, subgraphs included, so that they share their parent's messages. Every
checkpoint holds its whole state, and the log stores what repeats once. What finds a checkpoint is
in the event's ``meta``, which is read without gathering the state.

Data is made of lists, since the log opens those down to their elements. A stored *value* is:

    bytes                                 what the serializer made, of its type "msgpack"
    [type, bytes]                         the same, of another type
    [LIST, [value, ...]]                  a list, element by element
    [SNAPSHOT, value]                     a DeltaChannel's snapshot
    [TRANSCRIPT, [[id, value], ...], id]  a transcript's messages from the first, and its own id
    [PLAIN, data]                         imported metadata, which no serializer made
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from eventstore import Event, NewEvent, Store, stream_name
from eventstore.toolkit import check_name
from eventstore_projections._kit.arguments import as_stored
from eventstore_projections._kit.attribution import attributed

PREFIX = stream_name("thread", "")
CHECKPOINT, WRITES, EXPIRED = "$ThreadStep", "$ThreadWrites", "$ThreadExpired"
IMPORTED = "$ThreadImported"
LIST, SNAPSHOT, TRANSCRIPT, PLAIN = range(4)
DELTA_COUNTERS = "counters_since_delta_snapshot"
VERSION_DIGITS = 32

_SMALL_METADATA_BYTES = 16 * 1024
_MAX_DEPTH = 32
_TEXT = frozenset({str})
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_OWN_CHANNELS = ("__", "branch:", "start:", "join:")

Value = bytes | list[Any]


def stream_of(thread_id: object) -> str:
    """LangGraph lets a number or a UUID name a thread; it is the thread that its text names."""
    return stream_name("thread", check_name(str(thread_id), "A thread id"))


def serialized(type: str, content: bytes) -> Value:
    return bytes(content) if type == "msgpack" else [type, bytes(content)]


def typed(value: Value) -> tuple[Any, Any]:
    """A serializer's type and bytes, or else a kind such as ``LIST`` and what it holds."""
    return ("msgpack", value) if isinstance(value, bytes) else (value[0], value[1])


def leaves(value: Value) -> Iterable[bytes]:
    """The serialized bytes within a value."""
    kind, content = typed(value)
    if kind == SNAPSHOT:
        return leaves(content)
    if kind == TRANSCRIPT:
        return [typed(item)[1] for _, item in content]
    if kind == LIST:
        return [item if type(item) is bytes else item[1] for item in content]
    return [content]


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it is made of lists, dicts and scalars alone, and so needs no serializer."""
    if type(value) is dict and _TEXT.issuperset(map(type, value)):
        value = value.values()
    elif type(value) is not list:
        return type(value) in _SCALARS
    for item in value:
        if type(item) not in _SCALARS and not (depth < _MAX_DEPTH and is_plain(item, depth + 1)):
            return False
    return True


def split_metadata(metadata: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What fits an event's ``meta``, and the rest, which is stored as values are."""
    small, bulky, room = {}, {}, _SMALL_METADATA_BYTES
    for key, item in sorted(metadata.items(), key=lambda pair: pair[0] != DELTA_COUNTERS):
        if key == DELTA_COUNTERS and isinstance(item, dict):
            item = {channel: list(counters) for channel, counters in item.items()}
        elif isinstance(item, str | int | float) and type(item) not in _SCALARS:
            item = as_stored(item)  # such as a numpy.float64, which SqliteSaver's JSON takes too
        # "writes" holds what nodes returned, which an encrypting serializer must get to see.
        if key != "writes" and is_plain(item) and (size := len(ascii((key, item)))) <= room:
            small[key], room = item, room - size
        else:
            bulky[key] = item
    return small, bulky


class Saved(msgspec.Struct, kw_only=True):
    """A checkpoint whose values are serialized."""

    namespace: str
    id: str
    parent: str | None
    ts: Any
    metadata: dict[str, Any]
    v: Any = None
    versions: dict[str, Any] = {}
    seen: dict[str, dict[str, Any]] = {}
    updated: Any = False
    """``updated_channels``; false where the checkpoint has no such field."""
    values: dict[str, Value] = {}
    transcripts: dict[str, list[Any]] = {}
    """By channel: the transcript's id, its head, and the id and seq that it forked from."""
    extra: dict[str, Value] = {}
    """The checkpoint's other "fields", bulky "metadata", or all of it as "whole" if opaque."""

    def to_event(self, store: Store, stream: str) -> NewEvent:
        known = self.metadata.get(DELTA_COUNTERS) or () if "whole" in self.extra else self.versions
        absent = [c for c in known if c not in self.values and not c.startswith(_OWN_CHANNELS)]
        snapshots = [c for c, value in self.values.items() if typed(value)[0] == SNAPSHOT]
        meta = attributed(
            store,
            ns=check_name(self.namespace, "A checkpoint namespace") or None,
            id=check_name(self.id, "A checkpoint id"),
            parent=self.parent,
            ts=self.ts,
            metadata=self.metadata,
            bulky="metadata" in self.extra or None,
            opaque="whole" in self.extra or None,
            absent=absent or None,
            snapshots=snapshots or None,
            transcripts=self.transcripts or None,
        )
        seen = {node: _shorten(versions) for node, versions in self.seen.items()}
        fields = [self.v, _shorten(self.versions), seen, self.updated, self.extra, [*self.values]]
        return NewEvent(stream, CHECKPOINT, [*fields, *self.values.values()], meta=meta)

    @classmethod
    def from_event(cls, event: Event) -> Saved:
        v, versions, seen, updated, extra, channels, *values = event.data
        meta = event.meta
        return cls(
            namespace=meta.get("ns", ""),
            id=meta["id"],
            parent=meta.get("parent"),
            ts=meta.get("ts"),
            metadata=meta["metadata"],
            v=v,
            versions=_lengthen(versions),
            seen={node: _lengthen(own) for node, own in seen.items()},
            updated=updated,
            values=dict(zip(channels, values, strict=True)),
            transcripts=meta.get("transcripts", {}),
            extra=extra,
        )


def _shorten(versions: Mapping[str, Any]) -> dict[str, Any]:
    """Our versions are padded digits, stored as a number. Any other goes in a list of one."""
    return {channel: int(v) if _is_padded(v) else [v] for channel, v in versions.items()}


def _is_padded(version: Any) -> bool:
    is_text = type(version) is str and len(version) == VERSION_DIGITS
    return is_text and version.isascii() and version.isdigit()


def _lengthen(versions: Mapping[str, Any]) -> dict[str, Any]:
    return {
        c: str(v).zfill(VERSION_DIGITS) if type(v) is int else v[0] for c, v in versions.items()
    }


class Write(NamedTuple):
    """One write of a task. They sort in the order in which LangGraph applies them."""

    path: str
    task: str
    idx: int
    channel: str
    value: Value


def writes_event(
    store: Store, stream: str, namespace: str, checkpoint_id: str, writes: list[Write]
) -> NewEvent:
    """``writes`` are of one task."""
    meta = attributed(
        store,
        ns=check_name(namespace, "A checkpoint namespace") or None,
        id=check_name(checkpoint_id, "A checkpoint id"),
        task=writes[0].task,
        path=writes[0].path or None,
    )
    return NewEvent(stream, WRITES, [field for w in writes for field in w[2:]], meta=meta)


def writes_in(event: Event) -> Iterator[Write]:
    path, task, data = event.meta.get("path", ""), event.meta["task"], event.data
    return (Write(path, task, *data[n : n + 3]) for n in range(0, len(data), 3))


def deduplicate(events: Iterable[Event]) -> list[Write]:
    """A checkpoint's writes. Of repeats the first counts, but the last of errors and interrupts."""
    kept: dict[tuple[str, int], Write] = {}
    for event in events:
        for write in writes_in(event):
            if write.idx < 0 or (write.task, write.idx) not in kept:
                kept[write.task, write.idx] = write
    return sorted(kept.values())
