"""Copying and weighing a typed state, which may hold a great many small things."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from io import StringIO
from typing import Any
from uuid import UUID

import msgspec

_IMMUTABLE = frozenset(
    {type(None), bool, int, float, str, bytes, datetime, date, timedelta, Decimal, UUID}
)


def copied(value: Any) -> Any:
    """As ``copy.deepcopy``, which is ten times slower on the usual types."""
    kind: Any = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is list or kind is set or kind is tuple:
        return kind(value if _is_flat(value) else map(copied, value))
    if kind is dict:
        is_flat = _is_flat(value.values())
        return value.copy() if is_flat else {key: copied(item) for key, item in value.items()}
    return _copier(kind)(value)


def _is_flat(items: Any) -> bool:
    return _IMMUTABLE.issuperset(map(type, items))


@lru_cache(maxsize=1024)
def _copier(cls: Any) -> Callable[[Any], Any]:
    if issubclass(cls, msgspec.Struct):
        return _copied_struct
    if getattr(cls, "__pydantic_root_model__", None) is False:
        return _copied_model
    is_only_its_dict = all(dataclasses.is_dataclass(base) for base in cls.__mro__[:-1] or [cls])
    return _copied_object if is_only_its_dict and not hasattr(cls, "__slots__") else copy.deepcopy


def _copied_struct(struct: Any) -> Any:
    return struct.__copy__() if _is_flat(msgspec.structs.astuple(struct)) else copy.deepcopy(struct)


def _copied_model(model: Any) -> Any:
    twin = _copied_object(model)
    object.__setattr__(twin, "__pydantic_fields_set__", set(model.__pydantic_fields_set__))
    object.__setattr__(twin, "__pydantic_extra__", copied(model.__pydantic_extra__))
    object.__setattr__(twin, "__pydantic_private__", copied(model.__pydantic_private__))
    return twin


def _copied_object(value: Any) -> Any:
    twin = object.__new__(type(value))
    twin.__dict__.update(copied(value.__dict__))
    return twin


def size_of(value: Any, depth: int = 0) -> int:
    """About the bytes of memory that it takes."""
    size = sys.getsizeof(value)
    if type(value) in _IMMUTABLE or depth > 16:
        return size
    if isinstance(value, StringIO):
        return size + 4 * value.tell()
    if isinstance(value, dict):
        items: Any = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        items = value
    elif isinstance(value, msgspec.Struct):
        items = msgspec.structs.astuple(value)
    elif _copier(value.__class__) is not copy.deepcopy:
        items = value.__dict__.values()
    else:
        items = [getattr(value, name, None) for name in getattr(value, "__dataclass_fields__", ())]
    if _is_flat(items):
        return size + sum(map(sys.getsizeof, items))
    return size + sum(size_of(item, depth + 1) for item in items)
