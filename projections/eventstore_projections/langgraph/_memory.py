"""LangGraph's long-term memory: its operations, in terms of the items in ``_memories``."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import Any

from langgraph.store.base import (
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_op_namespace,
)

from eventstore import Event, InvalidInputError, ReadOnlyError, Removal, Store, stream_parts
from eventstore.toolkit import IN_A_THREAD, Aio, Steps, check_count, stepwise, to_seconds
from eventstore_projections._kit.arguments import as_stored
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._kit.expiry import SWEEP_SECONDS, Sweeper
from eventstore_projections._kit.kind import Selection
from eventstore_projections._kit.selection import erase_selected
from eventstore_projections._memories import items
from eventstore_projections._memories.items import Commit, Embedding, Namespace, stream_of
from eventstore_projections._memories.kind import select_memories
from eventstore_projections._memories.order import MEMORY_ORDER
from eventstore_projections._memories.reading import Hit, Reader, has_order_index, to_page
from eventstore_projections._memories.retention import MEMORY_EXPIRY
from eventstore_projections.langgraph._embedding import Embedder, check_fields
from eventstore_projections.langgraph._opening import FromConnString
from eventstore_projections.langgraph._past import ReadsThePast

_REFRESHES_PER_TTL = 100  # so that an item that is read all the time has a bounded history
_REINDEX_PAGE = 128


class EventLogMemoryStore(FromConnString, ReadsThePast):
    """A ``BaseStore`` in the log, for sync and async graphs. TTLs are in minutes.

    With an ``index``, a search's ``query`` ranks items by meaning.
    """

    supports_ttl = True

    def __init__(
        self,
        store: Store,
        *,
        ttl: TTLConfig | None = None,
        index: IndexConfig | Mapping[str, Any] | None = None,
    ) -> None:
        self.store = self._checked(store)
        self.ttl_config = ttl
        self.index_config = index
        self._embedder = Embedder(store, index) if index else None
        self.embeddings = self._embedder and self._embedder.embeddings
        for name in {*(ttl or ())}.difference(TTLConfig.__annotations__):
            warnings.warn(f"ttl has the unknown key {name!r}, which does nothing.", stacklevel=2)
        _seconds((ttl or {}).get("default_ttl"), "default_ttl")
        interval = _seconds((ttl or {}).get("sweep_interval_minutes"), "sweep_interval_minutes")
        self._sweeper = Sweeper.of(store, MEMORY_EXPIRY, interval or SWEEP_SECONDS).begin()
        if has_order_index(store):
            store.register(MEMORY_ORDER)

    @stepwise
    def batch(self, ops: Iterable[Op]) -> Steps[list[Result]]:
        """Reads see the items as they were before the batch; its writes are one commit."""
        ops = [*ops]
        yield IN_A_THREAD
        for op in ops:
            validate_op_namespace(op)
        puts = {stream_of(*op[:2]): self._checked_put(op) for op in ops if isinstance(op, PutOp)}
        reader = Reader(self.store, self._point)
        got = reader.get(stream_of(*op[:2]) for op in ops if isinstance(op, GetOp))
        results: list[Result] = []
        read: dict[str, Event] = {}
        for op in ops:
            if isinstance(op, GetOp):
                last = got.get(stream_of(op.namespace, op.key))
                results.append(None if last is None else Item(**_item_fields(last)))
                read |= {last.stream: last} if last and op.refresh_ttl else {}
            elif isinstance(op, SearchOp):
                hits = yield from self._search(reader, op)
                results.append([SearchItem(**_item_fields(e), score=score) for e, score in hits])
                read |= {event.stream: event for event, _ in hits if op.refresh_ttl}
            elif isinstance(op, ListNamespacesOp):
                results.append(_namespaces(reader, op))
            elif isinstance(op, PutOp):
                results.append(None)
            else:
                raise InvalidInputError(f"{type(op).__name__} is not an operation of a store.")
        stale = []
        if not self.store.readonly and self._point is None:
            stale = [e for e in read.values() if e.stream not in puts and _is_stale(e, reader.now)]
        if puts or stale:
            embeddings = items.embeddings(self.store, stale) | (yield from self._embed(puts))
            written = self.store.atomically(partial(self._write, puts, stale, embeddings))
            self._sweeper.wrote(sum(e.size_bytes for e in written if deadline_of(e)))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        results: list[Result] = await Aio(self).batch(ops)
        return results

    @stepwise
    def reindex(self, namespace_prefix: Namespace = ()) -> Steps[int]:
        """Embed the items that lack vectors of this index's model and fields. Says how many.

        It commits as it goes, so a run that was stopped loses little.
        """
        yield IN_A_THREAD
        if (embedder := self._embedder) is None:
            raise InvalidInputError("reindex() needs a memory store that was given an index.")
        if self.store.readonly:
            raise ReadOnlyError("The store was opened with readonly=True. Open it without.")
        reader, count = Reader(self.store), 0
        catalog = reader.vectors(namespace_prefix, (yield from embedder.space()))
        unindexed = [entry.stream for entry in catalog.unindexed(reader.now)]
        for start in range(0, len(unindexed), _REINDEX_PAGE):
            streams = unindexed[start : start + _REINDEX_PAGE]
            while streams:  # those that someone wrote while they were being embedded
                found = reader.get(streams).items()
                lasts = {name: last for name, last in found if last.meta.get("index") is not False}
                wanted = {name: (e.data, e.meta.get("index")) for name, e in lasts.items()}
                embeddings = yield from embedder.embed(wanted, lasts)
                streams = self.store.atomically(partial(self._attach, lasts, embeddings))
                count += len(lasts) - len(streams)
        return count

    async def areindex(self, namespace_prefix: Namespace = ()) -> int:
        count: int = await Aio(self).reindex(namespace_prefix)
        return count

    def erase(
        self,
        namespace: Namespace,
        key: str | None = None,
        *,
        reason: str = "request",
        dry_run: bool = False,
    ) -> Removal:
        """Erase one item, or a namespace and those below it: every version, with its vectors."""
        stream = stream_of(namespace, str(key))

        def select() -> Selection:
            return select_memories(self.store, namespace) if key is None else Selection([stream])

        return erase_selected(self.store, select, reason, dry_run)

    async def aerase(self, namespace: Namespace, key: str | None = None, **options: Any) -> Removal:
        removal: Removal = await Aio(self).erase(namespace, key, **options)
        return removal

    def sweep_ttl(self) -> int:
        """Prune what has expired now, and say how many events went. Writers do so unasked."""
        return MEMORY_EXPIRY.prune(self.store)

    def _checked_put(self, op: PutOp) -> PutOp:
        """With its TTL in seconds. All is checked before the model is paid for."""
        if op.value is None:
            return op
        if not isinstance(op.value, Mapping):
            raise InvalidInputError(
                f"An item's value must be a dict, not {type(op.value).__name__}."
            )
        index = op.index
        if index is not None and index is not False:
            is_checked = self._embedder is not None or isinstance(index, list | tuple)
            index = check_fields(index, "A put's index") if is_checked else None
        value = op.value if self._embedder is None else as_stored(dict(op.value))
        return op._replace(value=value, index=index, ttl=_seconds(op.ttl, "ttl"))

    def _search(self, reader: Reader, op: SearchOp) -> Steps[list[Hit]]:
        wanted = op.namespace_prefix, op.filter, to_page(op.offset, op.limit)
        if op.query and self._embedder is not None:
            if not isinstance(op.query, str):
                raise InvalidInputError(f"A query must be text, not {type(op.query).__name__}.")
            space = yield from self._embedder.space()
            return reader.rank(*wanted, space, (yield from self._embedder.query(op.query)))
        if op.query:
            warnings.warn(
                "The query is ignored, as this memory store has no index: the items come in the "
                'order of their creation. Give it index={"dims": …, "embed": …}.',
                stacklevel=1,
            )
        return reader.search(*wanted)

    def _embed(self, puts: dict[str, PutOp]) -> Steps[dict[str, Embedding]]:
        wanted = {
            stream: (op.value, op.index)
            for stream, op in puts.items()
            if op.value is not None and op.index is not False
        }
        if self._embedder is None or not wanted or self.store.readonly:
            return {}
        return (yield from self._embedder.embed(wanted, items.lasts(self.store, wanted)))

    def _write(
        self, puts: dict[str, PutOp], stale: list[Event], embeddings: dict[str, Embedding]
    ) -> list[Event]:
        commit = Commit(self.store, [*puts, *(event.stream for event in stale)])

        def deadline(seconds: float | None) -> datetime | None:
            return None if seconds is None else commit.now + timedelta(seconds=seconds)

        for stream, op in puts.items():
            if op.value is None:
                commit.delete(stream)
            else:
                meta = {"ttl_seconds": op.ttl, "expires_at": deadline(op.ttl), "index": op.index}
                commit.put(stream, op.value, embeddings.get(stream), **meta)
        for event in filter(commit.is_last, stale):
            expires_at = deadline(event.meta["ttl_seconds"])
            commit.refresh(event, embeddings.get(event.stream), expires_at=expires_at)
        return commit.append()

    def _attach(self, lasts: dict[str, Event], embeddings: dict[str, Embedding]) -> list[str]:
        commit = Commit(self.store, lasts)
        for last in filter(commit.is_last, lasts.values()):
            commit.refresh(last, embeddings[last.stream])
        commit.append()
        return [last.stream for last in lasts.values() if not commit.is_last(last)]


def _seconds(minutes: float | None, what: str) -> float | None:
    if minutes is None:
        return None
    if isinstance(minutes, timedelta):
        return to_seconds(minutes, what)
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not minutes >= 0:
        raise InvalidInputError(f"{what} must be minutes, from 0 up, not {minutes!r}.")
    return to_seconds(minutes * 60, what)


def _item_fields(event: Event) -> dict[str, Any]:
    *namespace, key = stream_parts(event.stream)
    times = {name: event.meta[name] for name in ("created_at", "updated_at")}
    return {"namespace": tuple(namespace), "key": key, "value": event.data, **times}


def _is_stale(event: Event, now: datetime) -> bool:
    """Whether a read should start its TTL afresh."""
    if (deadline := deadline_of(event)) is None or "ttl_seconds" not in event.meta:
        return False
    ttl = timedelta(seconds=event.meta["ttl_seconds"])
    return now + ttl - deadline >= ttl / _REFRESHES_PER_TTL


def _namespaces(reader: Reader, op: ListNamespacesOp) -> list[Namespace]:
    conditions = op.match_conditions or ()
    if unknown := [c.match_type for c in conditions if c.match_type not in ("prefix", "suffix")]:
        raise InvalidInputError(f"A match is 'prefix' or 'suffix', not {unknown[0]!r}.")
    if any(isinstance(condition.path, str) for condition in conditions):
        raise InvalidInputError('A prefix or a suffix is a tuple of labels, such as ("users",).')
    path = next((c.path for c in conditions if c.match_type == "prefix"), ())
    return reader.namespaces(
        tuple(takewhile(lambda label: label != "*", path)),
        lambda namespace: all(_meets(namespace, condition) for condition in conditions),
        None if op.max_depth is None else check_count(op.max_depth, "max_depth"),
        to_page(op.offset, op.limit),
    )


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(a in ("*", b) for a, b in pairs)
