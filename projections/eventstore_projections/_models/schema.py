"""One view of the four kinds of model: Pydantic's, Structs, dataclasses and TypedDicts."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache, partial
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

    @property
    def reducer(self) -> Any:
        functions = [extra for extra in self.extras if callable(extra)]
        return next((it for it in reversed(functions) if not inspect.isclass(it)), None)


class Schema(Generic[Model]):
    """A model's fields, and the way from their stored values to an instance."""

    def __init__(self, model: type[Model], fields: dict[str, Field]) -> None:
        self.model = model
        self.fields = fields
        self.relates_fields = _has_own_code(model)
        """Whether code of the model's may judge one field by another."""
        self.constrained = {
            name
            for name, field in fields.items()
            if any(it is not field.reducer and not isinstance(it, str) for it in field.extras)
        }
        """The fields on which the model asks more than their type."""
        self._holders: dict[str, Any] = {}

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if not isinstance(name, str) or name not in self.fields:
                raise InvalidInputError(
                    f"{self.model.__name__} has no field {name!r:.200}, only {list(self.fields)}."
                )

    def typed(self, name: str, value: Any) -> Any:
        """A value as the field's type. The field's own constraints are left to ``build``."""
        return self._convert(name, value, self.fields[name].type)

    def stored(self, name: str, value: Any, *, may_be_item: bool = False) -> Any:
        """A field's value, or perhaps one item of it, as it would be read back.

        A path or a URL can be stored only in a model that names its type, so one is made for it.
        """
        with suppress(InvalidValueError):
            return as_stored(value)
        if may_be_item:
            with suppress(InvalidValueError):
                return as_stored(self._holding(name, [value]))["value"][0]
        try:
            return as_stored(self._holding(name, value))["value"]
        except InvalidValueError as error:
            path = re.sub(r"value(\['value'\])?", lambda _: f"value[{name!r}]", str(error), count=1)
            raise InvalidValueError(path) from None

    def _holding(self, name: str, value: Any) -> Any:
        return self._holder(name)(value)

    def _holder(self, name: str) -> Any:
        """A model of this one field, which it calls ``value``."""
        if name not in self._holders:
            self._holders[name] = self._new_holder(self.fields[name].type)
        return self._holders[name]

    def _new_holder(self, type: Any) -> Any:
        return dataclasses.make_dataclass(self.model.__name__, [("value", type)])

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
                    value = self.stored(name, field.default())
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
            return convert(self.stored(name, value), type)
        except InvalidValueError as error:
            raise self._misfit(f"{name}: {str(error).partition(': ')[2]}") from None

    def _misfit(self, cause: object) -> InvalidValueError:
        return InvalidValueError(f"The values do not fit {self.model.__name__}: {cause}")


class _PydanticSchema(Schema[Any]):
    """Pydantic knows types and validators that msgspec does not, so it does its own checks."""

    def __init__(self, model: Any) -> None:
        model.model_rebuild()
        infos = model.model_fields
        # A factory that takes the other fields follows from them, and is run anew each time.
        following = {
            name
            for name, info in infos.items()
            if getattr(info, "default_factory_takes_validated_data", False)
        }
        fields = {
            name: Field(
                info.annotation,
                tuple(info.metadata),
                None
                if info.is_required()
                else partial(info.default_factory, {})
                if name in following
                else partial(info.get_default, call_default_factory=True),
                info.default_factory is not None and name not in following,
            )
            for name, info in infos.items()
        }
        super().__init__(model, fields)
        declared = model.__pydantic_decorators__
        validators = list(declared.field_validators.values())
        for validator in validators:
            self.constrained.update(
                fields if "*" in validator.info.fields else validator.info.fields
            )
        validators += [
            it for field in fields.values() for it in field.extras if hasattr(it, "func")
        ]
        self.relates_fields = bool(
            following
            or declared.model_validators
            or declared.root_validators
            or declared.validators
            or model.__pydantic_post_init__
            or model.__pydantic_custom_init__
            or not all(_takes_one_argument(validator.func) for validator in validators)
        )

    def typed(self, name: str, value: Any) -> Any:
        return self._validate({"value": value}, self._holder(name), name=name).value

    def build(self, values: Mapping[str, Any]) -> Any:
        return self._validate(dict(values), self.model)

    def check(self, values: Mapping[str, Any]) -> None:
        self._validate(dict(values), self.model, may_lack=True)

    def _holding(self, name: str, value: Any) -> Any:
        return self._holder(name).model_construct(value=value)

    def _new_holder(self, type: Any) -> Any:
        from pydantic import ConfigDict, create_model

        config = ConfigDict(arbitrary_types_allowed=True)
        return create_model(self.model.__name__, __config__=config, value=(type, ...))

    def _validate(
        self, values: dict[str, Any], model: Any, *, name: str = "", may_lack: bool = False
    ) -> Any:
        """``name`` is that of the field, if ``model`` is its holder."""
        from pydantic import ValidationError

        try:
            return convert(values, model)
        except InvalidValueError as error:
            if not isinstance(error.__cause__, ValidationError):
                raise
            problems = error.__cause__.errors()
        causes = []
        for problem in problems:
            path = (name, *problem["loc"][1:]) if name else problem["loc"]
            if not (may_lack and problem["type"] == "missing" and len(path) == 1):
                causes.append(f"{'.'.join(map(str, path))}: {problem['msg']}".removeprefix(": "))
        if causes:
            raise self._misfit("; ".join(causes[:5]))
        return None


def _takes_one_argument(validator: Any) -> bool:
    """One that takes more may be given the other fields."""
    try:
        return len(inspect.signature(validator).parameters) == 1
    except ValueError:  # a builtin
        return True


def _has_own_code(model: Any) -> bool:
    """Whether making an instance does more than to set its fields."""
    if hasattr(model, "__post_init__") or hasattr(model, "__pydantic_validator__"):
        return True
    code = getattr(model.__init__, "__code__", None)
    return code is not None and not code.co_filename.startswith("<string>")  # as dataclass names it


def schema_of(model: type[Model]) -> Schema[Model]:
    """Programs make an accumulator for each request, so a model is read once."""
    read: Callable[[Any], Schema[Model]] = _schema_of
    return read(model) if isinstance(model, type) else _schema_of.__wrapped__(model)


@lru_cache(maxsize=256)
def _schema_of(model: Any) -> Schema[Any]:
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
