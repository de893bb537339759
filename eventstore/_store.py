"""The store: the log's public methods. Each checks its arguments and hands on the work."""

from __future__ import annotations

import math
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sized
from datetime import datetime
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any, Self, TypeVar

from eventstore._aio.steps import IN_A_THREAD, ItemSteps, Steps, stepwise, stepwise_iterator
from eventstore._aio_types import StoreAio
from eventstore._arguments import Duration, check_count, to_seconds
from eventstore._audit import rebuild as rebuilding
from eventstore._cache import Cache, CacheSection
from eventstore._copying.orphans import OrphanSweeper
from eventstore._derived import checkpoints, folds, indexes
from eventstore._derived.checkpoints import Checkpoint
from eventstore._derived.definition import Definition
from eventstore._derived.registry import Registry
from eventstore._diagnostics import diagnose
from eventstore._errors import EncryptionError, InvalidInputError
from eventstore._event import Event, NewEvent, Point, check_new_events
from eventstore._event_types import EventType, TypeNames
from eventstore._format.index_keys import IndexKey, KeyRange
from eventstore._format.names import (
    StreamFilter,
    check_name,
    check_stream,
    check_writable_stream,
    name_tuple,
)
from eventstore._log import streams
from eventstore._log import subscribe as subscriptions
from eventstore._log.append import Batch
from eventstore._log.log import Log
from eventstore._log.subscribe import Consumer, Position, Subscription
from eventstore._log.tables import FIRST_PAGE
from eventstore._log.watcher import Watcher
from eventstore._log.writer import LogWriter
from eventstore._os import WINDOWS
from eventstore._os.process import finalize
from eventstore._os.scheduler import TaskGroup
from eventstore._projection import Index, IndexRow, Projection
from eventstore._upkeep import Upkeep
from eventstore.backends import Backend, Location, open_backend, rekey, temporary_place
from eventstore.backends.keys import GivenKey, find_key, read_key

T = TypeVar("T")

_DEFAULT_CACHE_BYTES = 64 * 1024 * 1024


def open(
    location: Location | None = None,
    *,
    readonly: bool = False,
    cache_bytes: int = _DEFAULT_CACHE_BYTES,
    key: GivenKey = None,
) -> Store:
    """Open the store at a path or URL, creating it unless ``readonly``.

    ``None`` or ``":memory:"`` gives a temporary store, which is deleted when it is closed.

    A ``key`` encrypts a ``sqlite:///`` store: a passphrase, 64 hex digits, or the ``Path`` of a
    file that holds either. By default it is ``$EVENTSTORE_KEY``, or in ``$EVENTSTORE_KEY_FILE``.
    ``False`` is no key, whatever those say.
    """
    return Store(location, readonly=readonly, cache_bytes=cache_bytes, key=key)


def change_key(
    location: Location, new_key: str | bytes | PathLike[str], *, key: GivenKey = None
) -> None:
    """Encrypt a store anew, all or nothing. Nobody may have it open. Backups keep the old key."""
    if (old_key := find_key(key)) is None:
        raise EncryptionError(
            "To change a store's key, give the present one too. To encrypt a plain store, make a "
            "backup of it with a key."
        )
    rekey(location, old_key, read_key(new_key, "The new key"))


def _close_if_open(unclosed: list[Backend]) -> None:
    while unclosed:
        unclosed.pop().close()


