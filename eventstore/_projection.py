"""The two kinds of projection: a fold to one value, and an index of ordered rows.

Either is a deterministic function of the events that remain. What it derives is stored under its
name, version, declared streams and other attributes, so a change to any of them starts it afresh.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from eventstore._event import Event
from eventstore._event_types import EventType
from eventstore._format.index_keys import IndexKey
from eventstore._format.objects import convert, is_model

State = TypeVar("State")


class Derived:
    """What folds and indexes declare, as attributes of the class or of the instance."""

    name: str
    version: int = 1
    """Raise it when the code changes what is derived."""
    streams: Sequence[str] = ()
    prefixes: Sequence[str] = ()
    """With neither ``streams`` nor ``prefixes``, it reads all streams but the log's own."""
    types: Sequence[str | type | EventType] | None = None
    """If given, only events of these types."""
    needs_data: bool = True
    """If false, ``event.data`` is ``None``, and large values are not gathered."""
    typed_events: Sequence[type | EventType] = ()
    """Events that it gets as their class, even from a store that has not been told of them."""


class Projection(Derived, ABC, Generic[State]):
    """A fold: it reduces its streams to one value, which is snapshotted whole."""

    snapshot_every: int | None = 1000
    """``store.project`` saves a snapshot after replaying this many events; ``None`` never does."""

    @abstractmethod
    def initial(self) -> State:
        """A new state, before any event."""

    @abstractmethod
    def apply(self, state: State, event: Event) -> State:
        """The state after ``event``. It may be ``state``, changed in place."""

    def dump(self, state: State) -> Any:
        """The state as a value that can be stored, for a snapshot."""
        return state

    def load(self, data: Any) -> State:
        """The reverse of ``dump``. By default, it restores the class that ``initial`` returns."""
        state = self.initial()
        if is_model(type(state)):
            return convert(data, type(state))
        if isinstance(state, dict) and type(state) is not dict:  # a Counter or a defaultdict
            state.clear()
            state.update(data)
            return state
        return data  # type: ignore[no-any-return]


class Index(Derived, ABC):
    """Maps one event to ordered rows, which are removed with the event."""

    @abstractmethod
    def rows(self, event: Event) -> Iterable[tuple[IndexKey, Any]]:
        """Pairs of a key and a value. A key is a tuple of str, bytes, int or aware datetime."""


class IndexRow(NamedTuple):
    """A row of an index, and the offset of the event that it came from."""

    key: IndexKey
    value: Any
    offset: int
