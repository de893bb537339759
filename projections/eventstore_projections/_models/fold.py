"""An accumulator's events, and the fold over them.

<the user's stream>    $Accumulated (the data is the fields of one update)

A ``default_factory`` may make another value each time, such as an id or today's date, and a fold
must not. So what it made is recorded with the first update, in an event marked ``defaults``.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from eventstore import Event, NewEvent, Projection
from eventstore.toolkit import Identity
from eventstore_projections._models import messages
from eventstore_projections._models.reducers import ABSENT, Reducer, reducer_of
from eventstore_projections._models.schema import Schema

ACCUMULATED = "$Accumulated"
DEFAULTS = "defaults"

State = dict[str, Any]
"""The fields that have a value: as their reducer holds it if they have one, and else as stored."""


class Fold(Projection[State]):
    types = (ACCUMULATED,)
    snapshot_every: int = 50

    def __init__(
        self, schema: Schema[Any], stream: str, version: int, recorded: Collection[str]
    ) -> None:
        """``recorded`` names the fields whose defaults come from the stream."""
        self.schema = schema
        self._recorded = recorded
        self.reducers: dict[str, Reducer] = {}
        for name in schema.fields:
            if (reducer := reducer_of(schema, name)) is not None:
                self.reducers[name] = reducer
        self._with_messages = {
            name for name, field in schema.fields.items() if messages.names_any_message(field.type)
        }
        self.needs_event_ids = any(reducer.draws_ids for reducer in self.reducers.values())
        self.streams = [stream]
        self.version = version
        # A changed model must not start from the snapshots of the old one.
        reducers = [
            (name, schema.fields[name].type, reducer.identity.digest)
            for name, reducer in self.reducers.items()
        ]
        model = stream, list(schema.fields), reducers, self.values(self.initial())
        self.name = f"$accumulator/{Identity(model, schema.model).digest}"

    def initial(self) -> State:
        state: State = {}
        for name, reducer in self.reducers.items():
            if name not in self._recorded:
                default = self.schema.fields[name].default
                if (held := reducer.hold(default()) if default else reducer.empty()) is not ABSENT:
                    state[name] = held
        return state

    def apply(self, state: State, event: Event | NewEvent) -> State:
        fields = {name: it for name, it in event.data.items() if name in self.schema.fields}
        if DEFAULTS in event.meta:
            return state | self.load(fields)
        for name, value in fields.items():
            if reducer := self.reducers.get(name):
                value = reducer.add(state[name] if name in state else reducer.empty(), value, event)
            state[name] = value
        return state

    def values(self, state: State) -> dict[str, Any]:
        """The fields, as the model takes them."""
        values = dict(state)
        for name in values:
            if reducer := self.reducers.get(name):
                values[name] = reducer.value(values[name])
            elif name in self._with_messages:
                values[name] = messages.revived(values[name])
        return values

    def dump(self, state: State) -> dict[str, Any]:
        return {
            name: self.schema.stored(name, self.reducers[name].value(held))
            if name in self.reducers
            else held
            for name, held in state.items()
        }

    def load(self, data: dict[str, Any]) -> State:
        state = dict(data)
        for name in state.keys() & self.reducers.keys():
            state[name] = self.reducers[name].hold(self.reducers[name].typed(state[name]))
        return state
