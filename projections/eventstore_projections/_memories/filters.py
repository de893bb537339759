"""A search's filter: LangGraph's comparisons, the logical operators, and dotted paths."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from eventstore import InvalidInputError
from eventstore_projections._kit.arguments import as_stored

Test = Callable[[Any], bool]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_JUNCTIONS: dict[str, Callable[[Iterable[bool]], bool]] = {
    "$and": all,
    "$or": any,
    "$nor": lambda results: not any(results),
}
_COMPARISONS, _LOGIC = [*_EQUALITIES, *_ORDERINGS], [*_JUNCTIONS, "$not"]


class Filter:
    """It is checked whole, so a wrong one is refused whatever the items are."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.doubts: list[str] = []
        """Names that look like operators, and were taken for fields such as ``$ref``."""
        self.test = self._of_item(as_stored(dict(fields) if isinstance(fields, Mapping) else None))

    def _of_item(self, fields: Any) -> Test:
        if not isinstance(fields, dict):
            raise InvalidInputError('A filter must be a dict, such as {"topic": "travel"}.')
        tests = []
        for name, wanted in fields.items():
            if name in _COMPARISONS:
                raise InvalidInputError(f'{name} compares a field: {{"FIELD": {{"{name}": …}}}}.')
            if name in _LOGIC:
                tests.append(_logic(name, wanted, self._of_item))
            else:
                self.doubts += filter(_is_operator, [name])
                tests.append(_of_field(name, wanted))
        return _all(tests)


def _is_operator(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("$")


def _all(tests: list[Test]) -> Test:
    return lambda value: all(test(value) for test in tests)


def _logic(name: str, operand: Any, to_test: Callable[[Any], Test]) -> Test:
    if name == "$not":
        negated = to_test(operand)
        return lambda value: not negated(value)
    if not isinstance(operand, list | tuple):
        raise InvalidInputError(f"{name} takes a list of filters, not {operand!r:.100}.")
    tests = [*map(to_test, operand)]
    return lambda value: _JUNCTIONS[name](test(value) for test in tests)


def _of_field(name: Any, wanted: Any) -> Test:
    test = _of_value(wanted)
    return lambda value: isinstance(value, dict) and test(_look_up(value, name))


def _look_up(value: Any, name: Any) -> Any:
    """A field of that very name, or else the one along a dotted path, as in SqliteStore."""
    if not isinstance(value, dict):
        return None
    if name in value or not isinstance(name, str) or "." not in name:
        return value.get(name)
    first, _, rest = name.partition(".")
    return _look_up(value.get(first), rest)


def _of_value(wanted: Any) -> Test:
    if isinstance(wanted, list | tuple):
        tests = [*map(_of_value, wanted)]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(map(operator.call, tests, value))
        )
    if not isinstance(wanted, dict):
        return lambda value: bool(value == wanted)
    if any(map(_is_operator, wanted)):
        return _all([_of_operator(*each) for each in wanted.items()])
    return _all([lambda value: isinstance(value, dict), *(_of_field(*f) for f in wanted.items())])


def _of_operator(name: str, operand: Any) -> Test:
    if name in _LOGIC:
        return _logic(name, operand, _of_value)
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERINGS:
        raise InvalidInputError(f"Unsupported operator {name!r}; use {_COMPARISONS + _LOGIC}.")
    if operand is None or isinstance(operand, dict):
        raise InvalidInputError(f"{name} takes a number, text or a time, not {operand!r:.100}.")
    return lambda value: _is_ordered(value, name, operand)


def _is_ordered(value: Any, name: str, operand: Any) -> bool:
    """Order is that of numbers where both sides read as one; else their own, if they have one."""
    with suppress(OverflowError, TypeError, ValueError):
        value, operand = float(value), float(operand)
    try:
        return bool(_ORDERINGS[name](value, operand))
    except TypeError:
        return False
