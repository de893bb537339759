"""Typed current selections. Each field is a key, so settings have a key's history and tools.

A field that was never set has no key, and follows the model's default. The key ``$unset`` lists
those fields, which tells them from any that have gone missing.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple

from eventstore import (
    Duration,
    HistoryPrunedError,
    InvalidInputError,
    InvalidValueError,
    Point,
    Store,
)
from eventstore.toolkit import (
    IN_A_THREAD,
    ItemSteps,
    Pause,
    check_name,
    is_identical,
    steps_of,
    stepwise_iterator,
)
from eventstore_projections._aio_types import SettingsAio
from eventstore_projections._keys.events import namespace_prefixes, to_save
from eventstore_projections._keys.keys import Keys, write
from eventstore_projections._kit.arguments import as_stored, check_store
from eventstore_projections._models.nested import completed
from eventstore_projections._models.schema import Model, schema_of

Values = dict[str, Any]

_UNSET = "$unset"
_LISTS = (list, tuple, set, frozenset)


class _Stored(NamedTuple):
    values: Values
    """All that the fields' keys hold."""
    fitting: Values
    """Those of them that the model takes."""
    unset: list[Any]


class Settings(Generic[Model]):
    """A model whose every field has a default, saved on each change.

    A ``transient`` field is saved too, but this object ignores what was saved before it was made.
    """

    def __init__(
        self,
        store: Store,
        model: type[Model],
        namespace: str = "settings",
        *,
        transient: Iterable[str] = (),
    ) -> None:
        self.store = check_store(store)
        self.namespace = check_name(namespace, "A namespace")
        self._keys = Keys(store)
        self._schema = schema_of(model)
        self._transient = [transient] if isinstance(transient, str) else list(transient)
        self._schema.check_names(self._transient)
        if lacking := [name for name, field in self._schema.fields.items() if not field.default]:
            raise InvalidInputError(f"Settings need a default for every field; give {lacking} one.")
        self._schema.build({})
        made, again = self._schema.made_defaults(), self._schema.made_defaults()
        # A default that differs each time, such as a random id, is kept and saved as if chosen.
        self._drawn = {
            name: it for name, it in made.items() if not is_identical(it, again.get(name))
        }
        self._started = store.head
        self._warned: dict[str, str] = {}

    @property
    def aio(self) -> SettingsAio[Model]:
        """The same methods for asyncio."""
        return SettingsAio(self)

    def get(self, at: Point | None = None) -> Model:
        """The settings, now or at a point."""
        return self._build(self._read(at).fitting)

    def update(self, /, **fields: Any) -> Model:
        """Change some fields in one commit, or none if any is invalid. Returns the settings."""
        self._schema.check_names(fields)
        changes = {name: completed(self._schema, name, value) for name, value in fields.items()}
        return self._change(lambda _: changes)

    def add(self, field: str, item: Any) -> Model:
        """Append an item to a list, unless it is there."""
        item = self._stored_item(field, item)

        def added(items: list[Any]) -> list[Any]:
            return [*items, item] if self._without(field, items, item) is None else items

        return self._change_list(field, added)

    def toggle(self, field: str, item: Any) -> Model:
        """Take an item out of a list if it is there, and else append it."""
        item = self._stored_item(field, item)

        def toggled(items: list[Any]) -> list[Any]:
            others = self._without(field, items, item)
            return [*items, item] if others is None else others

        return self._change_list(field, toggled)

    def clear(self, field: str) -> Model:
        """Empty a list."""
        self._schema.check_names([field])
        return self._change_list(field, lambda _: [])

    @stepwise_iterator
    def watch(self, timeout: Duration | None = None, *, initial: bool = False) -> ItemSteps[Model]:
        """The settings after each change from now on, by any process; with ``initial``, now too.

        It ends when ``timeout`` passes without a change, or the store closes.
        """
        prefixes = namespace_prefixes(self._keys._table.stored_as(self.namespace), nested=False)
        head = self.store.head
        events = steps_of(self.store.subscribe)(
            prefix=prefixes, after=head, timeout=timeout, data=False
        )
        return self._follow(events, head, initial)

    def _follow(self, events: Iterator[Any], seen: int, initial: bool) -> ItemSteps[Model]:
        yield IN_A_THREAD
        shown = self._read_if_kept(seen)
        if initial:
            yield self._build(shown)
        for event in events:
            if isinstance(event, Pause):
                yield event
            elif event.offset > seen:
                yield IN_A_THREAD
                # A commit's events share a time. To read at its end shows no half of an update.
                seen = self.store.offset_at(event.time)
                values = self._read_if_kept(seen)
                if not is_identical(values, shown):
                    shown = values
                    yield self._build(values)

    def _read_if_kept(self, offset: int) -> Values:
        try:
            return self._read(offset).fitting
        except HistoryPrunedError:
            return self._read(None).fitting

    def _stored_item(self, field: str, item: Any) -> Any:
        self._schema.check_names([field])
        return completed(self._schema, field, item, may_be_item=True)

    def _without(self, field: str, items: list[Any], item: Any) -> list[Any] | None:
        """The other items, if ``item`` is among them. They are compared as the model sees them."""
        unwanted = self._schema.typed(field, [item])
        others = [other for other in items if self._schema.typed(field, [other]) != unwanted]
        return others if len(others) < len(items) else None

    def _change_list(self, field: str, change: Callable[[list[Any]], list[Any]]) -> Model:
        def changes(stored: _Stored) -> Values:
            return {field: change(self._items(field, stored))}

        return self._change(changes)

    def _items(self, field: str, stored: _Stored) -> list[Any]:
        """Of a stored list that is invalid, those items that have the right type."""
        items = stored.values.get(field)
        if field not in stored.fitting:
            if isinstance(items, _LISTS):
                return [item for item in items if self._is_item(field, item)]
            items = self._schema.stored(field, getattr(self._build(stored.fitting), field))
        if not isinstance(items, _LISTS):
            raise InvalidInputError(f"The field {field!r} is not a list; use update().")
        return list(items)

    def _is_item(self, field: str, item: Any) -> bool:
        try:
            self._schema.typed(field, [item])
        except InvalidValueError:
            return False
        return True

    def _change(self, changes_to: Callable[[_Stored], Values]) -> Model:
        def save() -> Model:
            stored = self._read(None)
            changes = changes_to(stored)
            settings = self._build(stored.fitting | changes)
            saves = {n: self._drawn[n] for n in self._absent(stored.values) if n in self._drawn}
            saves |= changes
            if (unset := self._absent(stored.values | saves)) != stored.unset:
                saves[_UNSET] = unset
            events = [
                to_save(self.store, name, value, self.namespace)
                for name, value in saves.items()
                if name not in stored.values or not is_identical(value, stored.values[name])
            ]
            write(self.store, events)
            return settings

        return self.store.atomically(save)

    def _build(self, values: Values) -> Model:
        return self._schema.build(as_stored(self._drawn | values))

    def _absent(self, values: Values) -> list[str]:
        return [n for n in self._schema.fields if n not in values and n not in self._transient]

    def _read(self, at: Point | None) -> _Stored:
        saves = {save.key: save for save in self._keys._whole(self.namespace, at)}
        listed = saves[_UNSET].value if _UNSET in saves else None
        unset = listed if isinstance(listed, list) else []
        fields = [save for name, save in saves.items() if name in self._schema.fields]
        values = {
            save.key: save.value
            for save in fields
            if save.key not in self._transient or save.offset > self._started
        }
        for name in self._absent(values) if fields else ():
            if name not in unset:
                self._warn(name, "is missing")
        return _Stored(values, self._fitting(values), unset)

    def _fitting(self, stored: Values) -> Values:
        """All of the values if they fit together; else as many as can be added to the defaults."""
        if self._misfit(stored) is None:
            return stored
        for name in stored:  # mostly one is at fault, and the others may depend on each other
            others = {other: value for other, value in stored.items() if other != name}
            if self._misfit(others) is None:
                self._warn(name, f"is invalid ({self._misfit(stored)})")
                return others
        fitting: Values = {}
        for name, value in stored.items():
            if (error := self._misfit(fitting | {name: value})) is None:
                fitting[name] = value
            else:
                self._warn(name, f"is invalid ({error})")
        return fitting

    def _misfit(self, values: Values) -> InvalidValueError | None:
        try:
            self._build(values)
        except InvalidValueError as error:
            return error
        return None

    def _warn(self, name: str, problem: str) -> None:
        if self._warned.get(name) != problem:
            self._warned[name] = problem
            warnings.warn(
                f"The setting {name!r} of {self.namespace!r} {problem}; using its default.",
                stacklevel=2,
            )
