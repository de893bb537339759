"""For writing a projection as ours are written. A program that only uses them needs none of it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from eventstore._aio.proxy import Aio
from eventstore._aio.steps import (
    IN_A_THREAD,
    ItemSteps,
    Pause,
    Steps,
    steps_of,
    stepwise,
    stepwise_iterator,
)
from eventstore._arguments import Duration, check_count, parse_time, to_seconds
from eventstore._cache import CacheSection
from eventstore._derived import first_rows as skip_scan
from eventstore._derived.identity import Identity
from eventstore._diagnostics import diagnose
from eventstore._distinct import read_distinct
from eventstore._errors import InvalidInputError
from eventstore._event import Encoded, Event, NewEvent, Point, check_new_events
from eventstore._format.index_keys import IndexKey, KeyRange
from eventstore._format.jsonable import to_jsonable
from eventstore._format.names import (
    CHECKPOINTS_STREAM,
    REMOVALS_STREAM,
    RESERVED_PREFIX,
    StreamFilter,
    check_name,
    name_tuple,
)
from eventstore._format.sparse import SparseList
from eventstore._format.values import is_identical
from eventstore._log import lasts, marks, tables
from eventstore._log.append import Batch
from eventstore._log.conditions import Condition
from eventstore._log.lock import Lock
from eventstore._log.subscribe import Consumer
from eventstore._log.watcher import Sleep
from eventstore._os.files import replace_file
from eventstore._os.files import sync as sync_file
from eventstore._os.identity import is_alive, this_process
from eventstore._os.locks import temporary_lock
from eventstore._os.process import after_fork, at_exit
from eventstore._os.scheduler import Task
from eventstore._projection import Index, IndexRow
from eventstore._removal.explanations import EXTRACT_STREAM
from eventstore._store import Store

__all__ = [
    "CHECKPOINTS_STREAM",
    "EXTRACT_STREAM",
    "IN_A_THREAD",
    "REMOVALS_STREAM",
    "RESERVED_PREFIX",
    "Aio",
    "CacheSection",
    "Condition",
    "Encoded",
    "Identity",
    "ItemSteps",
    "Lock",
    "Pause",
    "SparseList",
    "Steps",
    "Task",
    "advance_consumer",
    "after_commit",
    "after_fork",
    "append_if",
    "at_exit",
    "background_task",
    "before_reading",
    "cache_section",
    "check_count",
    "check_name",
    "commit_of",
    "diagnose",
    "first_rows",
    "is_alive",
    "is_identical",
    "last_events",
    "named_lock",
    "next_event",
    "parse_time",
    "read_distinct",
    "read_each",
    "read_together",
    "removed_since",
    "replace_file",
    "steps_of",
    "stepwise",
    "stepwise_iterator",
    "store_local",
    "sync_file",
    "temporary_lock",
    "this_process",
    "to_jsonable",
    "to_seconds",
]

T = TypeVar("T")
Item = TypeVar("Item")


def store_local(store: Store, key: object, make: Callable[[], T]) -> T:
    """The one object that an open store has under ``key``, made when it is first asked for.

    A program may make a saver or a cache for each request, and they should share what they know.
    """
    found: T = store._locals[key] if key in store._locals else store._locals.setdefault(key, make())
    return found


def cache_section(store: Store) -> CacheSection[Any]:
    """A new section of a store's cache, within the store's ``cache_bytes``."""
    return CacheSection(store._cache)


def last_events(
    store: Store, streams: Iterable[str], at: Point | None = None, *, data: bool = True
) -> dict[str, Event]:
    """``store.last`` for many streams at once, by stream. Those that have no event are absent."""
    offset = None if at is None else store.offset_at(at)
    return lasts.last_events(store._log, [*name_tuple(streams)], offset, data)


def first_rows(store: Store, index: Index, prefix: IndexKey, start: IndexKey) -> Iterator[IndexRow]:
    """As ``store.query``, but of keys that differ only in their last part's value, the first row.

    Parts of over 80 bytes come in no useful order.
    """
    wanted = KeyRange(prefix, start, None)
    return skip_scan.first_rows(store._log, store._tails, store._index(index), wanted)


def background_task(store: Store, method: Callable[[], object], seconds: float) -> Task:
    """A task for a bound method that works on ``store``. Closing the store ends it."""
    return store._tasks.add(method, seconds)


def named_lock(store: Store, name: str, *, timeout: Duration | None, lease: Duration) -> Lock:
    """A lock across all who use the store. ``name`` is shown in errors, as in "the thread 'a'".

    ``lease`` is how long a holder on another machine may be silent before it counts as dead.
    """
    if not (lease_seconds := to_seconds(lease, "lease")):
        raise InvalidInputError("A lease must be longer than zero.")
    seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
    return Lock(store._log, store._tasks, name, seconds, lease_seconds)


def advance_consumer(store: Store, consumer: str, offset: int) -> None:
    """Record that a consumer has handled the log up to an offset, without subscribing."""
    name = check_name(consumer, "A consumer's name")
    Consumer(store._log, store._tasks, name, store.offset_at(offset), False)


def append_if(
    store: Store, events: Iterable[NewEvent], condition: Condition, *, may_linger: bool = False
) -> Steps[list[Event]]:
    """Steps that append if the condition holds, and else raise ``VersionConflictError``.

    Unlike ``atomically``, this shares a commit with others. The events come back without their
    data. With ``may_linger``, a thread waits a few milliseconds for another's append, to save a
    commit.
    """
    drafts = store._writer.draft(check_new_events(events))
    batch = Batch(drafts, condition=condition, with_data=False, may_linger=may_linger)
    return store._writer.append(batch)


def next_event(
    store: Store,
    after: int,
    seconds: float,
    *,
    streams: Iterable[str] = (),
    prefixes: Iterable[str] = (),
    types: Iterable[str] | None = None,
    unless_removed: int = 0,
) -> Pause:
    """A pause until these streams may have an event after an offset, for ``seconds`` at most.

    It also ends if the event at the offset ``unless_removed`` is removed.
    """
    wanted = StreamFilter(tuple(streams), tuple(prefixes), None if types is None else tuple(types))
    return Sleep(store._watcher, after, wanted, seconds, unless_removed)


def before_reading(store: Store) -> Steps[None]:
    """Steps that go on ``IN_A_THREAD``, unless the store is local and so can be read at once."""
    return store._log.before_reading()


def after_commit(store: Store, job: Callable[[], object]) -> None:
    """Run ``job`` once this thread's ``atomically`` has committed; at once if it is in none.

    Equal jobs run once. If the transaction is undone, none runs.
    """
    store._log.backend.after_commit(job)


def commit_of(store: Store, offset: int) -> range:
    """The offsets that were committed together with this one: those that have the same time."""
    if not offset:
        return range(1)
    time, first, last = store.time_at(offset), offset, offset
    if offset > 1 and store.time_at(offset - 1) == time:
        first = store.offset_at(time - timedelta(microseconds=1)) + 1
    if offset < store.head and store.time_at(offset + 1) == time:
        last = store.offset_at(time)
    return range(first, last + 1)


def read_together(store: Store, work: Callable[[], T]) -> T:
    """Run ``work`` so that all its reads see one moment. It may not write, and may be run again."""
    return store._log.read(lambda _: work())


def read_each(
    store: Store, work: Callable[[Item], T], items: Iterable[Item], *, at_once: int = 1024
) -> Iterator[T]:
    """``map(work, items)``, in no more round trips for ``at_once`` items than for one.

    Each item's reads see one moment. ``work`` may be run several times, and may only read.
    """
    log = store._log
    if not log.backend.is_remote:
        return (read_together(store, partial(work, item)) for item in items)
    pages = tables.batches(items, max(at_once, 1), max(at_once, 1))
    return chain.from_iterable(log.read_each(work, page) for page in pages)


def removed_since(store: Store, offsets: Sequence[int], since: int) -> list[int]:
    """Those of some sorted offsets that an erasure or a prune after the offset ``since`` took."""
    return marks.removed_since(store._log, offsets, since)
