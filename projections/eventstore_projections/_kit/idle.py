"""Dropping whole streams that have not been written for a while."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from itertools import chain

from eventstore import Event, Removal, Store
from eventstore.toolkit import last_events, read_each
from eventstore_projections._kit.deadlines import time_before
from eventstore_projections._kit.kind import Pruner

_STREAMS_PER_COMMIT = 256


def drop_idle(
    pruner: Pruner,
    reason: str,
    prefix: str,
    age: timedelta,
    end: Callable[[Store, list[Event]], object],
    allowed: Callable[[Store, list[int]], Iterable[int]] = lambda _, offsets: offsets,
    last_write: Callable[[Store, Event], Event] = lambda _, last: last,
) -> None:
    """Prune the ``allowed`` events of each idle stream.

    A checkpoint or a consumer may keep a part of one, which must not pass for the whole. So ``end``
    is given the last events of those streams, in the same commit, to say that they have ended.
    Where several streams are one thing, ``last_write`` finds its latest event from one's last.
    """
    store, since = pruner.store, time_before(pruner.store, age)

    def is_old(event: Event) -> bool:
        return event.time < since and event.offset <= pruner.until

    def idle(names: list[str]) -> list[str]:
        lasts = last_events(store, names, data=False).values()
        old = [*filter(is_old, lasts)]
        writes = zip(old, read_each(store, partial(last_write, store), old), strict=True)
        return [last.stream for last, write in writes if is_old(write)]

    def drop(names: list[str]) -> Removal:
        names = idle(names)
        each = read_each(store, lambda name: [*store.offsets(name)], names)
        offsets = allowed(store, [*chain.from_iterable(each)])
        removal = store.prune(
            lambda _: offsets, reason=reason, dry_run=pruner.dry_run, blocks_restore=False
        )
        if not pruner.dry_run:
            end(store, [*last_events(store, names, data=False).values()])
        return removal

    pruner.count(reason, Removal())
    every = store.streams(prefix)
    for start in range(0, len(every), _STREAMS_PER_COMMIT):
        if names := idle(every[start : start + _STREAMS_PER_COMMIT]):
            work = partial(drop, names)
            pruner.count(reason, work() if pruner.dry_run else store.atomically(work))
