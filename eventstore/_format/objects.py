"""Users' own classes: down to plain values on the way in, and back up when a reader asks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeVar
from uuid import UUID

import msgspec

from eventstore._errors import InvalidValueError

T = TypeVar("T")

# Each goes through the base class, since a subclass may override __str__ and the like.
_TO_BASE: dict[type, Callable[[Any], object]] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: bytes.__bytes__,
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    dict: dict,
    datetime: lambda value: datetime.combine(datetime.date(value), datetime.timetz(value)),
    date: lambda value: date(value.year, value.month, value.day),
    timedelta: lambda value: timedelta(value.days, value.seconds, value.microseconds),
    Decimal: Decimal,
    UUID: lambda value: UUID(int=value.int),
}
PLAIN_TYPES = frozenset({type(None), bool, *_TO_BASE})


def to_plain(value: Any) -> Any:
    """Lower the outermost object to a plain type, or leave it as it is if it has none."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, Enum):
        return to_plain(value.value)
    if isinstance(value, msgspec.Struct):
        return _struct_fields(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if _is_pydantic(type(value)):
        if value.__pydantic_root_model__:
            return to_plain(value.root)
        fields = {name: getattr(value, name) for name in type(value).model_fields}
        return fields | (value.model_extra or {})
    for base, to_base in _TO_BASE.items():
        if isinstance(value, base):
            return to_base(value)
    return value


def _struct_fields(struct: msgspec.Struct) -> dict[str, Any] | list[Any]:
    """The fields in the shape that the class declares, from which ``convert`` rebuilds it."""
    config = struct.__struct_config__
    fields: dict[str, Any] = {} if config.tag_field is None else {config.tag_field: config.tag}
    names = struct.__struct_encode_fields__
    fields.update(zip(names, msgspec.structs.astuple(struct), strict=True))
    if config.array_like:
        return list(fields.values())
    return {name: field for name, field in fields.items() if field is not msgspec.UNSET}


def _is_pydantic(cls: object) -> bool:
    return hasattr(cls, "__pydantic_root_model__")


def is_model(cls: type) -> bool:
    """Whether instances are stored as their fields."""
    return issubclass(cls, msgspec.Struct) or dataclasses.is_dataclass(cls) or _is_pydantic(cls)


def _build_pydantic(cls: Any, data: Any) -> Any:
    if not _is_pydantic(cls):
        raise TypeError(f"{cls!r} is not a type that values come back as")
    return cls.model_validate(data, by_alias=False, by_name=True, strict=False)


def convert(data: Any, type: type[T]) -> T:
    """Turn a stored value into ``type``: a dataclass, Struct, Pydantic model or annotation."""
    try:
        return msgspec.convert(data, type, dec_hook=_build_pydantic)
    except (msgspec.MsgspecError, TypeError, ValueError) as error:
        name = getattr(type, "__name__", type)
        raise InvalidValueError(f"The value does not fit {name}: {error}") from None
