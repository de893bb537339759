"""Episodes and introspection records: one stream each, read from its newest end."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Any, ClassVar, TypeVar

from eventstore import (
    Aio,
    Duration,
    Event,
    InvalidInputError,
    NewEvent,
    Point,
    Store,
    to_seconds,
)
from eventstore_projections._attribution import attributed

Episode = dict[str, Any]
AnyEvent = TypeVar("AnyEvent", bound=Event | NewEvent)

_MISSING = object()


class Episodes:
    """What an agent did, in order. Those past ``max_count`` or ``max_age`` are *archived*: they
    leave queries and counts, but stay readable with ``archived=True`` until they are pruned.
    """

    stream: ClassVar[str] = "$episodes"
    _type: ClassVar[str] = "$EpisodeRecorded"
    _noun: ClassVar[str] = "episode"

    def __init__(
        self, store: Store, *, max_count: int | None = None, max_age: Duration | None = None
    ) -> None:
        self.store = store
        self.max_count = _checked(max_count, "max_count")
        self.max_age = (
            None if max_age is None else timedelta(seconds=to_seconds(max_age, "max_age"))
        )

    @property
    def aio(self) -> Aio:
        """The same methods for asyncio."""
        return Aio(self)

    def record(self, data: Any) -> str:
        """Record one, and return its id."""
        (event,) = self.store.append_many([self.to_record(data)])
        return str(event.meta["id"])

    def to_record(
        self, data: Any, *, id: str | None = None, timestamp: str | None = None
    ) -> NewEvent:
        """The event that ``record`` would append. An import passes the id and time it found."""
        id = f"{self._noun}-{os.urandom(8).hex()}" if id is None else id
        return NewEvent(self.stream, self._type, data, meta=attributed(id=id, timestamp=timestamp))

    def recent(self, limit: int | None = 5, archived: bool = False) -> list[Episode]:
        """The newest ones, oldest first."""
        return self._find({}, limit, archived, ())

    def matching(
        self, criteria: Mapping[str, Any], limit: int | None = None, archived: bool = False
    ) -> list[Episode]:
        """Those whose data has all the given values, oldest first; with ``limit``, the newest.

        A key of ``criteria`` matches literally, or else as a dotted path.
        """
        return self._find(criteria, limit, archived, ())

    def _find(
        self,
        criteria: Mapping[str, Any],
        limit: int | None,
        archived: bool,
        unwritten: Sequence[NewEvent],
    ) -> list[Episode]:
        check_criteria(criteria)
        events: Iterator[Event | NewEvent]
        events = chain(reversed(unwritten), self.store.read(self.stream, reverse=True))
        if not archived:
            events = self._active(events, self.store.now())
        found = (self.to_episode(event) for event in events if matches(event.data, criteria))
        return list(islice(found, _checked(limit, "limit")))[::-1]

    def count(self, at: Point | None = None) -> int:
        """How many are not archived, now or at a point."""
        until = self.store.head if at is None else self.store.offset_at(at)
        offsets = islice(self.store.offsets(self.stream, until=until, reverse=True), self.max_count)
        if self.max_age is None:
            return sum(1 for _ in offsets)
        time = self.store.now() if at is None else self.store.time_at(at)
        return sum(1 for _ in self._active(self.store.events_at(offsets, data=False), time))

    def _active(self, newest_first: Iterator[AnyEvent], time: datetime) -> Iterator[AnyEvent]:
        events = islice(newest_first, self.max_count)
        if (max_age := self.max_age) is None:
            return events
        return (event for event in events if time - _time_of(event) <= max_age)

    def to_episode(self, event: Event | NewEvent) -> Episode:
        """An event of this stream, as queries return it."""
        timestamp = event.meta.get("timestamp") or _time_of(event).isoformat()
        return {f"{self._noun}_id": event.meta["id"], "timestamp": timestamp, "data": event.data}


class Introspections(Episodes):
    """A program's notes on itself: recorded and queried as episodes are, apart from them."""

    stream = "$introspections"
    _type = "$IntrospectionRecorded"
    _noun = "introspection"


def _time_of(event: Event | NewEvent) -> datetime:
    """When it happened, which for one that was imported or buffered is before it was appended."""
    try:
        time = datetime.fromisoformat(event.meta["timestamp"])
    except (KeyError, TypeError, ValueError):
        return event.time if isinstance(event, Event) else datetime.now(UTC)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _checked(count: int | None, what: str) -> int | None:
    if count is not None and (type(count) is not int or not 0 <= count < 1 << 63):
        raise InvalidInputError(f"{what} must be a whole number from 0 up, not {count!r}.")
    return count


def check_criteria(criteria: Mapping[str, Any]) -> None:
    if not isinstance(criteria, Mapping):
        raise InvalidInputError('Criteria must be a dict, such as {"goal.type": "diagnostic"}.')


def matches(data: Any, criteria: Mapping[str, Any]) -> bool:
    return all(_look_up(data, path) == wanted for path, wanted in criteria.items())


def _look_up(data: Any, path: Any) -> Any:
    """The value under a literal key, or else along a dotted path of keys and list indexes."""
    if isinstance(data, list | tuple):
        data = {str(index): item for index, item in enumerate(data)}
    if not isinstance(data, dict):
        return _MISSING
    if path in data or not isinstance(path, str):
        return data.get(path, _MISSING)
    for dot in (index for index, character in enumerate(path) if character == "."):
        if (found := _look_up(data.get(path[:dot]), path[dot + 1 :])) is not _MISSING:
            return found
    return _MISSING
