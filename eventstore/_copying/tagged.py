"""Values as JSON that converts back exactly.

What JSON has stays as it is. Anything else is an object with one key, a tag that begins with ``$``.
"""

from __future__ import annotations

import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from eventstore._errors import CorruptionError
from eventstore._format.dates import Real
from eventstore._format.values import MAX_DEPTH, decode, encode, encode_text

_MAX_EXACT_INT = 1 << 53  # beyond it, readers that have only doubles would round
_MAX_DECIMAL_BITS = 1000


def tag(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise CorruptionError("a value nests deeper than any that can be stored")
    depth += 1
    kind = type(value)
    if kind is str:
        return value if encode_text(value) is value else _opaque(value)
    if kind is dict:
        is_object = all(type(key) is str and encode_text(key) is key for key in value)
        if is_object and not (len(value) == 1 and next(iter(value)).startswith("$")):
            return {key: tag(item, depth) for key, item in value.items()}
        return {"$dict": [[tag(key, depth), tag(item, depth)] for key, item in value.items()]}
    if kind is list:
        return [tag(item, depth) for item in value]
    if kind is int and abs(value) > _MAX_EXACT_INT:
        return {"$int": str(value) if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)}
    if kind is float and not math.isfinite(value):
        return _checked({"$float": repr(value)}, value)
    if kind is Real.datetime:
        return _checked({"$datetime": value.isoformat()}, value)
    if kind in (tuple, set, frozenset):
        items = value if kind is tuple else sorted(value, key=encode)
        return {f"${kind.__name__}": [tag(item, depth) for item in items]}
    return {f"${kind.__name__.lower()}": _WRITERS[kind](value)} if kind in _WRITERS else value


def _checked(form: dict[str, str], value: Any) -> dict[str, str]:
    """Text cannot show a NaN's bits, or a time's fold."""
    return form if encode(untag(form)) == encode(value) else _opaque(value)


def _opaque(value: Any) -> dict[str, str]:
    return {"$msgpack": b64encode(encode(value)).decode()}


def untag(form: Any) -> Any:
    if type(form) is list:
        return [untag(item) for item in form]
    if type(form) is not dict:
        return form
    if len(form) == 1 and (name := next(iter(form))).startswith("$"):
        return _READERS[name](form[name])
    return {key: untag(item) for key, item in form.items()}


_WRITERS: dict[type, Callable[[Any], object]] = {
    bytes: lambda value: b64encode(value).decode(),
    Real.date: Real.date.isoformat,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    Decimal: str,
    UUID: str,
}

_READERS: dict[str, Callable[[Any], object]] = {
    "$bytes": b64decode,
    "$date": Real.date.fromisoformat,
    "$datetime": Real.datetime.fromisoformat,
    "$decimal": Decimal,
    "$dict": lambda pairs: {untag(key): untag(item) for key, item in pairs},
    "$float": float,
    "$frozenset": lambda items: frozenset(map(untag, items)),
    "$int": lambda text: int(text, 0),
    "$msgpack": lambda text: decode(b64decode(text)),
    "$set": lambda items: set(map(untag, items)),
    "$timedelta": lambda parts: timedelta(*parts),
    "$tuple": lambda items: tuple(map(untag, items)),
    "$uuid": UUID,
}
