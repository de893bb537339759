"""Criteria: a key matches literally, or else as a dotted path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eventstore import InvalidInputError

_MISSING = object()


def check_criteria(criteria: Mapping[str, Any]) -> None:
    if not isinstance(criteria, Mapping):
        raise InvalidInputError('Criteria must be a dict, such as {"goal.type": "diagnostic"}.')


def matches(data: Any, criteria: Mapping[str, Any]) -> bool:
    return all(_look_up(data, path) == wanted for path, wanted in criteria.items())


def _look_up(data: Any, path: Any) -> Any:
    """The value under a literal key, or else along a dotted path of keys and list indexes."""
    if isinstance(data, list | tuple):
        data = {str(index): item for index, item in enumerate(data)}
    if not isinstance(data, dict):
        return _MISSING
    if path in data or not isinstance(path, str):
        return data.get(path, _MISSING)
    for dot in (index for index, character in enumerate(path) if character == "."):
        if (found := _look_up(data.get(path[:dot]), path[dot + 1 :])) is not _MISSING:
            return found
    return _MISSING
