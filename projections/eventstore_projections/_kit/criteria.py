"""Criteria: a key matches literally, or else as a dotted path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eventstore import InvalidInputError
from eventstore_projections._kit.arguments import as_stored

_MISSING = object()


def check_criteria(criteria: Mapping[str, Any]) -> dict[Any, Any]:
    """The criteria as they would be stored, so that an enum or a model matches its plain form."""
    if not isinstance(criteria, Mapping):
        raise InvalidInputError('Criteria must be a dict, such as {"goal.type": "diagnostic"}.')
    plain: dict[Any, Any] = as_stored(dict(criteria))
    return plain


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
