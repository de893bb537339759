"""One view of the four kinds of model: Pydantic's, Structs, dataclasses and TypedDicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from typing import (
    Annotated,
    Any,
    Generic,
    NamedTuple,
    NotRequired,
    Required,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from eventstore import InvalidInputError, InvalidValueError, convert
from eventstore_projections._kit.arguments import as_stored

Model = TypeVar("Model")


class Field(NamedTuple):
    type: Any
    extras: tuple[Any, ...]
    """What ``Annotated`` adds to the type."""
    default: Callable[[], Any] | None
    has_factory: bool


class Schema(Generic[Model]):
    """A model's fields, and the way from their stored values to an instance."""

    def __init__(self, model: type[Model], fields: dict[str, Field]) -> None:
        self.model = model
        self.fields = fields

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if not isinstance(name, str) or name not in self.fields:
                raise InvalidInputError(
                    f"{self.model.__name__} has no field {name!r:.200}, only {list(self.fields)}."
                )

    def typed(self, name: str, value: Any) -> Any:
        """A value as the field's type. The field's own constraints are left to ``build``."""
        return self._convert(name, value, self.fields[name].type)

    def build(self, values: Mapping[str, Any]) -> Model:
        """An instance, with defaults for what is left out."""
        typed = self._converted(values)
        try:
            return self.model(**typed)
        except (AssertionError, TypeError, ValueError) as error:
            raise self._misfit(error) from None

    def check(self, values: Mapping[str, Any]) -> None:
        """Refuse what ``build`` would, but for fields that have no value yet."""
        if all(field.default or name in values for name, field in self.fields.items()):
            self.build(values)
        else:
            self._converted(values)

    def made_defaults(self) -> dict[str, Any]:
        """What each ``default_factory`` makes this time, as stored; if it can be, and read back."""
        made = {}
        for name, field in self.fields.items():
            if field.default and field.has_factory:
                with suppress(InvalidValueError):
                    value = as_stored(field.default())
                    self.check({name: as_stored(value)})
                    made[name] = value
        return made

    def _converted(self, values: Mapping[str, Any]) -> dict[str, Any]:
        converted = {}
        for name, value in values.items():
            type, extras, *_ = self.fields[name]
            converted[name] = self._convert(name, value, Annotated[type, None, *extras])
        return converted

    def _convert(self, name: str, value: Any, type: Any) -> Any:
        with suppress(InvalidValueError):
            return convert(value, type)
        try:  # a reducer's result is typed already, and msgspec takes an enum only by its value
            return convert(as_stored(value), type)
        except InvalidValueError as error:
            raise self._misfit(f"{name}: {str(error).partition(': ')[2]}") from None

    def _misfit(self, cause: object) -> InvalidValueError:
        return InvalidValueError(f"The values do not fit {self.model.__name__}: {cause}")


class _PydanticSchema(Schema[Any]):
    """Pydantic knows types and validators that msgspec does not, so it does its own checks."""

    def __init__(self, model: Any) -> None:
        from pydantic import TypeAdapter

        model.model_rebuild()
        fields = {
            name: Field(
                info.annotation,
                tuple(info.metadata),
                None
                if info.is_required()
                else partial(info.get_default, call_default_factory=True, validated_data={}),
                # One that takes the other fields follows from them, and is made anew each time.
                info.default_factory is not None and not info.default_factory_takes_validated_data,
            )
            for name, info in model.model_fields.items()
        }
        super().__init__(model, fields)
        self._adapter = cache(lambda name: TypeAdapter(fields[name].type))

    def typed(self, name: str, value: Any) -> Any:
        return self._validate(self._adapter(name).validate_python, value, path=(name,))

    def build(self, values: Mapping[str, Any]) -> Any:
        return self._validate(self.model.model_validate, dict(values))

    def check(self, values: Mapping[str, Any]) -> None:
        self._validate(self.model.model_validate, dict(values), may_lack=True)

    def _validate(
        self, validate: Any, value: Any, *, path: tuple[str, ...] = (), may_lack: bool = False
    ) -> Any:
        from pydantic import ValidationError

        try:
            return validate(value, by_alias=False, by_name=True, strict=False)
        except ValidationError as error:
            causes = [
                f"{'.'.join(map(str, path + found['loc']))}: {found['msg']}".removeprefix(": ")
                for found in error.errors()
                if not (may_lack and found["type"] == "missing" and len(found["loc"]) == 1)
            ]
        if causes:
            raise self._misfit("; ".join(causes[:5]))
        return None


def schema_of(model: type[Model]) -> Schema[Model]:
    if isinstance(model, type) and hasattr(model, "model_fields"):
        return _PydanticSchema(model)
    try:
        defaults = _defaults(model)
        hints = get_type_hints(model, include_extras=True)
    except NameError as error:
        raise InvalidInputError(
            f"The annotations of {model.__name__} cannot be read: {error}. "
            "Define what they name at the top level of its module."
        ) from None
    return Schema(model, {name: _field(hints[name], *defaults[name]) for name in defaults})


_Default = tuple[Callable[[], Any] | None, bool]  # and whether it is a factory


def _defaults(model: Any) -> dict[str, _Default]:
    if isinstance(model, type):
        if issubclass(model, msgspec.Struct):
            return {f.name: _default(f, msgspec.NODEFAULT) for f in msgspec.structs.fields(model)}
        if dataclasses.is_dataclass(model):
            fields = dataclasses.fields(model)
            return {f.name: _default(f, dataclasses.MISSING) for f in fields if f.init}
        if issubclass(model, dict) and hasattr(model, "__total__"):
            return dict.fromkeys(model.__annotations__, (None, False))
    raise InvalidInputError(
        f"The model must be a Pydantic, Struct, dataclass or TypedDict class, not {model!r:.200}."
    )


def _default(field: Any, missing: object) -> _Default:
    if field.default is not missing:
        return partial(deepcopy, field.default), False
    return (None, False) if field.default_factory is missing else (field.default_factory, True)


def _field(hint: Any, default: Callable[[], Any] | None, has_factory: bool) -> Field:
    extras: tuple[Any, ...] = ()
    while get_origin(hint) in (Annotated, NotRequired, Required):
        hint, *more = get_args(hint)
        extras = (*more, *extras)
    return Field(hint, extras, default, has_factory)
