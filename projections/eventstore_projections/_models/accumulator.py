"""Typed state that is built up by updates: a fold, with a reducer for each field that has one.

<the user's stream>    $Accumulated (the data is the fields of one update)

A ``default_factory`` may make another value each time, such as an id or today's date, and a fold
must not. So what it made is recorded with the first update, in an event marked ``defaults``.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Generic, get_origin

from blake3 import blake3

from eventstore import (
    Event,
    InvalidInputError,
    InvalidValueError,
    NewEvent,
    Point,
    Projection,
    Store,
)
from eventstore.toolkit import check_name
from eventstore_projections._aio_types import AccumulatorAio
from eventstore_projections._kit.arguments import as_stored, check_store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._models.schema import Field, Model, Schema, schema_of

ACCUMULATED = "$Accumulated"
DEFAULTS = "defaults"

Reducer = Callable[[Any, Any], Any]

_STARTING_EMPTY = (list, dict, set, frozenset, tuple, str, bytes)


class Accumulator(Generic[Model]):
    """A model's state in a stream. ``Annotated[T, reducer]`` accumulates; else the last write wins.

    Raise ``version`` when a function that a reducer calls has changed what it does.
    """

    def __init__(self, store: Store, stream: str, model: type[Model], *, version: int = 1) -> None:
        self.store = check_store(store)
        self.stream = check_name(stream, "A stream name")
        self._schema = schema_of(model)
        made = self._schema.made_defaults()
        self._made = {name: value for name, value in made.items() if not _is_empty(value)}
        self._fold = _Fold(self._schema, stream, version, self._made)

    @property
    def aio(self) -> AccumulatorAio[Model]:
        """The same methods for asyncio."""
        return AccumulatorAio(self)

    def update(self, /, **fields: Any) -> Event:
        """Append an update, unless the state that it leads to would not fit the model."""
        self._schema.check_names(fields)
        new = NewEvent(self.stream, ACCUMULATED, fields, meta=attributed(self.store))

        def checked() -> list[NewEvent]:
            state = self.store.project(self._fold)
            defaults = self._lacking(state)
            batch = [NewEvent(self.stream, ACCUMULATED, defaults, meta=meta)] if defaults else []
            self._schema.check(self._fold.updated(state | self._fold.load(defaults), new.data))
            return [*batch, new]

        def append() -> Event:
            is_as_checked = self.store.version(self.stream) == version
            return self.store.append_many(events if is_as_checked else checked())[-1]

        version, meta = self.store.version(self.stream), attributed(self.store, {DEFAULTS: True})
        events = checked()  # outside the lock, where it holds up nobody and may save a snapshot
        return self.store.atomically(append)

    def get(self, at: Point | None = None) -> Model:
        """The state, now or at a point."""
        state = self.store.project(self._fold, at)
        return self._schema.build(state | self._lacking(state))

    def _lacking(self, state: dict[str, Any]) -> dict[str, Any]:
        """This object's own defaults, for the fields of which the stream has none."""
        return {name: as_stored(made) for name, made in self._made.items() if name not in state}


class _Fold(Projection[dict[str, Any]]):
    """Its state holds the fields that have a value: typed if they have a reducer, else plain."""

    types = (ACCUMULATED,)
    snapshot_every = 50  # every update reads it

    def __init__(
        self, schema: Schema[Any], stream: str, version: int, recorded: Collection[str]
    ) -> None:
        """``recorded`` names the fields whose defaults come from the stream."""
        self._schema = schema
        self._recorded = recorded
        self._reducers = {
            name: reducer
            for name, field in schema.fields.items()
            if (reducer := _reducer(name, field)) is not None
        }
        self.streams = [stream]
        self.version = version
        self.name = f"$accumulator/{self._fingerprint()}"

    def _fingerprint(self) -> str:
        """A changed model must not start from the snapshots of the old one."""
        reducers = [
            (name, self._schema.fields[name].type, _describe(reducer))
            for name, reducer in self._reducers.items()
        ]
        text = ascii([self.streams, list(self._schema.fields), reducers, self.initial()])
        return blake3(re.sub(r" at 0x\w+", "", text).encode()).hexdigest(16)

    def initial(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for name in self._reducers:
            if name not in self._recorded:
                default = self._schema.fields[name].default
                state |= {name: default()} if default else self._empty(name)
        return state

    def _empty(self, name: str) -> dict[str, Any]:
        type = self._schema.fields[name].type
        origin = get_origin(type) or type
        return {name: origin()} if origin in _STARTING_EMPTY else {}

    def apply(self, state: dict[str, Any], event: Event) -> dict[str, Any]:
        if DEFAULTS in event.meta:
            known = {name: it for name, it in event.data.items() if name in self._schema.fields}
            return state | self.load(known)
        return self.updated(state, event.data)

    def updated(self, state: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        for name, value in fields.items():
            if name in self._reducers:
                state[name] = self._reduced(state, name, value)
            elif name in self._schema.fields:
                state[name] = value
        return state

    def _reduced(self, state: dict[str, Any], name: str, value: Any) -> Any:
        misfit = None
        if name not in state:
            state = self._empty(name)
        try:
            value = self._schema.typed(name, value)
        except InvalidValueError as error:
            misfit = error  # the reducer may take another type than it makes, such as one item
        try:
            result = self._reducers[name](state[name], value) if name in state else value
            return result if misfit is None else self._schema.typed(name, result)
        except Exception as error:
            failure = InvalidValueError(f"The reducer of {name!r} refused the update: {error!r}")
            raise misfit or failure from error

    def load(self, data: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._schema.typed(name, value) if name in self._reducers else value
            for name, value in data.items()
        }


def _is_empty(value: Any) -> bool:
    return isinstance(value, _STARTING_EMPTY) and not value


def _reducer(name: str, field: Field) -> Reducer | None:
    functions = [extra for extra in field.extras if callable(extra) and not inspect.isclass(extra)]
    if not functions:
        return None
    reducer: Reducer = functions[-1]
    try:
        inspect.signature(reducer).bind(None, None)
    except TypeError:
        raise InvalidInputError(
            f"The reducer of {name!r} must take two arguments: the value so far, and the update."
        ) from None
    except ValueError:  # a builtin such as max, which has no signature
        pass
    return reducer


def _describe(function: Any) -> object:
    """What a function does, as far as can be told without following its calls."""
    if inspect.ismethod(function):
        return _describe(function.__func__), _fields_of(function.__self__)
    if isinstance(function, partial):
        return _describe(function.func), function.args, function.keywords
    if inspect.isfunction(call := type(function).__call__):
        return _describe(call), _fields_of(function)
    if not inspect.isfunction(function):
        return function
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    code = function.__code__
    return code.co_code, code.co_consts, code.co_names, function.__defaults__, captured


def _fields_of(thing: object) -> object:
    return thing if inspect.isclass(thing) else object.__getstate__(thing)
