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

from eventstore import Duration, InvalidInputError, Store
from eventstore.toolkit import (
    IN_A_THREAD,
    Aio,
    Steps,
    before_reading,
    stepwise,
    store_local,
    to_seconds,
)
from eventstore_projections.langgraph import _listing as listing
from eventstore_projections.langgraph import _transcripts as transcripts
from eventstore_projections.langgraph import _tuples as tuples
from eventstore_projections.langgraph._codec import Codec
from eventstore_projections.langgraph._exclusive import Exclusive, lock_of
from eventstore_projections.langgraph._expiry import IdleThreads
from eventstore_projections.langgraph._internals import Transcript, TranscriptEntry, TranscriptRef
from eventstore_projections.langgraph._opening import FromConnString
from eventstore_projections.langgraph._writing import ThreadWriter
from eventstore_projections.threads import ThreadNotFoundError, Threads
from eventstore_projections.threads import _events as events
from eventstore_projections.threads import _retention as retention
from eventstore_projections.threads._events import Saved, Write
from eventstore_projections.threads._index import ThreadIndex
from eventstore_projections.threads._indexes import ThreadIndexes

if TYPE_CHECKING:
    from langgraph.checkpoint.base import DeltaChannelHistory

T = TypeVar("T")
P = ParamSpec("P")


class _Chosen(str):
    """The id of a checkpoint that was asked for by name: to go on from it is to fork on purpose."""


