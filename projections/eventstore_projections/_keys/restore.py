"""Restoring keys: replay what followed a point, and append what undoes it."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate
from typing import Any

from eventstore import Event, HistoryPrunedError, InvalidInputError, NewEvent, Store
from eventstore.toolkit import REMOVALS_STREAM, is_identical, last_events, read_each
from eventstore_projections._keys.events import DELETED, SAVED, is_live
from eventstore_projections._keys.table import KeyTable
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.shields import prunings_that_reach


class Restore:
    """Goes back to an offset by the log's own past."""

    def __init__(self, table: KeyTable, offset: int, prefixes: list[str]) -> None:
        self._store = table.store
        self._restored_meta = table.restored_meta
        self._offset = offset
        self._prefixes = prefixes

    def run(self) -> list[Event]:
        store = self._store
        seen = store.head
        changed = self._changed(self._offset, seen)  # the long part, outside the lock

        def undo() -> list[Event]:
            streams = sorted(changed | self._changed(seen, None) | self._unseen())
            now = store.now()
            steps = read_each(store, lambda stream: self._step_back(stream, now), streams)
            return store.append_many([step for step in steps if step is not None])

        return store.atomically(undo)

    def preview(self) -> Iterator[str]:
        """The streams that it would change. If it would be refused, this call raises."""
        if not self._only_expired_values_went():
            last_events(self._store, self._unseen(), self._offset, data=False)
        return self._differing()

    def _differing(self) -> Iterator[str]:
        now, streams = self._store.now(), self._changed(self._offset, None) | self._unseen()

        def if_differing(stream: str) -> str | None:
            return stream if self._step_back(stream, now) else None

        yield from filter(None, read_each(self._store, if_differing, sorted(streams)))

    def _changed(self, after: int, until: int | None) -> set[str]:
        events = self._store.read(prefix=self._prefixes, after=after, until=until, data=False)
        return {event.stream for event in events}

    def _unseen(self) -> set[str]:
        """A key may differ though none of its changes remain.

        It was pruned whole; or its later versions were pruned, and then its last one erased.
        """
        removals = self._store.read(REMOVALS_STREAM, after=self._offset, data=False)
        has_both = len({removal.type for removal in removals}) > 1
        return set() if self._only_expired_values_went() and not has_both else self._all_streams()

    def _all_streams(self) -> set[str]:
        return {stream for prefix in self._prefixes for stream in self._store.streams(prefix)}

    def _only_expired_values_went(self) -> bool:
        return not any(map(_blocks_restore, prunings_that_reach(self._store, self._offset)))

    def _wanted(self, stream: str) -> Event | None:
        try:
            return self._store.last(stream, self._offset)
        except HistoryPrunedError:
            if self._only_expired_values_went():
                return None  # it would not have come back
            raise

    def _step_back(self, stream: str, now: datetime) -> NewEvent | None:
        wanted, found = self._wanted(stream), self._store.last(stream)
        if found is not None and not is_live(found, now):
            found = None
        meta = attributed(self._store, restored_from=self._offset)
        if wanted is None or not is_live(wanted, now):
            return None if found is None else NewEvent(stream, DELETED, meta=meta)
        if found is not None and self._is_same_save(found, wanted):
            return None
        meta |= self._meta_of_value(wanted)
        return NewEvent(stream, SAVED, wanted.data, meta=meta)

    def _meta_of_value(self, save: Event) -> dict[str, Any]:
        return {name: save.meta[name] for name in self._restored_meta if name in save.meta}

    def _is_same_save(self, one: Event, other: Event) -> bool:
        if self._meta_of_value(one) != self._meta_of_value(other):
            return False
        return one.offset == other.offset or is_identical(one.data, other.data)


def _blocks_restore(pruning: Event) -> bool:
    """The first release said that no restore needs the events by a reason that begins with $."""
    return bool(pruning.data.get("blocks_restore", not pruning.data["reason"].startswith("$")))


class RestoreOfRange(Restore):
    """Takes only the keys that changed up to a second offset, and leaves the others as they are."""

    def __init__(self, table: KeyTable, offset: int, prefixes: list[str], until: int) -> None:
        super().__init__(table, offset, prefixes)
        if until < offset:
            raise InvalidInputError("until must not be earlier than the point to restore.")
        self._streams = super()._changed(offset, until)
        for pruning in filter(_blocks_restore, prunings_that_reach(self._store, offset)):
            edges = [*accumulate(pruning.data["runs"])]  # how many stayed, how many went, in turn
            if any(a < until and b > offset for a, b in zip(edges[::2], edges[1::2], strict=True)):
                raise HistoryPrunedError(
                    f"Events between the offsets {offset} and {until} have been pruned, so it is "
                    "not known which keys changed. Restore all keys, or a namespace."
                )

    def _changed(self, after: int, until: int | None) -> set[str]:
        return self._streams

    def _unseen(self) -> set[str]:
        return self._streams


class RestoreFromCopy(Restore):
    """Goes back by the past that an archive or a backup holds, but for what was erased since."""

    def __init__(self, table: KeyTable, offset: int, prefixes: list[str], copy: Store) -> None:
        super().__init__(table, offset, prefixes)
        self._copy = copy
        self._erased = self._store.erased_since(copy)
        self._erased_as_of = self._store.version(REMOVALS_STREAM)

    def _unseen(self) -> set[str]:
        if self._erased_as_of != self._store.version(REMOVALS_STREAM):
            self._erased = self._store.erased_since(self._copy)
        return self._all_streams()

    def _wanted(self, stream: str) -> Event | None:
        wanted = self._copy.last(stream, self._offset)
        while wanted is not None and wanted.offset in self._erased:
            wanted = self._copy.last(stream, wanted.offset - 1)
        return wanted
