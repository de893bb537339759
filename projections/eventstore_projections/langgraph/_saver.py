"""LangGraph's checkpointer. Every call that returns has put its events on disk."""

from __future__ import annotations

import builtins
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import suppress
from datetime import datetime
from functools import partial, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from eventstore import (
    ConflictError,
    Duration,
    Event,
    HistoryPrunedError,
    InvalidInputError,
    NewEvent,
    Store,
)
from eventstore.toolkit import Aio, background_task, to_seconds
from eventstore_projections._kit.deadlines import time_before
from eventstore_projections.langgraph import _listing as listing
from eventstore_projections.langgraph import _transcripts as transcripts
from eventstore_projections.langgraph import _tuples as tuples
from eventstore_projections.langgraph._coalescer import WriteCoalescer
from eventstore_projections.langgraph._codec import Codec
from eventstore_projections.langgraph._internals import Transcript, TranscriptEntry, TranscriptRef
from eventstore_projections.langgraph._lineage import Lineage, check_is_next
from eventstore_projections.langgraph._opening import FromConnString
from eventstore_projections.threads import ThreadNotFoundError, Threads
from eventstore_projections.threads import _events as events
from eventstore_projections.threads import _retention as retention
from eventstore_projections.threads._events import Write
from eventstore_projections.threads._index import Key, ThreadIndex, ThreadIndexes

if TYPE_CHECKING:
    from langgraph.checkpoint.base import DeltaChannelHistory

T = TypeVar("T")
P = ParamSpec("P")

_MAX_SWEEP_INTERVAL_SECONDS = 3600
_SWEEPS_PER_TTL = 100
_READ_ATTEMPTS = 10


class _Chosen(str):
    """The id of a checkpoint that was asked for by name: to go on from it is to fork on purpose."""


