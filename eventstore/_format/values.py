"""Values as bytes: a value comes back as it went in, or is refused.

The encoding is MessagePack, with an extension code for each type that MessagePack would change.
Equal values of the same types and key order give the same bytes in every process.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
from msgspec.msgpack import Ext

from eventstore._errors import CorruptionError, InvalidValueError, LimitError
from eventstore._format.dates import Real
from eventstore._format.framing import is_whole
from eventstore._format.names import from_bytes, to_bytes
from eventstore._format.objects import PLAIN_TYPES, change_in, is_model, loss_in, to_plain
from eventstore._format.pydantic_types import may_change
from eventstore._format.subclasses import TO_BASE, base_of

MAX_VALUE_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 128

TUPLE, SET, FROZENSET, BIG_INT, SURROGATES, DATETIME, DATE, TIMEDELTA, DECIMAL, UUID_ = range(1, 11)
COLLECTION_CODES: dict[type, int] = {tuple: TUPLE, set: SET, frozenset: FROZENSET}
_NESTING_CODES = frozenset({TUPLE, SET, FROZENSET, DATETIME, DATE, TIMEDELTA})

ARRAY, MAP = (0x90, b"\xdc", b"\xdd"), (0x80, b"\xde", b"\xdf")
_MICROSECOND = timedelta(microseconds=1)
_WORTH_REMEMBERING_BYTES = 4096


def _plain_time(value: object) -> object:
    """An event's time is whatever the clock gave, which under freezegun is a subclass."""
    if not isinstance(value, Real.datetime):
        raise TypeError(f"{type(value).__name__} has no encoding")
    return TO_BASE[Real.datetime](value)


pack = msgspec.msgpack.Encoder(enc_hook=_plain_time).encode


def encode(value: Any) -> bytes:
    notes: _Notes = {}
    try:
        _measure(value, 0, notes, None)
        encoded = _encode_exactly(value) if _IS_SPECIAL in notes else _encode_natively(value)
    except _RefusedError as refusal:
        path = "".join(reversed(refusal.path))
        raise InvalidValueError(f"Cannot store value{path}: {refusal}.") from None
    if len(encoded) > MAX_VALUE_BYTES:
        raise _too_large()
    return encoded


def decode(encoded: bytes | memoryview) -> Any:
    try:
        return _unpack(encoded)
    except DECODING_FAILURES as error:
        raise CorruptionError("a value cannot be decoded") from error
    except SHORTAGES as error:
        check_is_damage(error, encoded)
        raise CorruptionError("a value cannot be decoded") from error


def check_is_damage(error: BaseException, encoded: bytes | memoryview) -> None:
    """After one of the ``SHORTAGES``: raise it as what it is, unless the bytes are to blame."""
    # A tuple takes two levels, and a record and a time a few more.
    if is_whole(encoded, 2 * MAX_DEPTH + 4, _NESTING_CODES):
        lacking = "memory" if isinstance(error, MemoryError) else "stack"
        raise type(error)(
            f"There is not enough {lacking} to read a value of {len(encoded):,} bytes."
        ) from None


def is_identical(one: Any, other: Any) -> bool:
    """Whether two values would be stored alike: ``1`` is not ``True``, and NaN is NaN."""
    return encode(one) == encode(other)


