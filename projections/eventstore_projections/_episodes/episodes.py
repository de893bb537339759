"""Episodes and introspection records: one stream each, read from its newest end."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from eventstore import Duration, Event, InvalidInputError, NewEvent, Point, Removal, Store
from eventstore.toolkit import IN_A_THREAD, Steps, read_together, steps_of, stepwise, to_seconds
from eventstore_projections._aio_types import EpisodesAio
from eventstore_projections._kit.arguments import check_limit, check_store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.criteria import check_criteria, matches
from eventstore_projections._kit.present import at_one_moment
from eventstore_projections._kit.times import time_or

Episode = dict[str, Any]
AnyEvent = TypeVar("AnyEvent", bound=Event | NewEvent)


class RecordType(NamedTuple):
    """How episodes, or introspection records, lie in the log."""

    stream: str
    type: str
    noun: str

    def to_event(
        self, store: Store, data: Any, *, id: str | None = None, timestamp: str | None = None
    ) -> NewEvent:
        """An import passes the id and the time that it found."""
        id = f"{self.noun}-{os.urandom(8).hex()}" if id is None else id
        return NewEvent(
            self.stream, self.type, data, meta=attributed(store, id=id, timestamp=timestamp)
        )

    def to_episode(self, event: Event | NewEvent) -> Episode:
        timestamp = event.meta.get("timestamp") or _time_of(event).isoformat()
        return {f"{self.noun}_id": event.meta["id"], "timestamp": timestamp, "data": event.data}


EPISODES = RecordType("$episodes", "$EpisodeRecorded", "episode")
INTROSPECTIONS = RecordType("$introspections", "$IntrospectionRecorded", "introspection")


class Episodes:
    """What an agent did, in order. Those past ``max_count`` or ``max_age`` are *archived*: they
    leave queries and counts, but stay readable with ``archived=True`` until they are pruned.
    """

    _type = EPISODES

    def __init__(
        self, store: Store, *, max_count: int | None = None, max_age: Duration | None = None
    ) -> None:
        self.store = check_store(store)
        self.stream = self._type.stream
        self._max_count = check_limit(max_count, "max_count")
        self._max_age = (
            None if max_age is None else timedelta(seconds=to_seconds(max_age, "max_age"))
        )

    @property
    def aio(self) -> EpisodesAio:
        """The same methods for asyncio."""
        return EpisodesAio(self)

    @stepwise
    def record(self, data: Any) -> Steps[str]:
        """Record one, and return its id."""
        yield IN_A_THREAD
        new = self._type.to_event(self.store, data)
        (event,) = yield from steps_of(self.store.append_many)([new], data=False)
        return str(event.meta["id"])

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
        """A search by criteria may be long, and so is not made in one transaction."""
        wanted = check_criteria(criteria)

        def find() -> list[Episode]:
            events: Iterator[Event | NewEvent] = chain(
                (new for new in reversed(unwritten) if new.stream == self.stream),
                self.store.read(self.stream, reverse=True),
            )
            if not archived:
                events = self._active(events, self.store.now())
            found = (self._type.to_episode(it) for it in events if matches(it.data, wanted))
            return list(islice(found, check_limit(limit)))[::-1]

        return find() if wanted else read_together(self.store, find)

    @at_one_moment
    def count(self, at: Point | None = None) -> int:
        """How many are not archived, now or at a point."""
        until = self.store.head if at is None else self.store.offset_at(at)
        offsets = islice(
            self.store.offsets(self.stream, until=until, reverse=True), self._max_count
        )
        if self._max_age is None:
            return sum(1 for _ in offsets)
        time = self.store.now() if at is None else self.store.time_at(at)
        return sum(1 for _ in self._active(self.store.events_at(offsets, data=False), time))

    def _archived_offsets(self) -> list[int]:
        """Where the archived ones are in the log, oldest first."""
        offsets = list(self.store.offsets(self.stream, reverse=True))
        if self._max_age is None:
            return [] if self._max_count is None else offsets[self._max_count :][::-1]
        active = self._active(self.store.events_at(offsets, data=False), self.store.now())
        return sorted(set(offsets).difference(event.offset for event in active))

    def erase(
        self, criteria: Mapping[str, Any], *, reason: str = "request", dry_run: bool = False
    ) -> Removal:
        """Make those that match, archived or not, as if they never were."""
        return self.store.erase(offsets=self._select(criteria), reason=reason, dry_run=dry_run)

    def _select(self, criteria: Mapping[str, Any]) -> list[int]:
        if not criteria:
            raise InvalidInputError(f"No criteria were given. To erase all, erase {self.stream}.")
        wanted = check_criteria(criteria)
        return [e.offset for e in self.store.read(self.stream) if matches(e.data, wanted)]

    def _active(self, newest_first: Iterator[AnyEvent], time: datetime) -> Iterator[AnyEvent]:
        events = islice(newest_first, self._max_count)
        if (max_age := self._max_age) is None:
            return events
        return (event for event in events if time - _time_of(event) <= max_age)


class Introspections(Episodes):
    """A program's notes on itself: recorded and queried as episodes are, apart from them."""

    _type = INTROSPECTIONS


def _time_of(event: Event | NewEvent) -> datetime:
    """When it happened, which for one that was imported or buffered is before it was appended."""
    appended = event.time if isinstance(event, Event) else datetime.now(UTC)
    return time_or(event.meta.get("timestamp"), appended)
