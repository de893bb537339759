"""Types that the format lacks, but that a model's field can have: paths, times of day, URLs.

Alone, such a value is refused, since it would come back as text. In a model, the field's annotation
says what the text is, so a reader who names the class gets the value back. It is stored as a
*stand-in*, and only after a trial has shown that the class does bring it back.
"""

from __future__ import annotations

import re
from collections import Counter, OrderedDict, deque
from datetime import time
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any, get_args, get_origin
from zoneinfo import ZoneInfo

import msgspec

from eventstore._format.pydantic_types import is_pydantic_type

_MADE_FROM_TEXT = (
    PurePath,
    IPv4Address,
    IPv4Network,
    IPv6Address,
    IPv6Network,
    Fraction,
    ZoneInfo,
    complex,
)


def stand_in(value: Any) -> Any:
    """The plain value that stands for ``value``, or else ``value`` itself."""
    if isinstance(value, _MADE_FROM_TEXT) or is_pydantic_type(type(value)):
        return str(value)
    if isinstance(value, time):  # text has room for an offset, but not for a zone's name
        return value.isoformat() if value.tzinfo is None or value.utcoffset() is not None else value
    if isinstance(value, re.Pattern):
        return value.pattern
    if isinstance(value, bytearray):
        return bytes(value)
    return list(value) if isinstance(value, deque) and value.maxlen is None else value


def from_stand_in(annotation: Any, data: Any, convert: Any) -> Any:
    """For those that msgspec does not know. ``convert`` makes the items of a collection."""
    cls = get_origin(annotation) or annotation
    if isinstance(data, cls):
        return data
    if cls is deque:
        return deque(convert(data, list[get_args(annotation) or Any]))  # type: ignore[misc]
    if cls is Counter or cls is OrderedDict:
        key, item = (*get_args(annotation), Any, Any)[:2]
        return cls(convert(data, dict[key, item]))  # type: ignore[valid-type]
    if cls is not re.Pattern and not issubclass(cls, _MADE_FROM_TEXT):
        raise TypeError(f"{annotation!r} is not a type that values come back as")
    try:
        if cls is re.Pattern:
            return re.compile(data)
        return cls(msgspec.convert(data, str))
    except (ArithmeticError, LookupError, OSError, re.error) as error:
        raise ValueError(str(error)) from None