def _for_asyncio(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The async twin of a method. It has its signature, in which LangGraph looks for task_path."""

    @wraps(method)
    async def twin(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return await getattr(Aio(self), method.__name__)(*args, **kwargs)

    return twin


def _iterated_for_asyncio(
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
        if keep_last is not None:
            retention.check_keep_last(keep_last)
        self._idle = None if ttl is None else _idle_threads(store, to_seconds(ttl, "ttl"))
        self._redact = frozenset(_names(redact))
        self._detect_conflicts = detect_conflicts
        self._indexes = ThreadIndexes.of(store)
        self._writer = ThreadWriter(store, keep_last, detect_conflicts)
        self._last_codec = Codec(self.store, self.serde)

    @property
    def _codec(self) -> Codec:
        if self._last_codec.serde is not self.serde:  # as in the copy that with_allowlist makes
            self._last_codec = Codec(self.store, self.serde)
        return self._last_codec

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        """Text that sorts as SqliteSaver's does, so that an imported thread can go on."""
        if isinstance(current, int | float):
            return current + 1
        number = int(current.partition(".")[0]) if current else 0
        return str(number + 1).zfill(events.VERSION_DIGITS)

    # Reading

    @stepwise
    def get_tuple(self, config: RunnableConfig) -> Steps[CheckpointTuple | None]:
        thread_id, namespace, id = tuples.address(config)
        stream = events.stream_of(thread_id)
        if self._idle is not None or self._indexes.peek(stream) is None:
            yield IN_A_THREAD
        yield from before_reading(self.store)
        if self._has_expired(stream):
            return None
        if (loaded := self._indexes.read(stream, partial(self._load, namespace, id))) is None:
            return None
        found = tuples.to_tuple(self._codec, thread_id, *loaded)
        if id and self._detect_conflicts:
            found.config["configurable"]["checkpoint_id"] = _Chosen(loaded[0].id)
        return found

    def _load(
        self, namespace: str, id: str | None, index: ThreadIndex
    ) -> tuple[Saved, builtins.list[Write]] | None:
        entry = index.find(namespace, id)
        if not namespace and (entry or not index.find("")):
            self._writer.lineage.note_seen(index.stream, entry.id if entry else None)
        if entry is None:
            if id:
                index.check_was_not_pruned((namespace, str(id)))
            return None
        index.check_is_whole(entry)
        return index.load(entry)

    def _has_expired(self, stream: str) -> bool:
        """Whether a thread that could not be dropped, in a read-only store, must read as empty."""
        if (idle := self._idle) is None:
            return False
        idle.sweep_if_due()
        index = self._indexes.get(stream)
        if index.is_empty or not index.is_idle_since(idle.since()):
            return False
        idle.drop(stream)
        return self.store.readonly

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        since = None
        if self._idle is not None:
            self._idle.sweep_if_due()
            since = self._idle.since()
        found = listing.search(
            self.store, self._indexes, self._codec, config, filter, before, since, limit
        )
        return islice(found, None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread_id, namespace, id = tuples.address(config)
        read = partial(self._delta_history, channels, namespace, id)
        return self._indexes.read(events.stream_of(thread_id), read)

    def _delta_history(
        self, channels: Sequence[str], namespace: str, id: str | None, index: ThreadIndex
    ) -> Mapping[str, DeltaChannelHistory]:
        codec = self._codec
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
        messages, has_later = self._indexes.read(
            events.stream_of(thread_id), lambda index: transcripts.read(index, namespace, ref)
        )
        load = self._codec.load
        entries = [TranscriptEntry(n, id, load(m)) for n, (id, m) in enumerate(messages, 1)]
        return Transcript(ref.transcript_id, entries, has_later)

    # Writing

    def exclusive(
        self, thread_id: str, timeout: Duration | None = 0, *, lease: Duration = 30
    ) -> Exclusive:
        """Hold a thread for a ``with`` or an ``async with`` block, against all other such blocks.

        If another holds it for longer than ``timeout``, this raises ``BusyError``. A holder on
        another machine counts as dead once it has been silent for ``lease``. The writes of a holder
        that has lost the thread raise ``LeaseLostError``.
        """
        return Exclusive(self.store, thread_id, timeout, lease)

    @stepwise
    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Steps[RunnableConfig]:
        thread_id, _, parent = tuples.address(config)
        metadata = get_checkpoint_metadata(config, metadata)
        if self._redact:
            metadata = tuples.redacted(metadata, self._redact)
        saved, transcript_writes = tuples.to_saved(self._codec, config, checkpoint, metadata)
        is_fork = isinstance(parent, _Chosen) or metadata.get("source") == "fork"
        yield from self._writer.put_checkpoint(
            events.stream_of(thread_id),
            saved,
            is_fork,
            transcript_writes,
            new_versions,
            _callers(config),
        )
        if self._idle is not None:
            self._idle.sweep_if_due()
        return tuples.config_of(thread_id, saved.namespace, saved.id)

    @stepwise
    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> Steps[None]:
        thread_id, namespace, id = tuples.address(config)
        if id is None:
            raise InvalidInputError("Writes belong to a checkpoint: give its checkpoint_id.")
        dump = self._codec.dump
        if stored := [
            Write(task_path, task_id, WRITES_IDX_MAP.get(channel, n), channel, dump(value))
            for n, (channel, value) in enumerate(writes)
        ]:
            event = events.writes_event(
                self.store, events.stream_of(thread_id), namespace, id, stored
            )
            yield from self._writer.put_writes(event, (namespace, id), _callers(config))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = map(events.stream_of, (source_thread_id, target_thread_id))
        if lock := lock_of(self.store, target):
            lock.check()
        self._has_expired(target)
        with suppress(ThreadNotFoundError):
            if not self._has_expired(source):
                self.threads.copy(source_thread_id, target_thread_id)

    # Removing

    def delete_thread(self, thread_id: str) -> None:
        self._writer.atomically(
            events.stream_of(thread_id), partial(self.threads.delete, thread_id)
        )
        self._codec.forget()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Erase these runs' checkpoints, except those that another's DeltaChannel is made of."""
        for stream, keys in listing.of_runs(self.store, self._codec, _names(run_ids)).items():
            self._writer.atomically(stream, partial(self._erase, stream, keys))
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
                stream = events.stream_of(thread_id)
                self._writer.atomically(stream, partial(self._keep_latest, stream))

    def _keep_latest(self, stream: str) -> None:
        retention.apply([self._indexes.get(stream)], 1, None)

    aget_tuple = _for_asyncio(get_tuple)
    aget_delta_channel_history = _for_asyncio(get_delta_channel_history)
    aget_transcript = _for_asyncio(get_transcript)
    aput = _for_asyncio(put)
    aput_writes = _for_asyncio(put_writes)
    acopy_thread = _for_asyncio(copy_thread)
    adelete_thread = _for_asyncio(delete_thread)
    adelete_for_runs = _for_asyncio(delete_for_runs)
    aprune = _for_asyncio(prune)
    alist = _iterated_for_asyncio(list)


def _idle_threads(store: Store, ttl_seconds: float) -> IdleThreads:
    if not ttl_seconds:
        raise InvalidInputError("ttl must be more than 0; leave it out to keep every thread.")
    return store_local(store, (IdleThreads, ttl_seconds), partial(IdleThreads, store, ttl_seconds))


def _callers(config: RunnableConfig) -> Any:
    return config["configurable"].get("checkpoint_map")


def _names(names: Iterable[Any]) -> set[str]:
    """One name is not taken for its letters."""
    return {names} if isinstance(names, str) else {str(name) for name in names}
