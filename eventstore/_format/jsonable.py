"""Values as plain JSON, for people and for programs that know nothing of our types."""

from __future__ import annotations

import json
import math
from base64 import b64encode
from datetime import date, timedelta
from typing import Any

from eventstore._format.objects import to_plain

_MAX_DECIMAL_BITS = 14_000  # Python refuses to print or read integers past 4,300 digits
_UNCHANGED = frozenset({str, bool, type(None)})
_SEQUENCES, _SETS = (list, tuple), (set, frozenset)


def to_jsonable(value: Any) -> Any:
    """A value in JSON's own types. This is for showing: it does not convert back.

    Tuples and sets become lists, bytes base64, dates ISO 8601, durations seconds, and what else
    JSON lacks (NaN, decimals, UUIDs, keys that are not text) becomes text.
    """
    if type(value) in _UNCHANGED:
        return value
    value = to_plain(value)
    if isinstance(value, dict):
        return _object(value)
    if isinstance(value, _SEQUENCES):
        return [to_jsonable(item) for item in value]
    if isinstance(value, _SETS):
        return sorted(map(to_jsonable, value), key=json.dumps)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, int):
        return value if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value if value is None else str(value)


def _object(mapping: dict[Any, Any]) -> dict[str, Any]:
    if {*map(type, mapping)} <= {str}:
        return {key: to_jsonable(item) for key, item in mapping.items()}
    shown: dict[str, Any] = {}
    for key, item in mapping.items():
        name = to_jsonable(key)
        if not isinstance(key, str):
            name = name if isinstance(name, str) else json.dumps(name)
            while name in mapping or name in shown:  # 1 and "1" must both be seen
                name += "'"
        shown[name] = to_jsonable(item)
    return shown
