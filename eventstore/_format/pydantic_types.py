"""Pydantic's classes, in any version 2. It is imported only once one of them has been met."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints


def is_pydantic_model(cls: object) -> bool:
    return hasattr(cls, "__pydantic_root_model__")


def is_pydantic_type(cls: object) -> bool:
    """A model, a URL, or another class that tells Pydantic how it is made."""
    return hasattr(cls, "__get_pydantic_core_schema__") or (
        isinstance(cls, type) and cls.__module__.startswith(("pydantic.", "pydantic_core."))
    )


def mentions_pydantic(annotation: Any, outer: tuple[Any, ...] = ()) -> bool:
    if is_pydantic_type(annotation) or annotation in outer:
        return annotation not in outer
    has_fields = dataclasses.is_dataclass(annotation) or hasattr(annotation, "__total__")
    parts = get_type_hints(annotation).values() if has_fields else get_args(annotation)
    return any(mentions_pydantic(part, (*outer, annotation)) for part in parts)


@lru_cache(maxsize=1024)
def may_change(cls: Any) -> bool:
    """Whether it may make of a model's fields another model than they were taken from.

    A reader validates what was validated before. That decodes base64 twice, or hashes a hash; and
    of two classes with the same fields in a union, it takes the first.
    """
    if not is_pydantic_model(cls):
        return False
    declared = cls.__pydantic_decorators__
    fields = cls.model_fields.values()
    parts = [part for field in fields for part in (field.annotation, *field.metadata)]
    return bool(declared.field_validators or declared.validators) or any(map(_may_change, parts))


def _may_change(part: Any) -> bool:
    if not (inner := get_args(part)):  # a model within answers for itself
        return not isinstance(part, type) and is_pydantic_type(part)
    is_union = get_origin(part) in (Union, UnionType)
    return (is_union and sum(map(is_pydantic_model, inner)) > 1) or any(map(_may_change, inner))


def validate(annotation: Any, data: Any) -> Any:
    """Models are stored by their fields' names, so they are read by those, and not by aliases."""
    try:
        hash(annotation)
    except TypeError:
        return _validator.__wrapped__(annotation)(data)
    return _validator(annotation)(data)


@lru_cache(maxsize=256)
def _validator(annotation: Any) -> Callable[[Any], Any]:
    from pydantic import BaseModel, PydanticUserError, TypeAdapter
    from pydantic_core import SchemaValidator

    has_by_name = "by_name" in inspect.signature(BaseModel.model_validate).parameters  # from 2.11
    if has_by_name and is_pydantic_model(annotation):
        return partial(annotation.model_validate, by_alias=False, by_name=True, strict=False)
    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError as error:
        raise TypeError(error.message) from None
    if has_by_name:
        return partial(adapter.validate_python, by_alias=False, by_name=True, strict=False)
    validator = SchemaValidator(_without_aliases(adapter.core_schema))
    return partial(validator.validate_python, strict=False)


def _without_aliases(schema: Any) -> Any:
    if type(schema) is list:
        return [_without_aliases(item) for item in schema]
    if type(schema) is not dict:
        return schema
    dropped = "validation_alias" if isinstance(schema.get("type"), str) else None
    return {key: _without_aliases(item) for key, item in schema.items() if key != dropped}
