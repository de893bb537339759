"""Users' own classes: down to plain values on the way in, and back up when a reader asks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache, partial
from typing import Any, TypeVar

import msgspec

from eventstore._errors import InvalidValueError
from eventstore._format import pydantic_types
from eventstore._format.pydantic_types import is_pydantic_model
from eventstore._format.subclasses import TO_BASE, to_base

T = TypeVar("T")

PLAIN_TYPES = frozenset({type(None), bool, *TO_BASE})


def to_plain(value: Any) -> Any:
    """Lower the outermost object to a plain type, or leave it as it is if it has none."""
    kind: Any = type(value)
    return value if kind in PLAIN_TYPES else _lowering(kind)(value)


@lru_cache(maxsize=1024)  # to ask a Pydantic class for what it lacks takes microseconds
def _lowering(cls: Any) -> Callable[[Any], Any]:
    if issubclass(cls, Enum):
        return lambda member: to_plain(member.value)
    if issubclass(cls, msgspec.Struct):
        return _struct_fields
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return partial(_fields, names)
    if not is_pydantic_model(cls):
        return to_base
    if cls.__pydantic_root_model__:
        return lambda model: to_plain(model.root)
    names = list(cls.model_fields)
    return lambda model: _fields(names, model) | (model.model_extra or {})


def _fields(names: list[str], model: object) -> dict[str, Any]:
    try:
        return {name: getattr(model, name) for name in names}
    except AttributeError as error:
        raise InvalidValueError(f"Cannot store a model with a field unset: {error}.") from None


def _struct_fields(struct: msgspec.Struct) -> dict[str, Any] | list[Any]:
    """The fields in the shape that the class declares, from which ``convert`` rebuilds it."""
    config = struct.__struct_config__
    fields: dict[str, Any] = {} if config.tag_field is None else {config.tag_field: config.tag}
    names = struct.__struct_encode_fields__
    fields.update(zip(names, msgspec.structs.astuple(struct), strict=True))
    if config.array_like:
        return list(fields.values())
    return {name: field for name, field in fields.items() if field is not msgspec.UNSET}


def is_model(cls: type) -> bool:
    """Whether instances are stored as their fields."""
    return (
        issubclass(cls, msgspec.Struct) or is_pydantic_model(cls) or dataclasses.is_dataclass(cls)
    )


def convert(data: Any, type: type[T]) -> T:
    """Turn a stored value into ``type``: a dataclass, Struct, Pydantic model or annotation."""
    try:
        converted: T = _convert(data, type)
    except (msgspec.MsgspecError, TypeError, ValueError) as error:
        name = getattr(type, "__name__", type)
        raise InvalidValueError(f"The value does not fit {name}: {error}") from error
    return converted


def _convert(data: Any, annotation: Any) -> Any:
    if isinstance(annotation, type) and is_pydantic_model(annotation):
        return pydantic_types.validate(annotation, data)
    try:
        return msgspec.convert(data, annotation, dec_hook=_build)
    except TypeError:  # the annotation is beyond msgspec, as a union of Pydantic models is
        if not pydantic_types.mentions_pydantic(annotation):
            raise
    return pydantic_types.validate(annotation, data)


def _build(annotation: Any, data: Any) -> Any:
    if pydantic_types.is_pydantic_type(annotation):
        return pydantic_types.validate(annotation, data)
    from eventstore._format.stand_ins import from_stand_in  # its imports would slow every start

    return from_stand_in(annotation, data, _convert)


def loss_in(model: object, stored: Any) -> str | None:
    """What a model's class would fail to make again from the stand-ins in its stored form."""
    given, cause = sorted(_not_plain_in(model), key=_as_text), ""
    try:
        found = sorted(_not_plain_in(convert(stored, type(model))), key=_as_text)
    except InvalidValueError as error:
        found, cause = [], f" ({error.__cause__!s:.200})"
    if found == given:
        return None
    lost = next((value for value in given if value not in found), given[0])
    if hasattr(lost, "get_secret_value"):
        return "the log would show a secret; to store it all the same, give its get_secret_value()"
    return (
        f"{type(model).__name__} would not get its {type(lost).__name__} back{cause}; "
        "give the field that type, or turn it into plain data first"
    )


def change_in(model: object, stored: Any) -> str | None:
    """How a model would differ, once its class has made it again from its stored form."""
    try:
        return _difference(model, convert(stored, type(model)), type(model).__name__)
    except MemoryError:
        raise
    except Exception:  # a validator that expects text may fail in any way on what it made of it
        return f"{type(model).__name__} would refuse its own fields"


def _difference(one: Any, other: Any, path: str) -> str | None:
    if is_model(type(one)) and is_model(type(other)) and type(one) is not type(other):
        return f"{path} would be a {type(other).__name__}, and not a {type(one).__name__}"
    one, other = to_plain(one), to_plain(other)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        found = (_difference(item, other[key], f"{path}[{key!r:.60}]") for key, item in one.items())
        return next(filter(None, found), None)
    return None if one == other or one != one else f"a validator would change {path} again"


def _not_plain_in(value: Any) -> Iterator[Any]:
    """A model within it is left out: it answers for itself."""
    plain = to_plain(value)
    if type(plain) not in PLAIN_TYPES:
        yield plain
    elif isinstance(plain, dict | list | tuple | set | frozenset):
        for item in (*plain, *plain.values()) if isinstance(plain, dict) else plain:
            if not is_model(type(item)):
                yield from _not_plain_in(item)


def _as_text(value: object) -> tuple[str, str]:
    return str(value), type(value).__name__
