"""Typed state that is built up by updates: a fold, with a reducer for each field that has one.

<the user's stream>    $Accumulated (the data is the fields of one update)
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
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
from eventstore.toolkit import Aio, check_name
from eventstore_projections._agent.schema import Field, Model, Schema, schema_of
from eventstore_projections._common.attribution import attributed
from eventstore_projections._common.plain import check_store

ACCUMULATED = "$Accumulated"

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
        self._fold = _Fold(self._schema, stream, version)

    @property
    def aio(self) -> Aio:
        """The same methods for asyncio."""
        return Aio(self)

    def update(self, /, **fields: Any) -> Event:
        """Append an update, unless the state that it leads to would not fit the model."""
        self._schema.check_names(fields)
        new = NewEvent(self.stream, ACCUMULATED, fields, meta=attributed())

        def check() -> None:
            state = self._fold.updated(self.store.project(self._fold), new.data)
            self._schema.check(state)

        def append() -> Event:
            if self.store.version(self.stream) != checked_version:
                check()
            return self.store.append_many([new])[0]

        checked_version = self.store.version(self.stream)
        check()  # outside the lock, where it holds up nobody and may save a snapshot
        return self.store.atomically(append)

    def get(self, at: Point | None = None) -> Model:
        """The state, now or at a point."""
        return self._schema.build(self.store.project(self._fold, at))


class _Fold(Projection[dict[str, Any]]):
    """Its state holds the fields that have a value: typed if they have a reducer, else plain."""

    types = (ACCUMULATED,)
    snapshot_every = 50  # every update reads it

    def __init__(self, schema: Schema[Any], stream: str, version: int) -> None:
        self._schema = schema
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
        state = {}
        for name in self._reducers:
            type, _, default = self._schema.fields[name]
            if default is not None:
                state[name] = default()
            elif (origin := get_origin(type) or type) in _STARTING_EMPTY:
                state[name] = origin()
        return state

    def apply(self, state: dict[str, Any], event: Event) -> dict[str, Any]:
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
