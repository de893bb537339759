"""Episodes and introspection records: one stream each, read from its newest end."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Any, ClassVar, TypeVar

from eventstore import Duration, Event, InvalidInputError, NewEvent, Point, Removal, Store
from eventstore.toolkit import Aio, to_seconds
from eventstore_projections._common.attribution import attributed
from eventstore_projections._common.criteria import check_criteria, matches
from eventstore_projections._common.plain import check_store

Episode = dict[str, Any]
AnyEvent = TypeVar("AnyEvent", bound=Event | NewEvent)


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
        self.store = check_store(store)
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
        criteria = check_criteria(criteria)
        events: Iterator[Event | NewEvent]
        events = chain(
            (new for new in reversed(unwritten) if new.stream == self.stream),
            self.store.read(self.stream, reverse=True),
        )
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

    def archived_offsets(self) -> list[int]:
        """Where the archived ones are in the log, oldest first."""
        offsets = list(self.store.offsets(self.stream, reverse=True))
        if self.max_age is None:
            return [] if self.max_count is None else offsets[self.max_count :][::-1]
        active = self._active(self.store.events_at(offsets, data=False), self.store.now())
        return sorted(set(offsets).difference(event.offset for event in active))

    def offsets(self, criteria: Mapping[str, Any]) -> list[int]:
        """Where those that match are in the log, archived or not."""
        criteria = check_criteria(criteria)
        return [e.offset for e in self.store.read(self.stream) if matches(e.data, criteria)]

    def erase(
        self, criteria: Mapping[str, Any], *, reason: str = "request", dry_run: bool = False
    ) -> Removal:
        """Make those that match, archived or not, as if they never were."""
        if not criteria:
            raise InvalidInputError(f"No criteria were given. To erase all, erase {self.stream}.")
        return self.store.erase(offsets=self.offsets(criteria), reason=reason, dry_run=dry_run)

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