def _in_a_thread(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The async twin of a method. It has its signature, in which LangGraph looks for task_path."""

    @wraps(method)
    async def twin(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return await getattr(Aio(self), method.__name__)(*args, **kwargs)

    return twin


def _iterated_in_a_thread(
    method: Callable[Concatenate[Any, P], Iterator[T]],
) -> Callable[Concatenate[Any, P], AsyncIterator[T]]:
    async def twin(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        async for item in getattr(Aio(self), method.__name__)(*args, **kwargs):
            yield item

    return twin


class EventLogSaver(FromConnString, BaseCheckpointSaver[Any]):
    """Keeps LangGraph's checkpoints in a store, for sync and async graphs alike.

    ``keep_last`` prunes all but a thread's last checkpoints as it runs, and ``ttl`` drops threads
    that were idle for that long. Metadata keys named in ``redact`` are never stored. With
    ``detect_conflicts``, the slower of two overlapping runs raises ``VersionConflictError``.
    """

    def __init__(
        self,
        store: Store,
        *,
        serde: SerializerProtocol | None = None,
        keep_last: int | None = None,
        ttl: Duration | None = None,
        redact: Iterable[str] = (),
        detect_conflicts: bool = False,
    ) -> None:
        super().__init__(serde=serde)
        self.store = self._checked(store)
        self.threads = Threads(store)
        self._keep_last = None if keep_last is None else retention.check_keep_last(keep_last)
        self._ttl_seconds = None if ttl is None else to_seconds(ttl, "ttl")
        if self._ttl_seconds == 0:
            raise InvalidInputError("ttl must be more than 0; leave it out to keep every thread.")
        self._redact = frozenset(_names(redact))
        self._detect_conflicts = detect_conflicts
        self._indexes = ThreadIndexes(store)
        self._coalescer = WriteCoalescer(store)
        self._lineage = Lineage()
        self._last_codec = Codec(self.store, self.serde)
        interval = min((self._ttl_seconds or 0) / _SWEEPS_PER_TTL, _MAX_SWEEP_INTERVAL_SECONDS)
        self._sweeping = background_task(store, self._sweep, interval)

    @property
    def _codec(self) -> Codec:
        if self._last_codec.serde is not self.serde:  # as in the copy that with_allowlist makes
            self._last_codec = Codec(self.store, self.serde)
        return self._last_codec

    def _index(self, thread_id: Any) -> ThreadIndex:
        return self._indexes.get(events.stream_of(thread_id))

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        """Text that sorts as SqliteSaver's does, so that an imported thread can go on."""
        if isinstance(current, int | float):
            return current + 1
        number = int(current.partition(".")[0]) if current else 0
        return str(number + 1).zfill(events.VERSION_DIGITS)

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        address = tuples.address(config)
        self._expire(address[0])
        return _retried(partial(self._get_tuple, *address))

    def _get_tuple(self, thread_id: Any, namespace: str, id: str | None) -> CheckpointTuple | None:
        index = self._index(thread_id)
        entry = index.find(namespace, id)
        if not namespace and (entry or not index.find("")):
            self._lineage.meet(index.stream, entry.id if entry else None)
        if entry is None:
            if id:
                index.check_was_not_pruned((namespace, str(id)))
            return None
        index.check_is_whole(entry)
        found = tuples.to_tuple(self._codec, thread_id, *index.load(entry))
        if id and self._detect_conflicts:
            found.config["configurable"]["checkpoint_id"] = _Chosen(entry.id)
        return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        self._sweep_if_due()
        since = self._expiry()
        found = listing.search(
            self.store, self._indexes, self._codec, config, filter, before, since
        )
        return islice(found, None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return _retried(partial(self._delta_history, channels, *tuples.address(config)))

    def _delta_history(
        self, channels: Sequence[str], thread_id: Any, namespace: str, id: str | None
    ) -> Mapping[str, DeltaChannelHistory]:
        index, codec = self._index(thread_id), self._codec
        if (entry := index.find(namespace, id)) is None:
            index.check_nothing_is_pruned()
            return {channel: {"writes": []} for channel in channels}
        index.check_is_whole(entry)
        if index.has_opaque:  # only the serializer can tell which channels those hold
            return tuples.histories(codec, map(index.load, index.ancestors(entry)), channels)
        histories: dict[str, DeltaChannelHistory] = {}
        for channel, (seed, writes) in index.replay(entry, channels).items():
            histories[channel] = {"writes": tuples.pending(codec, writes)}
            if seed is not None:
                histories[channel]["seed"] = codec.load(seed)
        return histories

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        thread_id, namespace, _ = tuples.address(config)
        messages, has_later = transcripts.read(self._index(thread_id), namespace, ref)
        load = self._codec.load
        entries = [TranscriptEntry(n, id, load(m)) for n, (id, m) in enumerate(messages, 1)]
        return Transcript(ref.transcript_id, entries, has_later)

    # Writing

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, _, parent = tuples.address(config)
        stream = events.stream_of(thread_id)
        metadata = get_checkpoint_metadata(config, metadata)
        if self._redact:
            metadata = tuples.redacted(metadata, self._redact)
        saved, transcript_writes = tuples.to_saved(self._codec, config, checkpoint, metadata)
        ready = None if transcript_writes else saved.to_event(stream)
        is_fork = isinstance(parent, _Chosen) or metadata.get("source") == "fork"

        def append(
            writes: Callable[[], builtins.list[NewEvent]],
        ) -> tuple[ThreadIndex, builtins.list[Event]]:
            index = self._indexes.get(stream)
            if (known := index.find(saved.namespace, saved.id)) is None:
                self._lineage.check(index, saved, is_fork)
                if self._detect_conflicts and not is_fork:
                    check_is_next(index, saved)
                transcripts.add(index, saved, transcript_writes, new_versions)
            elif transcript_writes:
                transcripts.check_replay(index, known, transcript_writes)
                return index, []
            appended = self.store.append_many(
                [*writes(), ready or saved.to_event(stream)], data=False
            )
            if self._keep_last is not None:
                self._keep(stream, self._keep_last)
            return index, appended

        try:
            with self._coalescer.checkpoint(stream) as writes:
                index, appended = self.store.atomically(partial(append, writes))
        except ConflictError:
            self._take_back_if_lost(stream, (saved.namespace, saved.id), config)
            raise
        if appended and not self.store.in_transaction:
            self._indexes.committed(index, appended)
        if not saved.namespace:
            self._lineage.meet(stream, saved.id)
        self._sweep_if_due()
        return tuples.config_of(thread_id, saved.namespace, saved.id)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread_id, namespace, id = tuples.address(config)
        if id is None:
            raise InvalidInputError("Writes belong to a checkpoint: give its checkpoint_id.")
        dump = self._codec.dump
        if stored := [
            Write(task_path, task_id, WRITES_IDX_MAP.get(channel, n), channel, dump(value))
            for n, (channel, value) in enumerate(writes)
        ]:
            stream = events.stream_of(thread_id)
            is_coalesced = self._coalescer.append(
                events.writes_event(stream, namespace, id, stored)
            )
            if not is_coalesced and not namespace and self._lineage.has_met(stream, id):
                self._lineage.note_if_deleted(self._indexes.get(stream), id)
            self._take_back_if_lost(stream, (namespace, id), config)

    def _take_back_if_lost(self, stream: str, key: Key, config: RunnableConfig) -> None:
        def erase() -> None:
            index = self._indexes.get(stream)
            if offsets := self._lineage.remains(index, key):
                if len(offsets) == len(index.offsets):  # so that its name goes too
                    self.store.erase(stream, reason="late write")
                else:
                    self.store.erase(offsets=offsets, reason="late write")

        if self._lineage.is_lost(stream, key[1], config["configurable"].get("checkpoint_map")):
            self.store.atomically(erase)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._expire(source_thread_id)
        self._expire(target_thread_id)
        with suppress(ThreadNotFoundError):
            self.threads.copy(source_thread_id, target_thread_id)

    # Removing

    def delete_thread(self, thread_id: str) -> None:
        self.threads.delete(thread_id)
        self._codec.forget()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Erase these runs' checkpoints, except those that another's DeltaChannel is made of."""
        for stream, keys in listing.of_runs(self.store, self._codec, _names(run_ids)).items():
            self.store.atomically(partial(self._erase, stream, keys))
        self._codec.forget()

    def _erase(self, stream: str, keys: Collection[tuple[str, str]]) -> None:
        index = self._indexes.get(stream)
        entries = [*index.entries.values()]
        needed = retention.with_ancestors(index, (e for e in entries if e.key not in keys))
        self.store.erase(offsets=index.offsets_of(entries) - index.offsets_of(needed))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInputError(f"strategy is 'keep_latest' or 'delete', not {strategy!r}.")
        for thread_id in _names(thread_ids):
            if strategy == "delete":
                self.delete_thread(thread_id)
            else:
                self.store.atomically(partial(self._keep, events.stream_of(thread_id), 1))

    def _keep(self, stream: str, count: int) -> None:
        retention.prune(self.store, retention.surplus(self._indexes.get(stream), count))

    def _expiry(self) -> datetime | None:
        """With a ``ttl``, the time before which a thread's last write leaves it expired."""
        return None if self._ttl_seconds is None else time_before(self.store, self._ttl_seconds)

    def _expire(self, thread_id: Any) -> None:
        """Drop a thread that has expired before it is used, whether or not a sweep has come by."""
        if (since := self._expiry()) is None or self.store.readonly:
            return

        def is_expired() -> bool:
            index = self._index(thread_id)
            return not index.is_empty and index.is_idle_since(since)

        if is_expired():
            self.store.atomically(lambda: is_expired() and retention.drop(self._index(thread_id)))
        self._sweep_if_due()

    def _sweep_if_due(self) -> None:
        if self._ttl_seconds is not None and not self.store.readonly:
            self._sweeping.run_if_due()

    def _sweep(self) -> None:
        self.threads.prune(idle=self._ttl_seconds)

    aget_tuple = _in_a_thread(get_tuple)
    aget_delta_channel_history = _in_a_thread(get_delta_channel_history)
    aget_transcript = _in_a_thread(get_transcript)
    aput = _in_a_thread(put)
    aput_writes = _in_a_thread(put_writes)
    acopy_thread = _in_a_thread(copy_thread)
    adelete_thread = _in_a_thread(delete_thread)
    adelete_for_runs = _in_a_thread(delete_for_runs)
    aprune = _in_a_thread(prune)
    alist = _iterated_in_a_thread(list)


def _names(names: Iterable[Any]) -> set[str]:
    """One name is not taken for its letters."""
    return {names} if isinstance(names, str) else {str(name) for name in names}


def _retried(read: Callable[[], T]) -> T:
    for _ in range(_READ_ATTEMPTS - 1):
        with suppress(HistoryPrunedError):  # another writer's retention may overtake a read
            return read()
    return read()
