"""How a field takes an update.

``old + new`` copies all that is there, so each update would cost as much as the whole value, and a
replay the square of that. The reducers that nearly everyone uses only join two collections. Those
are recognised, and the field is *held* in a form that grows in place. They also need no look at the
value so far to tell whether an update fits. Any other reducer is simply called.
"""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from io import StringIO
from types import FunctionType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from eventstore import Event, InvalidInputError, InvalidValueError, NewEvent
from eventstore.toolkit import Identity
from eventstore_projections._models import messages
from eventstore_projections._models.nested import STARTING_EMPTY, has_validators
from eventstore_projections._models.schema import Field, Schema

ABSENT: Any = object()


class Reducer:
    """A field's reducer, of which nothing is known."""

    def __init__(self, schema: Schema[Any], name: str, function: Any) -> None:
        self._schema, self._name, self._function = schema, name, function
        field = schema.fields[name]
        self._origin = get_origin(field.type) or field.type
        self.identity = Identity(function, function)
        self.draws_ids = "add_messages" in self.identity.names
        self._has_messages = self.draws_ids or messages.names_any_message(field.type)
        self._has_validators = has_validators(field.type)

    def typed(self, stored: Any) -> Any:
        given = messages.revived(stored) if self._has_messages else stored
        return self._schema.typed(self._name, given)

    def empty(self) -> Any:
        """What is held before the first update, if the field has no default."""
        return self.hold(self._origin()) if self._origin in STARTING_EMPTY else ABSENT

    def hold(self, value: Any) -> Any:
        """The field's value, in the form that a fold's state has."""
        return value

    def value(self, held: Any) -> Any:
        """The reverse of ``hold``."""
        return held

    def fits_any_value(self, update: Any) -> bool:
        """Whether an update that an empty field takes is taken by a full one too."""
        return False

    def add(self, held: Any, update: Any, event: Event | NewEvent) -> Any:
        """What is held after ``update``. It may be ``held``, changed in place."""
        misfit = None
        try:
            update = self.typed(update)
        except InvalidValueError as error:
            misfit = error  # the reducer may take another type than it makes, such as one item
        if self._has_validators and misfit is None and isinstance(event, NewEvent):
            self._warn_unless_it_stays(update)
        try:
            if held is not ABSENT and misfit is None:
                return self._add_typed(held, update, event)
            result = update if held is ABSENT else self._call(held, update, event)
            return self.hold(result if misfit is None else self.typed(result))
        except (MemoryError, RecursionError):
            raise
        except Exception as error:
            raise misfit or self._refusal(error) from error

    def _warn_unless_it_stays(self, update: Any) -> None:
        if self.typed(update) != update:
            warnings.warn(
                f"A validator of the items of {self._name!r} changes them each time, and it runs "
                "on an update and again on the state. Move that change into the reducer.",
                stacklevel=2,
            )

    def _add_typed(self, held: Any, update: Any, event: Event | NewEvent) -> Any:
        return self.hold(self._call(held, update, event))

    def _call(self, held: Any, update: Any, event: Event | NewEvent) -> Any:
        if self._has_messages:
            update = messages.revived(update)
        if not self.draws_ids:
            return self._function(self.value(held), update)
        known, given = messages.ids_in(held), repr(update)
        result = self._function(held, update)
        messages.replace_drawn_ids(result, known, given, f"{event.id}/{self._name}")
        return result

    def _refusal(self, error: Exception) -> InvalidValueError:
        return InvalidValueError(f"The reducer of {self._name!r} refused the update: {error!r}")


def _text_buffer(text: str) -> StringIO:
    return _write(StringIO(newline=""), text)


def _write(buffer: StringIO, text: str) -> StringIO:
    buffer.write(text)
    return buffer


def _same(value: Any) -> Any:
    return value


class _Growth(NamedTuple):
    spellings: tuple[Any, ...]
    """The reducers that join two of this type."""
    hold: Callable[[Any], Any]
    extend: Callable[[Any, Any], Any]
    value: Callable[[Any], Any]


