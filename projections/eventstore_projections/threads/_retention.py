"""What of a thread may go. Whatever stays resumes with its full state.

A checkpoint holds its values itself, except a DeltaChannel's, which is rebuilt from ancestors'
writes. The state at each of the store's own checkpoints stays too.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import astuple

from eventstore import Duration, NewEvent, Removal, Store
from eventstore.toolkit import check_count, last_events, read_each
from eventstore_projections._kit.deadlines import time_before
from eventstore_projections._kit.present import latest_now
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._index import Entry, Key, ThreadIndex
from eventstore_projections.threads._indexes import Tracked

REASON = "$threads"
_BATCH_EVENTS = 300
_THREADS_AT_ONCE = 128


def check_keep_last(keep_last: int) -> int:
    return check_count(keep_last, "keep_last", least=1)


def with_ancestors(index: ThreadIndex, entries: Iterable[Entry]) -> list[Entry]:
    """These checkpoints, and those from whose writes their DeltaChannels are rebuilt."""
    needed: dict[Key, tuple[Entry, set[str]]] = {}
    for entry in entries:
        sought = index.delta_channels.intersection(entry.absent)
        current: Entry | None = entry
        while current is not None:
            _, followed = needed.setdefault(current.key, (current, set()))
            sought = sought.intersection(current.absent) - followed
            followed |= sought
            current = index.parent_of(current) if sought else None
    return [entry for entry, _ in needed.values()]


def _last(index: ThreadIndex, count: int) -> set[int]:
    """The offsets that each namespace's last checkpoints need."""
    roots = {entry.id for entry in index.namespaces.get("", [])[-count:]}
    kept: list[Entry] = []
    for namespace, entries in [*index.namespaces.items()]:
        # A namespace that names a task is one call of a subgraph, and goes with the calling step.
        caller = index.entries.get(("", entries[-1].root or "")) if ":" in namespace else None
        if caller is None or caller.id in roots:
            kept += entries[-count:]
    return index.offsets_of(with_ancestors(index, kept))


def _shielded(index: ThreadIndex, points: Collection[int]) -> set[int]:
    """The offsets that the thread's state at each of the store's checkpoints needs."""
    store, offsets = index.store, index.offsets
    lengths = {bisect_right(offsets, point) for point in points} - {0}
    if not lengths:
        return set()
    shielded: set[int] = set()
    then = ThreadIndex(store, index.stream)
    for event in store.events_at(offsets[: max(lengths)], data=False):
        then.apply(event)
        if len(then.offsets) in lengths and not then.is_empty:
            shielded |= _last(then, 1) | {event.offset}
    return shielded


def _surplus(index: ThreadIndex, keep_last: int, points: Collection[int]) -> list[int]:
    """The offsets that keeping the last checkpoints does not need."""
    doomed = index.offsets_of([*index.entries.values()])
    for key, offsets in [*index.writes.items()]:
        if key in index.children:  # unlike writes whose checkpoint is yet to come
            doomed.update(offsets)
    doomed -= _last(index, keep_last)
    expired = index.offsets[: index.began]
    if not doomed and not expired:
        return []
    shielded = _shielded(index, points)
    if shielded.isdisjoint(expired):  # else the event that ends them must stay too
        doomed.update(expired)
    return sorted(doomed - shielded)


def _all_unshielded(index: ThreadIndex, points: Collection[int]) -> list[int]:
    if kept := _shielded(index, points):
        kept |= _last(index, 1) | {index.offsets[-1]}
    return [offset for offset in index.offsets if offset not in kept]


def apply(
    indexes: Sequence[ThreadIndex],
    keep_last: int | None,
    idle_since: datetime | None,
    dry_run: bool = False,
) -> Removal:
    """Prune some threads. Call it within ``atomically``, so that no fork comes to need what goes.

    If some of an idle thread must stay for now, an event says that it has ended.
    """
    store = indexes[0].store
    points = [checkpoint.offset for checkpoint in store.checkpoints()]
    offsets: list[int] = []
    dropped = []
    for index in indexes:
        if idle_since is not None and index.is_idle_since(idle_since):
            offsets += _all_unshielded(index, points)
            dropped += [] if index.is_empty else [index.stream]
        elif keep_last is not None:
            offsets += _surplus(index, keep_last, points)
    removal = Removal()
    if offsets:
        removal = store.prune(
            lambda _: offsets, reason=REASON, dry_run=dry_run, blocks_restore=False
        )
    if not dry_run and (left := last_events(store, dropped, data=False)):
        store.append_many(NewEvent(name, events.EXPIRED) for name in left)
    return removal


def prune_threads(
    store: Store,
    keep_last: int | None,
    idle: Duration | None,
    prefix: str,
    dry_run: bool,
    until: int | None = None,
) -> Removal:
    """A thread that was written after the offset ``until`` is left alone."""
    since = None if idle is None else time_before(store, idle, "idle")
    if since is not None and keep_last is None:
        latest = latest_now(store, events.stream_of(prefix), data=False)
        streams = [e.stream for e in latest if e.time < since or e.type == events.EXPIRED]
    else:
        streams = store.streams(events.stream_of(prefix))

    def up_to_date(it: Tracked) -> ThreadIndex:
        return it.index if it.news() == [] else ThreadIndex.read(store, it.index.stream)

    def prune_batch(batch: list[Tracked]) -> Removal:
        current = read_each(store, up_to_date, batch)
        old = [it for it in current if until is None or max(it.offsets, default=0) <= until]
        return apply(old, keep_last, since, dry_run) if old else Removal()

    removals = [
        prune_batch(batch) if dry_run else store.atomically(partial(prune_batch, batch))
        for batch in _read_in_batches(store, streams)
    ]
    return Removal(*map(sum, zip(*map(astuple, removals), strict=True)))


def _read_in_batches(store: Store, streams: list[str]) -> Iterator[list[Tracked]]:
    """Outside the write lock, which gives other writers their turn between two batches."""
    batch: list[Tracked] = []
    size = 0
    for tracked in read_each(store, partial(Tracked, store), streams, at_once=_THREADS_AT_ONCE):
        batch.append(tracked)
        if (size := size + 1 + len(tracked.index.offsets)) >= _BATCH_EVENTS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
