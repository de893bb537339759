"""Typed state that is built up by updates, with a reducer for each field that has one."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any, Generic

from eventstore import Event, NewEvent, Point, Store
from eventstore.toolkit import IN_A_THREAD, Steps, check_name, steps_of, stepwise
from eventstore_projections._aio_types import AccumulatorAio
from eventstore_projections._kit.arguments import as_stored, check_store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._models.fold import ACCUMULATED, DEFAULTS, Fold, State
from eventstore_projections._models.latest import Latest
from eventstore_projections._models.nested import completed, is_empty
from eventstore_projections._models.schema import Model, schema_of


class Accumulator(Generic[Model]):
    """A model's state in a stream. ``Annotated[T, reducer]`` accumulates; else the last write wins.

    Raise ``version`` when a library or a file that a reducer uses has changed what it does.
    """

    def __init__(self, store: Store, stream: str, model: type[Model], *, version: int = 1) -> None:
        self.store = check_store(store)
        self.stream = check_name(stream, "A stream name")
        self._schema = schema_of(model)
        made = self._schema.made_defaults()
        self._made = {name: value for name, value in made.items() if not is_empty(value)}
        self._fold = Fold(self._schema, self.stream, version, self._made)
        self._latest = Latest(store, self._fold)

    @property
    def aio(self) -> AccumulatorAio[Model]:
        """The same methods for asyncio."""
        return AccumulatorAio(self)

    @stepwise
    def update(self, /, **fields: Any) -> Steps[Event]:
        """Append an update, unless the state that it leads to would not fit the model."""
        yield IN_A_THREAD
        self._schema.check_names(fields)
        fields = {
            name: completed(self._schema, name, value, may_be_item=name in self._fold.reducers)
            for name, value in fields.items()
        }
        id = os.urandom(16).hex() if self._fold.needs_event_ids else None
        new = NewEvent(self.stream, ACCUMULATED, fields, meta=attributed(self.store), id=id)
        needed = self._needed_by(fields)
        if needed or self._made:
            event = self._append_if_it_fits(new, needed)
        else:
            self._schema.check(self._fold.values(self._fold.apply({}, new)))
            (event,) = yield from steps_of(self.store.append_many)([new])
        if not event.version % self._fold.snapshot_every:
            yield IN_A_THREAD
            self._latest.snapshot_if_due(event)
        return event

    def get(self, at: Point | None = None) -> Model:
        """The state, now or at a point."""
        state = self._latest.read()[0] if at is None else self.store.project(self._fold, at)
        return self._schema.build(self._fold.values(state | self._fold.load(self._lacking(state))))

    def _needed_by(self, fields: dict[str, Any]) -> Collection[str]:
        """The fields whose value so far has a say in whether this update fits."""
        schema, reducers = self._schema, self._fold.reducers
        if schema.relates_fields:
            return schema.fields
        return [
            name
            for name, update in fields.items()
            if name in reducers
            and (name in schema.constrained or not reducers[name].fits_any_value(update))
        ]

    def _append_if_it_fits(self, new: NewEvent, needed: Collection[str]) -> Event:
        def checked() -> tuple[list[NewEvent], Event | None]:
            state, mark = self._latest.read(needed)
            defaults = self._lacking(state)
            batch = [NewEvent(self.stream, ACCUMULATED, defaults, meta=meta)] if defaults else []
            trial = {name: state[name] for name in needed if name in state}
            for event in (*batch, new):
                trial = self._fold.apply(trial, event)
            self._schema.check(self._fold.values(trial))
            return [*batch, new], mark

        def append() -> Event:
            now = self._latest.mark()
            is_as_checked = (now and now.hash) == (mark and mark.hash)
            return self.store.append_many(events if is_as_checked else checked()[0])[-1]

        meta = attributed(self.store, {DEFAULTS: True})
        events, mark = checked()  # outside the lock, where it holds up nobody
        return self.store.atomically(append)

    def _lacking(self, state: State) -> dict[str, Any]:
        """This object's own defaults, for the fields of which the stream has none."""
        return {name: as_stored(made) for name, made in self._made.items() if name not in state}
