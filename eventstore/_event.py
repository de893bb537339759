"""An event before it is appended, and after."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import repeat
from typing import Any

import msgspec
from blake3 import blake3

from eventstore._arguments import check_count
from eventstore._errors import InvalidInputError, LimitError
from eventstore._format.names import check_name, check_stream, check_writable_stream
from eventstore._format.values import decode, encode

MAX_META_BYTES = 64 * 1024
_NO_META = encode({})

Point = int | datetime | str
"""A place in the log: an offset, an aware time or a checkpoint id."""


class Event(msgspec.Struct, frozen=True):
    """Something that happened. ``data`` and ``meta`` are the reader's own copies."""

    offset: int
    """Its place in the log, from 1."""
    stream: str
    version: int
    """Its place in its stream, from 1."""
    type: str
    schema_version: int
    data: Any
    meta: dict[str, Any]
    time: datetime
    """When its commit was made, in UTC. Never earlier than the event before."""
    id: str
    """The id that it was given, or else the first half of its hash."""
    hash: str
    """The hash of the log up to here, in hex."""
    size_bytes: int
    """The size of ``data`` as encoded, before sharing and compression."""


class Encoded:
    """A value, checked and encoded once. It can be given as the whole of an event's data."""

    __slots__ = ("_bytes",)

    def __init__(self, value: Any) -> None:
        self._bytes = encode(value)

    @property
    def value(self) -> Any:
        """A fresh copy, as it will be read back."""
        return decode(self._bytes)

    @property
    def size_bytes(self) -> int:
        return len(self._bytes)

    def digest(self) -> str:
        """The same in every process and release for values that are stored alike."""
        return blake3(self._bytes).hexdigest(16)


class NewEvent:
    """An event to append. It is checked and encoded here, so later changes do not reach it.

    ``type`` is a name, followed by ``data``; or an instance of a registered class, alone.
    """

    __slots__ = ("_class", "_data", "_meta", "expected_version", "id", "stream", "type")

    def __init__(
        self,
        stream: str,
        type: str | object,
        data: Any = None,
        *,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
        id: str | None = None,
    ) -> None:
        self.stream = check_stream(stream)
        self._class = None
        if isinstance(type, str):
            self.type = check_name(type, "An event type")
        elif data is None:
            self._class, self.type, data = type.__class__, type.__class__.__name__, type
        else:
            raise InvalidInputError("Give an event type's name and data, or a typed event alone.")
        self._data = data._bytes if data.__class__ is Encoded else encode(data)
        self._meta = _NO_META if meta is None else _encode_meta(meta)
        if expected_version is not None:
            check_count(expected_version, "expected_version")
        self.expected_version = expected_version
        self.id = None if id is None else check_name(id, "An event id")

    @property
    def data(self) -> Any:
        """A fresh copy of the data, as it will be read back."""
        return decode(self._data)

    @property
    def meta(self) -> dict[str, Any]:
        """A fresh copy of the metadata."""
        meta: dict[str, Any] = {} if self._meta is _NO_META else decode(self._meta)
        return meta

    @property
    def size_bytes(self) -> int:
        """The size of the encoded data."""
        return len(self._data)

    def __repr__(self) -> str:
        return f"NewEvent({self.stream!r}, {self.type!r}, <{self.size_bytes} bytes>)"


def check_new_events(events: Iterable[NewEvent]) -> list[NewEvent]:
    batch: list[Any] = list(events) if hasattr(events, "__iter__") else [None]
    for new in batch:
        if not isinstance(new, NewEvent):
            raise InvalidInputError("Give a list of eventstore.NewEvent.")
        check_writable_stream(new.stream)
    return batch


def _encode_meta(meta: Mapping[str, Any]) -> bytes:
    is_mapping = type(meta) is dict or isinstance(meta, Mapping)  # the first is far quicker
    if not is_mapping or not all(map(isinstance, meta, repeat(str))):
        raise InvalidInputError("meta must be a dict whose keys are str.")
    encoded = encode(dict(meta))
    if len(encoded) > MAX_META_BYTES:
        raise LimitError("meta is larger than the limit of 64 KiB; put large things in the data.")
    return encoded
