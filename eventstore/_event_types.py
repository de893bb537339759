"""Typed events: a class for an event type's name, and upcasters for its older schemas."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from eventstore._arguments import check_count
from eventstore._errors import InvalidInputError, ProjectionError
from eventstore._event import Event, NewEvent
from eventstore._format.names import check_name
from eventstore._format.objects import convert, is_model


class EventType:
    """Ties a Struct, dataclass or Pydantic model to a type name, by default its class name.

    ``upcasters[n]`` takes the plain data of schema version ``n`` and returns that of ``n + 1``.
    They run on read; what is stored never changes.
    """

    def __init__(
        self,
        cls: type,
        name: str | None = None,
        *,
        schema_version: int = 1,
        upcasters: Mapping[int, Callable[[Any], Any]] | None = None,
    ) -> None:
        if not isinstance(cls, type) or not is_model(cls):
            raise InvalidInputError(
                f"An event type must be a Struct, dataclass or Pydantic model class, not {cls!r}."
            )
        self.cls = cls
        self.name = check_name(cls.__name__ if name is None else name, "An event type")
        self.schema_version = check_count(schema_version, "schema_version", least=1)
        self.upcasters = dict(upcasters or {})

    def _to_instance(self, data: Any, schema_version: int, offset: int) -> Any:
        where = f"The {self.name} event at offset {offset}, of schema version {schema_version},"
        if schema_version > self.schema_version:
            raise ProjectionError(f"{where} is newer than this program's. Upgrade the program.")
        steps = range(schema_version, self.schema_version)
        if missing := [step for step in steps if step not in self.upcasters]:
            raise ProjectionError(f"{where} needs an upcaster from version {missing[0]}.")
        try:
            for step in steps:
                data = self.upcasters[step](data)
            return convert(data, self.cls)
        except Exception as error:
            raise ProjectionError(f"{where} cannot be read: {error!r}") from error


TypeNames = str | type | EventType | Iterable[str | type | EventType]


class EventTypes:
    """The event types that a store, or one projection, has been told of."""

    def __init__(self) -> None:
        self.by_name: dict[str, EventType] = {}
        self._by_class: dict[type, EventType] = {}

    def add(self, given: type | EventType) -> None:
        event_type = given if isinstance(given, EventType) else EventType(given)
        self.by_name[event_type.name] = self._by_class[event_type.cls] = event_type

    def names(self, types: TypeNames) -> tuple[str, ...]:
        """One type or several, each given by its name, its class or its ``EventType``."""
        several = types if isinstance(types, Iterable) and not isinstance(types, str) else [types]
        return tuple(dict.fromkeys(map(self._name_of, several)))

    def _name_of(self, given: str | type | EventType) -> str:
        if isinstance(given, type):
            given = self._by_class.get(given) or EventType(given)
        return given.name if isinstance(given, EventType) else check_name(given, "An event type")

    def to_typed(self, event: Event) -> Event:
        """With its data as the class for its type, unless it has none or is that already."""
        event_type = self.by_name.get(event.type)
        if event_type is None or is_model(type(event.data)):
            return event
        data = event_type._to_instance(event.data, event.schema_version, event.offset)
        return replace(event, data=data, schema_version=event_type.schema_version)

    def identify(self, new: NewEvent) -> tuple[str, int]:
        """The type name and schema version to store. Data that could not be read is refused."""
        if new._class is None:
            event_type = self.by_name.get(new.type)
        elif (event_type := self._by_class.get(new._class)) is None:
            raise InvalidInputError(
                f"An event's type must be a name, or an instance of a class that was given to "
                f"store.register(); {new.type} was not."
            )
        if event_type is None:
            return new.type, 1
        convert(new.data, event_type.cls)
        return event_type.name, event_type.schema_version