def encode_text(text: str) -> str | Ext:
    """``text`` in a form that ``pack`` takes, even with lone surrogates."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return Ext(SURROGATES, to_bytes(text))
    return text


def header(kind: tuple[int, bytes, bytes], length: int) -> bytes:
    if length < 16:
        return bytes([kind[0] | length])
    return kind[1] + length.to_bytes(2) if length < 1 << 16 else kind[2] + length.to_bytes(4)


class _RefusedError(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[str] = []  # innermost step first


def _too_large() -> LimitError:
    return LimitError("The value is larger than the limit of 256 MiB; store it in several parts.")


_Notes = dict[tuple[int, ...], tuple[object, int]]
"""Large containers and their sizes, by id, depth and model: without them, a list that holds another
twice, forty levels deep, would take hours. Also each model that needs a stand-in, by its id alone;
and ``_IS_SPECIAL``, if msgspec alone will not do."""

_IS_SPECIAL = 0, 0


def _measure(value: Any, depth: int, notes: _Notes, model: object) -> int:
    """A walk before any byte is written, so as to refuse early. Returns the least size.

    ``model`` is the innermost one that ``value`` is a part of, if any.
    """
    if notes and (known := notes.get((id(value), depth, id(model)))):
        return known[1]
    plain, kind, inner = value, type(value), model
    if kind is not dict and kind is not list:
        plain = to_plain(value)
        if plain is not value and is_model(kind):
            inner = value
        if type(plain) not in PLAIN_TYPES:
            plain = _stand_in(plain, may_stand_in=inner is not None)
            notes[id(inner),] = inner, 0
        kind = type(plain)
        if plain is not value or kind not in _NATIVE_TYPES:
            notes[_IS_SPECIAL] = None, 0
    if kind in _CONTAINER_TYPES:
        if depth >= MAX_DEPTH:
            raise LimitError(f"The value nests deeper than {MAX_DEPTH} levels, or contains itself.")
        size = len(plain) + 1
        if kind is dict:
            for key in plain:
                size += len(key) if type(key) is str else _measure_key(key, depth, notes, inner)
        item = None
        try:
            for item in plain.values() if kind is dict else plain:
                item_kind = type(item)
                if item_kind is str or item_kind is bytes:
                    size += len(item)
                elif item_kind not in _FIXED_SIZE_TYPES:
                    size += _measure(item, depth + 1, notes, inner)
        except _RefusedError as refusal:
            refusal.path.append(_step_to(item, plain))
            raise
        if size > _WORTH_REMEMBERING_BYTES:
            if size > MAX_VALUE_BYTES:
                raise _too_large()
            notes[id(value), depth, id(model)] = value, size
    else:
        size = len(plain) if kind is str or kind is bytes else 0
    if inner is not model:
        _try_reading(inner, has_stand_ins=(id(inner),) in notes)
    return size


def _try_reading(model: object, *, has_stand_ins: bool) -> None:
    """Its fields are whole in the log even where its class changes them, so that is a warning."""
    cls: type = type(model)
    if has_stand_ins and (loss := loss_in(model, _unpack(_encode_exactly(model)))):
        raise _RefusedError(loss)
    if may_change(cls) and (change := change_in(model, _unpack(_encode_exactly(model)))):
        warnings.warn(
            f"This model is stored, but would not come back the same as its class: {change}. "
            "Read it as a dict, or give its class fields that it takes back as they are.",
            stacklevel=2,
        )


def _measure_key(key: Any, depth: int, notes: _Notes, model: object) -> int:
    try:
        return _measure(key, depth + 1, notes, model)
    except _RefusedError as refusal:
        refusal.path.append(".keys()")
        raise


def _stand_in(value: Any, *, may_stand_in: bool = True) -> Any:
    from eventstore._format.stand_ins import stand_in  # its imports would slow every start

    name = type(value).__qualname__
    if base := base_of(value):
        reason = f"this {name} holds something that a plain {base.__name__} would lose"
    elif may_stand_in and type(plain := stand_in(value)) in PLAIN_TYPES:
        return plain
    else:
        reason = f"{name} is not a type that comes back as it went in"
    raise _RefusedError(f"{reason}; turn it into plain data first")


_FIXED_SIZE_TYPES = frozenset({type(None), bool, int, float})
_NATIVE_TYPES = _FIXED_SIZE_TYPES | {str, bytes}
_CONTAINER_TYPES = frozenset({dict, list, *COLLECTION_CODES})


def _step_to(item: object, container: Any) -> str:
    if isinstance(container, set | frozenset):
        return "{...}"
    pairs = container.items() if isinstance(container, dict) else enumerate(container)
    return next((f"[{key!r:.60}]" for key, other in pairs if other is item), "[...]")


def _encode_natively(value: Any) -> bytes:
    try:
        return pack(value)
    except (OverflowError, UnicodeEncodeError):  # cheaper to meet than to look for
        return _encode_exactly(value)


def _encode_exactly(value: Any) -> bytes:
    value = to_plain(value)
    if type(value) not in PLAIN_TYPES:
        value = _stand_in(value)
    kind = type(value)
    if kind not in _CONTAINER_TYPES:
        return pack(_SCALAR_FORMS[kind](value) if kind in _SCALAR_FORMS else value)
    items = []
    try:
        for item in value.values() if kind is dict else value:
            items.append(_encode_exactly(item))
    except _RefusedError as refusal:
        refusal.path.append(_step_to(item, value))
        raise
    if kind is dict:
        pairs = zip(_encode_keys(value), items, strict=True)
        return header(MAP, len(items)) + b"".join([key + item for key, item in pairs])
    if kind is set or kind is frozenset:
        _check_distinct(value, items)
        items.sort()
    array = header(ARRAY, len(items)) + b"".join(items)
    return array if kind is list else pack(Ext(COLLECTION_CODES[kind], array))


def _encode_keys(mapping: dict[Any, Any]) -> list[bytes]:
    keys = [_encode_exactly(key) for key in mapping]
    _check_distinct(mapping, keys)
    return keys


def _check_distinct(keys: Any, encoded: list[bytes]) -> None:
    """Keys and members must still be hashable, and differ, once they are plain."""
    if _NATIVE_TYPES.issuperset(map(type, keys)):
        return
    try:
        distinct = len({_unpack(key) for key in encoded})
    except TypeError:
        raise _RefusedError("a key or set member would come back as a dict or a list") from None
    if distinct < len(encoded):
        raise _RefusedError("two keys or set members would come back equal")


def _int_form(value: int) -> int | Ext:
    if -(1 << 63) <= value < 1 << 64:
        return value
    return Ext(BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _datetime_form(value: datetime) -> Ext:
    offset = value.utcoffset()
    wall_us = (value.replace(tzinfo=None) - Real.datetime.min) // _MICROSECOND
    offset_us = None if offset is None else offset // _MICROSECOND
    return Ext(DATETIME, pack((wall_us, offset_us, value.fold)))


def _read_datetime(payload: memoryview) -> datetime:
    wall_us, offset_us, fold = _unpack(payload)
    zone = None if offset_us is None else timezone(offset_us * _MICROSECOND)
    wall: datetime = Real.datetime.min + wall_us * _MICROSECOND
    return wall.replace(tzinfo=zone, fold=fold)


_SCALAR_FORMS: dict[type, Callable[[Any], object]] = {
    int: _int_form,
    str: encode_text,
    Real.datetime: _datetime_form,
    Real.date: lambda value: Ext(DATE, pack(value.toordinal())),
    timedelta: lambda value: Ext(TIMEDELTA, pack((value.days, value.seconds, value.microseconds))),
    Decimal: lambda value: Ext(DECIMAL, str(value).upper().encode()),
    UUID: lambda value: Ext(UUID_, value.bytes),
}

_READERS: dict[int, Callable[[memoryview], object]] = {
    TUPLE: lambda payload: tuple(_unpack(payload)),
    SET: lambda payload: set(_unpack(payload)),
    FROZENSET: lambda payload: frozenset(_unpack(payload)),
    BIG_INT: lambda payload: int.from_bytes(payload, signed=True),
    SURROGATES: lambda payload: from_bytes(bytes(payload)),
    DATETIME: _read_datetime,
    DATE: lambda payload: Real.date.fromordinal(_unpack(payload)),
    TIMEDELTA: lambda payload: timedelta(*_unpack(payload)),
    DECIMAL: lambda payload: Decimal(str(payload, "ascii")),
    UUID_: lambda payload: UUID(bytes=bytes(payload)),
}


def read_extension(code: int, payload: memoryview) -> object:
    return _READERS[code](payload)


_unpack: Callable[[bytes | memoryview], Any] = msgspec.msgpack.Decoder(
    ext_hook=read_extension
).decode

DECODING_FAILURES = (msgspec.MsgspecError, ArithmeticError, LookupError, TypeError, ValueError)
SHORTAGES = (MemoryError, RecursionError)
"""What a decoder raises for damage, but also for a healthy value in a process that is short."""