_ADDING = operator.add, operator.iadd, operator.concat, lambda a, b: a + b
_UNITING = operator.or_, operator.ior, lambda a, b: a | b
_GROWTHS: dict[type, _Growth] = {
    list: _Growth((*_ADDING, lambda a, b: [*a, *b]), list, operator.iadd, _same),
    tuple: _Growth(_ADDING, list, operator.iadd, tuple),
    str: _Growth(_ADDING, _text_buffer, _write, StringIO.getvalue),
    bytes: _Growth(_ADDING, bytearray, operator.iadd, bytes),
    dict: _Growth((*_UNITING, lambda a, b: {**a, **b}), dict, operator.ior, _same),
    set: _Growth((*_UNITING, set.union), set, operator.ior, _same),
    frozenset: _Growth(_UNITING, set, operator.ior, frozenset),
}


class _Joining(Reducer):
    def __init__(self, schema: Schema[Any], name: str, function: Any, kind: type) -> None:
        super().__init__(schema, name, function)
        self._growth = _GROWTHS[kind]

    def hold(self, value: Any) -> Any:
        return self._growth.hold(value)

    def value(self, held: Any) -> Any:
        return self._growth.value(held)

    def fits_any_value(self, update: Any) -> bool:
        return True

    def _add_typed(self, held: Any, update: Any, event: Event | NewEvent) -> Any:
        return self._growth.extend(held, update)


class _AddMessages(Reducer):
    """It holds the messages by id."""

    def empty(self) -> Any:
        return {}

    def hold(self, value: Any) -> Any:
        return {message.id: message for message in messages.as_messages(value, self._name)}

    def value(self, held: Any) -> Any:
        return list(held.values())

    def fits_any_value(self, update: Any) -> bool:
        items = update if isinstance(update, list) else [update]
        return not any(isinstance(it, dict) and "remove" in it.values() for it in items)

    def add(self, held: Any, update: Any, event: Event | NewEvent) -> Any:
        try:
            update = messages.as_messages(messages.revived(update), f"{event.id}/{self._name}")
            # In a replay, the event that added a message may have been erased.
            messages.merge(held, update, must_find=isinstance(event, NewEvent))
        except (LookupError, NotImplementedError, TypeError, ValueError) as error:
            raise self._refusal(error) from error
        return held


def reducer_of(schema: Schema[Any], name: str) -> Reducer | None:
    field = schema.fields[name]
    if (function := field.reducer) is None:
        if get_origin(field.type) in (Union, UnionType) and any(
            map(_has_one, get_args(field.type))
        ):
            warnings.warn(
                f"The reducer of {name!r} is inside a union, where it is ignored, so the last "
                "write wins. Write Annotated[T | None, reducer].",
                stacklevel=4,
            )
        return None
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise InvalidInputError(
            f"The reducer of {name!r} must take two arguments: the value so far, and the update."
        ) from None
    except ValueError:  # a builtin such as max, which has no signature
        pass
    if (kind := _collection_of(field)) is list and messages.is_add_messages(function):
        return _AddMessages(schema, name, function)
    if kind and any(_is_same(function, known) for known in _GROWTHS[kind].spellings):
        return _Joining(schema, name, function, kind)
    return Reducer(schema, name, function)


def _has_one(member: Any) -> bool:
    return Field(member, getattr(member, "__metadata__", ()), None, False).reducer is not None


def _collection_of(field: Field) -> type | None:
    """The field's type, if it is a collection that may have any length."""
    origin, arguments = get_origin(field.type) or field.type, get_args(field.type)
    kind = list if origin is Sequence else dict if origin is Mapping else origin
    if kind not in STARTING_EMPTY or (kind is tuple and arguments and arguments[-1] is not ...):
        return None
    return kind if field.default is None or type(field.default()) is kind else None


def _is_same(function: object, known: object) -> bool:
    if isinstance(function, FunctionType) and isinstance(known, FunctionType):
        code = function.__code__
        return code.co_argcount == 2 and code.co_code == known.__code__.co_code
    return function is known
