"""What the log table holds at an offset: an event's record, or the hole that it left.

    record = kind, the previous hash, the first 8 bytes of its own hash, body
    hole   = 0x00, digest, time, CRC-32

    digest = BLAKE3(body)        hash = BLAKE3(previous hash + digest)

A record can thus be checked alone. A read does so, unless a run checksum covers it (see ``runs``)
or the same bytes were checked lately. A long body is stored compressed, which leaves its digest
alone.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any
from zlib import crc32

import msgspec
from blake3 import blake3

from eventstore._errors import CorruptionError
from eventstore._format.compression import compress, decompress
from eventstore._format.dates import AwareTime
from eventstore._format.split import INLINE_MAX_BYTES
from eventstore._format.values import (
    DECODING_FAILURES,
    SHORTAGES,
    check_is_damage,
    pack,
    read_extension,
)

FIRST_HASH = bytes(32)
SALT_BYTES = 16
HAS_RUN_CHECKSUM, RUN_CHECKSUM_BYTES = 4, 16  # a flag in the kind

_HOLE = b"\x00"
_PLAIN, _COMPRESSED = 1, 2
_CHECK_START, _BODY_START, _OFFSET_START = 33, 41, 60
_CLEAR_BYTES = 28  # the start of a body, up to the longest offset, is never compressed
_PLAIN_MAX_BYTES = 384  # a small value with little metadata has nothing to gain
_MAX_BODY_BYTES = 1 << 20
_HOLE_FIELDS = struct.Struct(">c32sq")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Body(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """The fields that the digest covers. Names are ``Any``, as some need an extension code."""

    salt: bytes
    offset: int
    time: AwareTime
    stream: Any
    version: int
    type: Any
    schema_version: int
    id: Any
    meta: Any
    size: int
    value: Any  # the value itself if it is small, else the root of its tree


class _UsualBody(Body, gc=False):
    """One with no surrogates in its names, whose types msgspec can check as it decodes."""

    stream: str
    type: str
    id: str | None
    meta: dict[str, Any]


class Hole(msgspec.Struct, frozen=True):
    digest: bytes
    time: datetime


_decode_usual = msgspec.msgpack.Decoder(_UsualBody, ext_hook=read_extension).decode
_decode_any = msgspec.msgpack.Decoder(Body, ext_hook=read_extension).decode


def _decode_unusual(encoded: bytes) -> Body:
    body = _decode_any(encoded)
    names = body.stream, body.type, "" if body.id is None else body.id, *body.meta
    if type(body.meta) is not dict or any(type(name) is not str for name in names):
        raise TypeError("a name is not text")
    return body


def offset_key(offset: int) -> bytes:
    return offset.to_bytes(8)


def chain(previous_hash: bytes, digest: bytes) -> bytes:
    return blake3(previous_hash + digest).digest()


def make_record(previous_hash: bytes, body: bytes) -> tuple[bytes, bytes]:
    """The record for an encoded body, and its hash."""
    own_hash = blake3(previous_hash + blake3(body).digest()).digest()
    kind = _PLAIN
    if len(body) > _PLAIN_MAX_BYTES:
        packed = body[:_CLEAR_BYTES] + compress(body[_CLEAR_BYTES:], quickly=True)
        if len(packed) < 0.9 * len(body):
            kind, body = _COMPRESSED, packed
    return b"%c%b%.8b%b" % (kind, previous_hash, own_hash, body), own_hash


def open_record(offset: int, record: bytes) -> tuple[Body, bytes]:
    """The checked body of a record, and its hash."""
    encoded = encoded_body(offset, record)
    own_hash = blake3(record[1:_CHECK_START] + blake3(encoded).digest()).digest()
    if record[_CHECK_START:_BODY_START] != own_hash[:8]:
        raise _mismatch(offset)
    return decode_body(offset, encoded), own_hash


def encoded_body(offset: int, record: bytes) -> bytes:
    kind = record[0] if record else 0
    if kind == _PLAIN:
        return record[_BODY_START:]
    stored = record[_BODY_START : -RUN_CHECKSUM_BYTES if kind & HAS_RUN_CHECKSUM else None]
    if kind & ~HAS_RUN_CHECKSUM == _PLAIN:
        return stored
    if kind & ~HAS_RUN_CHECKSUM == _COMPRESSED:
        with suppress(CorruptionError):
            return stored[:_CLEAR_BYTES] + decompress(stored[_CLEAR_BYTES:], _MAX_BODY_BYTES)
    raise _mismatch(offset)


def _mismatch(offset: int) -> CorruptionError:
    return CorruptionError(f"the event at offset {offset} does not match its digest")


def decode_body(offset: int, encoded: bytes) -> Body:
    try:
        try:
            body: Body = _decode_usual(encoded)
        except msgspec.ValidationError:
            body = _decode_unusual(encoded)
        if body.size > INLINE_MAX_BYTES:
            b"".join(list.__iter__(body.value))  # the quickest check that it is a list of bytes
    except (*DECODING_FAILURES, *SHORTAGES) as error:
        if isinstance(error, SHORTAGES):
            check_is_damage(error, encoded)
        raise CorruptionError(f"the event at offset {offset} cannot be decoded") from error
    if body.offset != offset:
        raise CorruptionError(f"offset {offset} holds the event of offset {body.offset}")
    return body


def decode_bodies(offsets: list[int], records: Sequence[bytes]) -> Iterable[Body]:
    """Of records that are known to be sound. The usual ones are decoded without a call of ours."""
    if {*map(_kind_of, records)} == {_PLAIN}:
        with suppress(*DECODING_FAILURES, *SHORTAGES):
            bodies: list[Body] = [*map(_decode_usual, map(_plain_body_of, records))]
            if [body.offset for body in bodies if body.size <= INLINE_MAX_BYTES] == offsets:
                return bodies
    return map(decode_body, offsets, map(encoded_body, offsets, records))


_kind_of, _plain_body_of = itemgetter(0), itemgetter(slice(_BODY_START, None))
previous_hash_of: Callable[[bytes], bytes] = itemgetter(slice(1, _CHECK_START))


def names_offset(record: bytes, offset: int) -> bool:
    """A check of a record's key that holds even if the rest of it is damaged."""
    return record.startswith(pack(offset), _OFFSET_START)


def is_same_event(record: bytes, other: bytes) -> bool:
    """Whether or not either has a run checksum."""
    return record[1:_BODY_START] == other[1:_BODY_START]


def digest_of(offset: int, record: bytes) -> bytes:
    return blake3(encoded_body(offset, record)).digest()


def is_hole(record: bytes) -> bool:
    # The length too, so that one flipped bit cannot hide an event.
    return len(record) == _HOLE_FIELDS.size + 4 and record[:1] == _HOLE


def make_hole(offset: int, hole: Hole) -> bytes:
    fields = _HOLE_FIELDS.pack(_HOLE, hole.digest, (hole.time - _EPOCH) // _MICROSECOND)
    return fields + crc32(offset_key(offset) + fields).to_bytes(4)


def open_hole(offset: int, record: bytes) -> Hole:
    fields = record[:-4]
    if crc32(offset_key(offset) + fields).to_bytes(4) == record[-4:]:
        _, digest, time_us = _HOLE_FIELDS.unpack(fields)
        try:
            return Hole(digest, _EPOCH + time_us * _MICROSECOND)
        except OverflowError:
            pass
    raise CorruptionError(f"the hole at offset {offset} does not match its checksum")


def time_of(offset: int, record: bytes) -> datetime:
    if is_hole(record):
        return open_hole(offset, record).time
    return open_record(offset, record)[0].time
