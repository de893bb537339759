"""A stored result, as the type that its function is annotated with.

A class is stored as its fields alone. So where the annotation is a union, the fields must say which
member it was: to take the first that fits would turn a ``Reject`` into an ``Approve``.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from eventstore import InvalidValueError, convert
from eventstore_projections._kit.arguments import as_stored


def as_annotated(stored: Any, annotation: Any) -> Any:
    if annotation is Any:
        return stored
    origin, parts = get_origin(annotation), get_args(annotation)
    if not _has_choice(annotation):
        return convert(stored, annotation)
    if origin in (Union, UnionType):
        return _as_member(stored, annotation)
    if origin in (list, Sequence, Iterable):
        return [as_annotated(item, parts[0]) for item in convert(stored, list)]
    if origin in (dict, Mapping):
        items = convert(stored, dict).items()
        return {as_annotated(key, parts[0]): as_annotated(item, parts[1]) for key, item in items}
    if origin is tuple and isinstance(stored, tuple):
        parts = parts[:1] * len(stored) if parts[-1] is ... else parts
        if len(parts) == len(stored):
            return tuple(map(as_annotated, stored, parts))
    return convert(stored, annotation)


def _has_choice(annotation: Any) -> bool:
    parts = [part for part in get_args(annotation) if part is not NoneType]
    is_union = get_origin(annotation) in (Union, UnionType)
    return (is_union and len(parts) > 1) or any(map(_has_choice, parts))


def _as_member(stored: Any, union: Any) -> Any:
    """Prefer the members that keep the whole value, and among those a class to plain data."""
    fitting, whole = [], []
    for member in get_args(union):
        with suppress(InvalidValueError):
            fitting.append(made := as_annotated(stored, member))
            if as_stored(made) == stored:
                whole.append(made)
    if not (best := whole or fitting):
        raise InvalidValueError(f"The value fits no member of {union}.")
    if not (changed := [made for made in best if made != stored]):
        return next((made for made in best if type(made) is type(stored)), best[0])
    if any(made != changed[0] for made in changed[1:]):
        raise InvalidValueError(
            f"The value fits several members of {union}. Give each class a field that tells them "
            'apart, such as kind: Literal["approve"] = "approve".'
        )
    return changed[0]