class Store(Upkeep):
    """An open log. Any number of threads and processes may use one at once."""

    def __init__(
        self,
        location: Location | None = None,
        *,
        readonly: bool = False,
        cache_bytes: int = _DEFAULT_CACHE_BYTES,
        key: GivenKey = None,
    ) -> None:
        check_count(cache_bytes, "cache_bytes")
        found_key = find_key(key)
        self._delete_if_temporary: Callable[[], object] = lambda: None
        is_temporary = location in (None, ":memory:")
        if location is None or is_temporary:
            import shutil
            import tempfile

            location = tempfile.mkdtemp(prefix="eventstore-")
            delete = partial(shutil.rmtree, location, ignore_errors=True)
            self._delete_if_temporary = finalize(self, delete)
            location, found_key = temporary_place(location, is_encrypted=found_key is not None)
        self._cache = Cache(cache_bytes)
        backend = open_backend(location, readonly=readonly, cache=self._cache, key=found_key)
        self._log = Log(backend, self._cache, readonly=readonly)
        self._registry = Registry(self._log)
        self._writer = LogWriter(self._log, self._cache, self._registry.index_writers)
        self._tails = CacheSection[indexes.Tail](self._cache)
        self._watcher = Watcher(self._log)
        self._tasks = TaskGroup()
        self._orphans = OrphanSweeper(self._log, self._tasks)
        self._locals: dict[object, Any] = {}
        self._unclosed = [backend]
        if is_temporary and WINDOWS:  # where open files cannot be deleted; the newest runs first
            finalize(self, partial(_close_if_open, self._unclosed))
        diagnose("info", "store_opened", location=backend.location, readonly=readonly)

    def close(self) -> None:
        """Let go of the store. Nothing is lost without it: every write is already on disk."""
        self._tasks.close(may_wait=not (self.in_transaction or self._log.backend.is_reentered()))
        self._log.refuse_calls()
        try:
            backend = self._unclosed.pop()  # atomic, should two threads close at once
        except IndexError:
            return
        backend.close()
        self._cache.clear()
        self._locals.clear()
        self._delete_if_temporary()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<eventstore.Store {self.location!r}>"

    @property
    def location(self) -> str:
        """The store's absolute path, or its URL without the password."""
        return self._log.backend.location

    @property
    def readonly(self) -> bool:
        return self._log.readonly

    @property
    def closed(self) -> bool:
        return self._log.is_closed

    @property
    def in_transaction(self) -> bool:
        """Whether this thread is inside ``atomically``."""
        return self._log.backend.in_transaction

    @property
    def aio(self) -> StoreAio:
        """The same methods for asyncio: ``await store.aio.append(...)``."""
        return StoreAio(self)

    @property
    def head(self) -> int:
        """The last offset; 0 when the log is empty."""
        return self._log.head()

    @property
    def size_bytes(self) -> int:
        """The space that the store takes."""
        self._log.check_open()
        return self._log.backend.size_bytes()

    def now(self) -> datetime:
        """The time that deadlines are compared with: the server's, where there is one."""
        self._log.check_open()
        return self._log.backend.now()

    # Writing

    @stepwise
    def append(
        self,
        stream: str,
        type: str | object,
        data: Any = None,
        *,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
        id: str | None = None,
    ) -> Steps[Event]:
        """Append one event, and return it once it is on disk.

        ``expected_version`` is the version that the stream must have, 0 for a new one. An ``id``
        that was given before returns that first event, and appends nothing.
        """
        check_writable_stream(stream)
        yield IN_A_THREAD  # a large value takes long to encode
        new = NewEvent(stream, type, data, meta=meta, expected_version=expected_version, id=id)
        return (yield from self._writer.append(Batch(self._writer.draft([new]))))[0]

    @stepwise
    def append_many(
        self, events: Iterable[NewEvent], *, expected_head: int | None = None, data: bool = True
    ) -> Steps[list[Event]]:
        """Append all of the events or none, at consecutive offsets.

        With ``data=False``, those returned have no ``data``, which spares a copy of each value.
        """
        yield IN_A_THREAD
        drafts = self._writer.draft(check_new_events(events))
        if expected_head is not None:
            check_count(expected_head, "expected_head")
        batch = Batch(drafts, expected_head=expected_head, with_data=data)
        return (yield from self._writer.append(batch))

    def atomically(self, work: Callable[[], T]) -> T:
        """Run ``work`` while nobody else can write, and commit all that it wrote, or nothing.

        Its calls to the store, on this thread, see its own writes; those are durable when this
        returns. Keep it short, and free of other effects: it may be run more than once.
        """

        def run() -> T:
            if isinstance(result := work(), Coroutine):
                result.close()
                raise InvalidInputError("atomically takes a plain function, not an async one.")
            return result

        return self._log.atomically(run)

    # Reading

    def read(
        self,
        stream: str | Iterable[str] | None = None,
        *,
        prefix: str | Iterable[str] | None = None,
        types: TypeNames | None = None,
        after: Point = 0,
        until: Point | None = None,
        reverse: bool = False,
        limit: int | None = None,
        data: bool = True,
    ) -> Iterator[Event]:
        """The events that remain of some streams, by name or prefix, or else of the whole log.

        ``after`` is exclusive and ``until`` inclusive; events appended after the call are not
        included. With ``data=False``, ``event.data`` is ``None`` and large values cost nothing.
        """
        wanted = self._filter(stream, prefix, types)
        low, high = self._span(after, until)
        if until is not None:
            for name in wanted.streams:
                self._log.last(name, high, with_data=False)  # raises if that past is pruned
        return self._log.events(
            wanted, low, high, reverse=reverse, with_data=data, limit=_limit(limit)
        )

    def _filter(
        self,
        stream: str | Iterable[str] | None,
        prefix: str | Iterable[str] | None,
        types: TypeNames | None,
    ) -> StreamFilter:
        prefixes = ("",) if stream is None and prefix is None else name_tuple(prefix)
        names = None if types is None else self._log.types.names(types)
        return StreamFilter(name_tuple(stream), prefixes, names)

    def _span(self, after: Point, until: Point | None) -> tuple[int, int]:
        high = streams.END if until is None else self._bound(until)
        return self._bound(after), min(high, self.head)

    def _bound(self, point: Point) -> int:
        """As the end of a range, an offset may lie past the head."""
        if type(point) is int and point >= 0:
            return min(point, streams.END)
        return self.offset_at(point)

    def last(self, stream: str, at: Point | None = None, *, data: bool = True) -> Event | None:
        """A stream's last event, now or at a point. It costs one seek."""
        offset = None if at is None else self.offset_at(at)
        return self._log.last(check_stream(stream), offset, data)

    def latest(
        self,
        prefix: str = "",
        at: Point | None = None,
        *,
        data: bool = True,
        on_pruned: Callable[[str], object] | None = None,
    ) -> Iterator[Event]:
        """The last event of each stream that begins with ``prefix``, in order of their names.

        Given ``on_pruned``, a stream whose past there is pruned is named to it, instead of raising.
        """
        offset = self.head if at is None else self.offset_at(at)
        return self._log.latest(check_stream(prefix), offset, data, on_pruned)

    def events_at(self, offsets: Iterable[int], *, data: bool = True) -> Iterator[Event]:
        """The events that remain at the given offsets, in the order given."""
        checked = self._log.checked_offsets(offsets)
        first_page = self._log.first_page if isinstance(offsets, Sized) else FIRST_PAGE
        return self._log.at_offsets(checked, data, None, first_page)

    def offsets(
        self, stream: str, *, after: Point = 0, until: Point | None = None, reverse: bool = False
    ) -> Iterator[int]:
        """The offsets of a stream's events, without reading the events."""
        return streams.offsets(self._log, check_stream(stream), *self._span(after, until), reverse)

    def version(self, stream: str) -> int:
        """The version that ``expected_version`` is compared with; 0 for an unknown stream."""
        entry = self._log.last_entry(check_stream(stream))
        return 0 if entry is None else entry.version

    def streams(self, prefix: str = "") -> list[str]:
        """The names of the streams that begin with ``prefix``, sorted."""
        return list(streams.names(self._log, check_stream(prefix), self._log.first_page))

    def offset_at(self, point: Point) -> int:
        """The offset that a point names. A time names the last event up to then."""
        return checkpoints.offset_at(self._log, point)

    def time_at(self, point: Point) -> datetime:
        """The time that a point names, for comparing with deadlines when reading the past."""
        return checkpoints.time_at(self._log, point)

    # Following

    @stepwise_iterator
    def subscribe(
        self,
        stream: str | Iterable[str] | None = None,
        *,
        prefix: str | Iterable[str] | None = None,
        types: TypeNames | None = None,
        after: Point = 0,
        consumer: str | None = None,
        timeout: Duration | None = None,
        data: bool = True,
        exclusive: bool = False,
    ) -> ItemSteps[Event]:
        """Catch up, then follow, until ``timeout`` passes without an event or the store closes.

        A named ``consumer`` resumes where it stopped. An event counts as handled when the next is
        asked for, so each arrives at least once. If it is ``exclusive``, one of its followers gets
        the events, and the others wait as standbys.
        """
        wanted, seconds = self._filter(stream, prefix, types), _timeout(timeout)
        if consumer is not None:
            name, start = check_name(consumer, "A consumer's name"), self.offset_at(after)
            position: Position = Consumer(self._log, self._tasks, name, start, bool(exclusive))
        elif exclusive:
            raise InvalidInputError("exclusive=True needs the name of a consumer.")
        else:
            position = Position(self._bound(after))
        return Subscription(self._log, self._watcher, wanted, position, seconds, data).follow()

    @stepwise
    def wait(self, after: int, timeout: Duration | None = None) -> Steps[bool]:
        """Sleep until the head is past the offset ``after``; false if ``timeout`` passes first."""
        offset, seconds = check_count(after, "after"), _timeout(timeout)
        return subscriptions.wait(self._log, self._watcher, offset, seconds)

    def consumers(self) -> dict[str, int]:
        """Each named consumer, and the offset up to which it has handled the log."""
        return subscriptions.consumers(self._log)

    def delete_consumer(self, consumer: str) -> None:
        """Forget a consumer's position. Until then, pruning spares what it has yet to get."""
        subscriptions.forget(self._log, check_name(consumer, "A consumer's name"))

    # Projections

    def register(self, *things: type | EventType | Projection[Any] | Index) -> None:
        """Tell this store of event types, folds and indexes.

        From then on such events are read as their class, checkpoints snapshot such folds, and
        appends update such indexes, and are refused if one fails. Using a fold registers it too.
        """
        for thing in things:
            if isinstance(thing, Index):
                self._registry.add_index(self._index(thing))
            elif isinstance(thing, Projection):
                self._fold(thing)
            else:
                self._log.types.add(thing)

    def _define(self, code: Projection[Any] | Index, kind: str) -> Definition:
        definition = Definition(code)
        if definition.description.kind != kind:
            raise InvalidInputError("Use store.project() for a fold, store.query() for an index.")
        return definition

    def _fold(self, projection: Projection[Any]) -> Definition:
        definition = self._define(projection, "fold")
        self._registry.add_fold(definition)
        return definition

    def _index(self, index: Index) -> Definition:
        definition = self._registry.registered(index) or self._define(index, "index")
        if not self.readonly:
            indexes.catch_up(self._log, definition)
        return definition

    def project(self, projection: Projection[T], at: Point | None = None) -> T:
        """A fold's state, now or at a point: the nearest snapshot plus a replay."""
        definition = self._fold(projection)
        folded = folds.fold(self._log, definition, None if at is None else self.offset_at(at))
        if at is None and folds.is_due(definition, folded) and not self.readonly:
            self._log.backend.write_if_possible(
                definition.id, partial(self._save, definition, folded)
            )
        state: T = folded.state
        return state

    def _save(self, definition: Definition, folded: folds.Folded, must: bool = False) -> None:
        folds.save(self._log, definition, folded, checkpoints.pinned_offsets(self._log), must=must)

    def snapshot(self, projection: Projection[Any], at: Point | None = None) -> int:
        """Save a fold's state, now or at a point, and return the offset that it reflects."""
        self._log.check_writable()
        definition = self._fold(projection)
        folded = folds.fold(self._log, definition, None if at is None else self.offset_at(at))
        self._save(definition, folded, must=True)
        return folded.offset

    def query(
        self,
        index: Index,
        prefix: IndexKey = (),
        *,
        start: IndexKey | None = None,
        stop: IndexKey | None = None,
        at: Point | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[IndexRow]:
        """An index's rows whose keys begin with ``prefix`` and have ``start <= key < stop``.

        They come in order of key, then of offset.
        """
        definition = self._index(index)
        wanted = KeyRange(prefix, start, stop)
        until = self.head if at is None else self.offset_at(at)
        found = indexes.query(self._log, self._tails, definition, wanted, until, reverse)
        return islice(found, _limit(limit))

    def rebuild(self, *projections: Projection[Any] | Index) -> None:
        """Throw away what these projections, in any version, derived; and derive it again.

        With none given: mend the log's own rows, throw away all derived state, and derive that of
        the registered projections again. Others do so themselves when they are next used.
        """
        log = self._log
        if projections:
            rebuilding.drop(log, {Definition(each).description[:2] for each in projections})
        else:
            rebuilding.repair(log)
            projections = tuple(d.code for d in self._registry.definitions())
        self._tails.clear()
        for projection in projections:
            if isinstance(projection, Index):
                self._index(projection)
            else:
                self.project(projection)

    # Checkpoints

    def checkpoint(
        self,
        at: Point | None = None,
        *,
        id: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> str:
        """Name the head, or an earlier point, and snapshot the known folds. Returns the id."""
        return checkpoints.take(self._writer, self._registry.folds(), at, id, meta)

    def checkpoints(self) -> list[Checkpoint]:
        """The checkpoints that are kept, oldest first."""
        return list(checkpoints.kept(self._log).values())

    def delete_checkpoint(self, checkpoint_id: str) -> None:
        """Drop a checkpoint's name and its shield. Its offset can still be read until pruned."""
        checkpoints.delete(self._writer, checkpoint_id)


def _limit(limit: int | None) -> int | None:
    return None if limit is None else check_count(limit, "limit")


def _timeout(timeout: Duration | None) -> float:
    return math.inf if timeout is None else to_seconds(timeout, "timeout")
