"""Some of a log's streams and events: what is searched, listed, exported or erased."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import IO

from eventstore import Event, Export, Point, Removal, Store

_EVENTS_PER_SEEK = 64  # on a server, looking into one stream costs as much as passing so many


@dataclass
class Selection:
    """Whole streams, and single events. ``one | other`` has those of both."""

    streams: list[str] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    traces: list[str] = field(default_factory=list)
    """In words, what would stay in the log if these were erased."""

    def __bool__(self) -> bool:
        return bool(self.streams or self.offsets)

    def __or__(self, other: Selection) -> Selection:
        return Selection(
            [*dict.fromkeys(self.streams + other.streams)],
            sorted({*self.offsets, *other.offsets}),
            [*dict.fromkeys(self.traces + other.traces)],
        )

    def export(
        self,
        store: Store,
        file: IO[bytes],
        *,
        until: Point | None = None,
        progress: Callable[[int, int], object] | None = None,
        plain: bool = False,
    ) -> Export:
        """Write an extract: these events, and of all others only digests and times."""
        streams, offsets = self.streams, self.offsets
        return store.export(
            file, until=until, progress=progress, streams=streams, offsets=offsets, plain=plain
        )

    def erase(self, store: Store, *, reason: str = "request", dry_run: bool = False) -> Removal:
        """Erase them. Select and erase within ``store.atomically``, so that nothing is missed."""
        return store.erase(*self.streams, offsets=self.offsets, reason=reason, dry_run=dry_run)


def newest_first(
    store: Store, selection: Selection | None, after: int, until: int
) -> tuple[Iterable[int], Callable[[Event], bool]]:
    """Offsets among which are all the selected ones in a range, and a test for their events."""
    span = range(until, after, -1)
    if selection is None:
        return span, bool
    streams, singles = set(selection.streams), set(selection.offsets)

    def is_selected(event: Event) -> bool:
        return event.stream in streams or event.offset in singles

    if len(streams) > 1 + len(span) // _EVENTS_PER_SEEK:
        return span, is_selected
    each = [store.offsets(stream, after=after, until=until, reverse=True) for stream in streams]
    merged = heapq.merge(*each, sorted(singles, reverse=True), reverse=True)
    return (offset for offset, _ in groupby(merged) if offset in span), is_selected


def erase_selected(
    store: Store, select: Callable[[], Selection], reason: str, dry_run: bool
) -> Removal:
    def erase() -> Removal:
        return select().erase(store, reason=reason, dry_run=dry_run)

    return erase() if dry_run else store.atomically(erase)
