"""What a field's type does to the parts of a value, each time that the value is read.

A value is stored as it was given, and typed by each reader. If a nested model was given as a dict,
its ``default_factory`` would make another id for each of them. So the writer records what it made.
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args

from eventstore import InvalidInputError, InvalidValueError
from eventstore_projections._models.schema import Schema, schema_of

STARTING_EMPTY = (list, dict, set, frozenset, tuple, str, bytes)


def is_empty(value: Any) -> bool:
    return isinstance(value, STARTING_EMPTY) and not value


def completed(schema: Schema[Any], name: str, value: Any, *, may_be_item: bool = False) -> Any:
    """A field's value, or perhaps one item of it, as it is to be stored."""
    stored = schema.stored(name, value, may_be_item=may_be_item)
    if name in _with_factories(schema):
        for given in (stored, [stored])[: 1 + may_be_item]:
            with suppress(InvalidValueError):  # a misfit is refused later, or is the reducer's
                _fill_in(given, schema.typed(name, given))
                break
    return stored


def _fill_in(given: Any, typed: Any) -> None:
    if isinstance(given, list | tuple) and isinstance(typed, list | tuple):
        pairs: Any = zip(given, typed, strict=False)
    elif isinstance(given, dict) and isinstance(typed, dict):
        pairs = zip(given.values(), typed.values(), strict=False)
    elif isinstance(given, dict) and (schema := _schema(type(typed))):
        pairs = [(given[name], getattr(typed, name)) for name in schema.fields if name in given]
        for name, field in schema.fields.items():
            if (
                field.has_factory
                and name not in given
                and not is_empty(made := getattr(typed, name))
            ):
                given[name] = schema.stored(name, made)
    else:
        return
    for pair in pairs:
        _fill_in(*pair)


@lru_cache(maxsize=256)
def _with_factories(schema: Schema[Any]) -> set[str]:
    return {name for name, field in schema.fields.items() if _has_factory(field.type, set())}


def _has_factory(annotation: Any, seen: set[Schema[Any]]) -> bool:
    if (schema := _schema(annotation)) is None or schema in seen:
        return any(_has_factory(part, seen) for part in get_args(annotation))
    seen.add(schema)
    return any(
        (field.has_factory and field.default and not is_empty(field.default()))
        or _has_factory(field.type, seen)
        for field in schema.fields.values()
    )


def _schema(cls: Any) -> Schema[Any] | None:
    if isinstance(cls, type):
        with suppress(InvalidInputError):  # it is no model
            return schema_of(cls)
    return None


def has_validators(annotation: Any) -> bool:
    """Whether Pydantic runs code on its items, as in ``list[Annotated[T, AfterValidator(f)]]``."""
    extras = getattr(annotation, "__metadata__", ())
    is_validated = any(hasattr(extra, "__get_pydantic_core_schema__") for extra in extras)
    return is_validated or any(map(has_validators, get_args(annotation)))
