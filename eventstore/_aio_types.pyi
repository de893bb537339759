# Made by tools/aio_types.py. Do not edit.
from abc import ABCMeta
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from datetime import datetime
from os import PathLike
from typing import IO, Any, TypeVar

from eventstore._arguments import Duration
from eventstore._audit.usage import StreamUsage
from eventstore._audit.verify import Verification
from eventstore._audit.walk import Progress
from eventstore._copying.backup import Backup
from eventstore._copying.compact import Compaction
from eventstore._copying.export import Export
from eventstore._derived.checkpoints import Checkpoint
from eventstore._event import Event, NewEvent, Point
from eventstore._event_types import EventType, TypeNames
from eventstore._format.index_keys import IndexKey
from eventstore._log.metrics import Metrics
from eventstore._projection import Index, IndexRow, Projection
from eventstore._removal.holes import Removal
from eventstore._store import Store, T
from eventstore._upkeep import Upkeep
from eventstore.backends import Location

_Item = TypeVar("_Item")

class _Iterable(Coroutine[Any, Any, list[_Item]], metaclass=ABCMeta):
    """Serves ``async for``; awaited, it gives a list."""
    def __aiter__(self) -> AsyncIterator[_Item]: ...

class StoreAio:
    def __init__(self, target: object) -> None: ...
    def erase(
        self,
        *streams: str,
        offsets: Iterable[int] = ...,
        reason: str = "request",
        dry_run: bool = False,
    ) -> Coroutine[Any, Any, Removal]:
        """Make whole streams, or single events, as if they never were. One commit."""
    def prune(
        self,
        *policies: Callable[[Store], Iterable[int]],
        reason: str = "retention",
        dry_run: bool = False,
        blocks_restore: bool = True,
    ) -> Coroutine[Any, Any, Removal]:
        """Drop the events whose offsets the policies yield, oldest first within a stream."""
    def fingerprint(self) -> Coroutine[Any, Any, str]:
        """The head and its hash, as one line to keep elsewhere and give to ``verify``."""
    def verify(
        self,
        fingerprint: str | None = None,
        *,
        projections: Iterable[Projection[Any] | Index] = ...,
        progress: Progress | None = None,
    ) -> Coroutine[Any, Any, Verification]:
        """Check every event, piece, hole and row, and that the log has a ``fingerprint``'s past."""
    def usage(
        self, *, progress: Progress | None = None
    ) -> Coroutine[Any, Any, dict[str, StreamUsage]]:
        """By stream, where the bytes are. It reads the whole store."""
    def metrics(self) -> Coroutine[Any, Any, Metrics]:
        """This object's commits and conflicts, and the state of the disk and the readers."""
    def compact(
        self, *, dry_run: bool = False, progress: Progress | None = None
    ) -> Coroutine[Any, Any, Compaction]:
        """Give back the space of what was removed, and leave none of its bytes. Safe to kill."""
    def backup(
        self,
        destination: Location,
        *,
        archive: bool = False,
        progress: Progress | None = None,
        key: str | bytes | PathLike[str] | None = None,
        plain: bool = False,
    ) -> Coroutine[Any, Any, Backup]:
        """Make a synced, verified copy that opens as a store, or update an earlier one."""
    def export(
        self,
        file: IO[bytes],
        *,
        until: Point | None = None,
        progress: Progress | None = None,
        streams: str | Iterable[str] | None = None,
        offsets: Iterable[int] | None = None,
        plain: bool = False,
    ) -> Coroutine[Any, Any, Export]:
        """Write the log as JSON Lines, for ``import_log``. See ``lost`` for what was unreadable."""
    def erased_since(self, copy: Upkeep) -> Coroutine[Any, Any, set[int]]:
        """The offsets that this log has erased since it was as the earlier ``copy`` is."""
    def close(self) -> Coroutine[Any, Any, None]:
        """Let go of the store. Nothing is lost without it: every write is already on disk."""
    @property
    def location(self) -> Coroutine[Any, Any, str]:
        """The store's absolute path, or its URL without the password."""
    @property
    def readonly(self) -> Coroutine[Any, Any, bool]: ...
    @property
    def closed(self) -> Coroutine[Any, Any, bool]: ...
    @property
    def in_transaction(self) -> Coroutine[Any, Any, bool]:
        """Whether this thread is inside ``atomically``."""
    @property
    def head(self) -> Coroutine[Any, Any, int]:
        """The last offset; 0 when the log is empty."""
    @property
    def size_bytes(self) -> Coroutine[Any, Any, int]:
        """The space that the store takes."""
    def now(self) -> Coroutine[Any, Any, datetime]:
        """The time that deadlines are compared with: the server's, where there is one."""
    def append(
        self,
        stream: str,
        type: str | object,
        data: Any = None,
        *,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
        id: str | None = None,
    ) -> Coroutine[Any, Any, Event]:
        """Append one event, and return it once it is on disk."""
    def append_many(
        self, events: Iterable[NewEvent], *, expected_head: int | None = None, data: bool = True
    ) -> Coroutine[Any, Any, list[Event]]:
        """Append all of the events or none, at consecutive offsets."""
    def atomically(self, work: Callable[[], T]) -> Coroutine[Any, Any, T]:
        """Run ``work`` while nobody else can write, and commit all that it wrote, or nothing."""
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
    ) -> _Iterable[Event]:
        """The events that remain of some streams, by name or prefix, or else of the whole log."""
    def last(
        self, stream: str, at: Point | None = None, *, data: bool = True
    ) -> Coroutine[Any, Any, Event | None]:
        """A stream's last event, now or at a point. It costs one seek."""
    def latest(
        self,
        prefix: str = "",
        at: Point | None = None,
        *,
        data: bool = True,
        on_pruned: Callable[[str], object] | None = None,
    ) -> _Iterable[Event]:
        """The last event of each stream that begins with ``prefix``, in order of their names."""
    def events_at(self, offsets: Iterable[int], *, data: bool = True) -> _Iterable[Event]:
        """The events that remain at the given offsets, in the order given."""
    def offsets(
        self, stream: str, *, after: Point = 0, until: Point | None = None, reverse: bool = False
    ) -> _Iterable[int]:
        """The offsets of a stream's events, without reading the events."""
    def version(self, stream: str) -> Coroutine[Any, Any, int]:
        """The version that ``expected_version`` is compared with; 0 for an unknown stream."""
    def streams(self, prefix: str = "") -> Coroutine[Any, Any, list[str]]:
        """The names of the streams that begin with ``prefix``, sorted."""
    def offset_at(self, point: Point) -> Coroutine[Any, Any, int]:
        """The offset that a point names. A time names the last event up to then."""
    def time_at(self, point: Point) -> Coroutine[Any, Any, datetime]:
        """The time that a point names, for comparing with deadlines when reading the past."""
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
    ) -> _Iterable[Event]:
        """Catch up, then follow, until ``timeout`` passes without an event or the store closes."""
    def wait(self, after: int, timeout: Duration | None = None) -> Coroutine[Any, Any, bool]:
        """Sleep until the head is past the offset ``after``; false if ``timeout`` passes first."""
    def consumers(self) -> Coroutine[Any, Any, dict[str, int]]:
        """Each named consumer, and the offset up to which it has handled the log."""
    def delete_consumer(self, consumer: str) -> Coroutine[Any, Any, None]:
        """Forget a consumer's position. Until then, pruning spares what it has yet to get."""
    def register(
        self, *things: type | EventType | Projection[Any] | Index
    ) -> Coroutine[Any, Any, None]:
        """Tell this store of event types, folds and indexes."""
    def project(self, projection: Projection[T], at: Point | None = None) -> Coroutine[Any, Any, T]:
        """A fold's state, now or at a point: the nearest snapshot plus a replay."""
    def snapshot(
        self, projection: Projection[Any], at: Point | None = None
    ) -> Coroutine[Any, Any, int]:
        """Save a fold's state, now or at a point, and return the offset that it reflects."""
    def query(
        self,
        index: Index,
        prefix: IndexKey = ...,
        *,
        start: IndexKey | None = None,
        stop: IndexKey | None = None,
        at: Point | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> _Iterable[IndexRow]:
        """An index's rows whose keys begin with ``prefix`` and have ``start <= key < stop``."""
    def rebuild(self, *projections: Projection[Any] | Index) -> Coroutine[Any, Any, None]:
        """Throw away what these projections, in any version, derived; and derive it again."""
    def checkpoint(
        self,
        at: Point | None = None,
        *,
        id: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Coroutine[Any, Any, str]:
        """Name the head, or an earlier point, and snapshot the known folds. Returns the id."""
    def checkpoints(self) -> Coroutine[Any, Any, list[Checkpoint]]:
        """The checkpoints that are kept, oldest first."""
    def delete_checkpoint(self, checkpoint_id: str) -> Coroutine[Any, Any, None]:
        """Drop a checkpoint's name and its shield. Its offset can still be read until pruned."""
