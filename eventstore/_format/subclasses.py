"""A subclass of a plain type is stored as its plain value, but only where that loses nothing.

The store keeps data and not behaviour, so a ``Counter`` may come back as a dict. But a subclass can
hold more than its base does: nanoseconds, a unit, or several values for one key. There are two
signs of that. By its own comparison it differs from the plain value; or it has an attribute with
data that the plain value lacks, which is public or which a public property gives out.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any
from uuid import UUID

from eventstore._format.dates import Real


def _to_timedelta(value: timedelta) -> timedelta:
    """pandas keeps the truth in its own attributes, and pendulum in those of the base."""
    plain = timedelta(value.days, value.seconds, value.microseconds)
    return plain if value == plain else timedelta.__pos__(value)


# Each goes through the base class, since a subclass may override __str__ and the like.
TO_BASE: dict[type, Callable[[Any], object]] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: bytes.__bytes__,
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    dict: dict,
    Real.datetime: lambda value: Real.datetime.combine(
        Real.datetime.date(value), Real.datetime.timetz(value)
    ),
    Real.date: lambda value: Real.date(value.year, value.month, value.day),
    timedelta: _to_timedelta,
    Decimal: Decimal,
    UUID: lambda value: UUID(int=value.int),
}


def base_of(value: object) -> type | None:
    return next((base for base in TO_BASE if isinstance(value, base)), None)


def to_base(value: Any) -> Any:
    """The plain value that says all that ``value`` does, or else ``value`` itself."""
    if (base := base_of(value)) is None:
        return value
    try:
        plain = TO_BASE[base](value)
        is_whole = (value == plain or plain != plain) and not _has_more(value, plain)
    except (ArithmeticError, AttributeError, TypeError, ValueError):  # as for the year 20000
        return value
    return plain if is_whole else value


def _has_more(value: Any, plain: Any) -> bool:
    if type(plain) is timedelta and any(getattr(value, unit, 0) for unit in ("years", "months")):
        return True  # pendulum compares a month as 30 days, but does not add it so
    cls: type = type(value)
    names = [name for name in getattr(value, "__dict__", ()) if _is_data(cls, name)]
    held = [getattr(value, name, None) for name in (*names, *_slots(cls))]
    for name in _behind_properties(cls):
        item = getattr(value, name, None)
        is_a_part = type(plain) is timedelta and isinstance(item, int | float)  # such as its hours
        if base_of(item) and not is_a_part:
            held.append(item)
    if not (held := [item for item in held if item is not None and not callable(item)]):
        return False
    # A dict may also offer its items as attributes.
    items = plain.values() if type(plain) is dict else plain if type(plain) is tuple else ()
    return not {*map(id, items)}.issuperset(map(id, held))


def _is_data(cls: type, name: object) -> bool:
    is_public = isinstance(name, str) and not name.startswith("_")
    return is_public and not isinstance(getattr(cls, str(name), None), cached_property)


@lru_cache(maxsize=256)
def _slots(cls: type) -> list[str]:
    return [
        name
        for own in cls.__mro__
        if own not in TO_BASE
        for name, member in vars(own).items()
        if isinstance(member, MemberDescriptorType) and not name.startswith("_")
    ]


@lru_cache(maxsize=256)
def _behind_properties(cls: type) -> list[str]:
    """The private attributes that a public property does nothing but return."""
    getters = (
        getattr(member.fget, "__code__", None)
        for own in cls.__mro__
        if own not in TO_BASE
        for name, member in vars(own).items()
        if isinstance(member, property) and not name.startswith("_")
    )
    read = (code.co_names for code in getters if code is not None)
    return [name for name, *others in filter(None, read) if name.startswith("_") and not others]
