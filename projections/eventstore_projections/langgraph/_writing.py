"""Appending a thread's checkpoints and writes.

A checkpoint may be appended only if what it goes on from is still there. The usual way is to judge
by the cached index, and have the commit check that the judgement still holds: that reads nothing,
and shares a commit with other threads' steps. Anything unusual, and any failed check, takes the
sure way, which judges again under the write lock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext, suppress
from typing import Any, TypeVar

from eventstore import ConflictError, Event, LeaseLostError, NewEvent, Store, VersionConflictError
from eventstore.toolkit import IN_A_THREAD, Condition, Steps, append_if
from eventstore_projections.langgraph import _transcripts as transcripts
from eventstore_projections.langgraph._exclusive import lock_of
from eventstore_projections.langgraph._internals import TranscriptWrite
from eventstore_projections.langgraph._keep_last import KeepLast
from eventstore_projections.langgraph._lineage import Lineage, check_is_next, origin_of
from eventstore_projections.threads import _events as events
from eventstore_projections.threads._events import Saved
from eventstore_projections.threads._index import Key, ThreadIndex
from eventstore_projections.threads._indexes import ThreadIndexes

T = TypeVar("T")


class ThreadWriter:
    def __init__(self, store: Store, keep_last: int | None, detect_conflicts: bool) -> None:
        self._store = store
        self._keep_last = None if keep_last is None else KeepLast.of(store, keep_last)
        self._detect_conflicts = detect_conflicts
        self._indexes = ThreadIndexes.of(store)
        self.lineage = Lineage()

    def atomically(self, stream: str, work: Callable[[], T]) -> T:
        """Change a thread, unless the caller held it exclusively and has lost it."""
        lock = lock_of(self._store, stream)

        def fenced() -> T:
            if lock is not None:
                lock.check()
            return work()

        return self._store.atomically(fenced)

    def put_checkpoint(
        self,
        stream: str,
        saved: Saved,
        is_fork: bool,
        transcript_writes: Mapping[str, TranscriptWrite],
        changed: Collection[str],
        callers: Any,
    ) -> Steps[None]:
        event = None if transcript_writes else saved.to_event(self._store, stream)
        keep_last = self._keep_last

        def append_surely() -> list[Event]:
            index = self._indexes.get(stream)
            if (known := index.find(saved.namespace, saved.id)) is None:
                self.lineage.check(index, saved, is_fork)
                if self._detect_conflicts and not is_fork:
                    check_is_next(index, saved)
                transcripts.add(index, saved, transcript_writes, changed)
            elif transcript_writes:
                transcripts.check_replay(index, known, transcript_writes)
                return []
            appended = self._store.append_many(
                [event or saved.to_event(self._store, stream)], data=False
            )
            if keep_last is not None:
                keep_last.prune([stream])
            return appended

        with keep_last.putting() if keep_last else nullcontext(True) as shares:
            if not (shares and event and (yield from self._append_usually(event, saved, is_fork))):
                yield from self._commit_alone(stream, saved, append_surely, callers)
            elif keep_last is not None:
                yield from keep_last.prune_with_others(stream)
        if not saved.namespace:
            self.lineage.note_seen(stream, saved.id)

    def _commit_alone(
        self, stream: str, saved: Saved, append: Callable[[], list[Event]], callers: Any
    ) -> Steps[None]:
        yield IN_A_THREAD
        try:
            self._take_in(self.atomically(stream, append))
        except LeaseLostError:
            raise
        except ConflictError:
            yield from self._take_back_if_lost(stream, (saved.namespace, saved.id), callers)
            raise

    def _append_usually(self, event: NewEvent, saved: Saved, is_fork: bool) -> Steps[bool]:
        index = self._indexes.peek(event.stream)
        if index is None or (condition := self._condition(index, saved, is_fork)) is None:
            yield IN_A_THREAD
            condition = self._condition(self._indexes.get(event.stream), saved, is_fork)
        with suppress(VersionConflictError):
            if condition is not None:
                self._take_in((yield from append_if(self._store, [event], condition)))
                return True
        return False

    def _condition(self, index: ThreadIndex, saved: Saved, is_fork: bool) -> Condition | None:
        """What must still be so at the commit; ``None`` if this index does not allow the put."""
        version, origin = index.version, origin_of(saved)  # the version first, as the index grows
        entry = None if origin is None else index.entries.get(origin)
        if (origin and not entry) or (saved.namespace, saved.id) in index.entries:
            return None
        unless = [events.EXPIRED]
        if self._detect_conflicts and not is_fork and not saved.namespace:
            if index.find("") is not entry:
                return None
            unless.append(events.CHECKPOINT)
        remaining = entry.offsets[:1] if entry else ()
        return Condition(
            index.stream, version, unless, remaining, lock_of(self._store, index.stream)
        )

    def put_writes(self, event: NewEvent, key: Key, callers: Any) -> Steps[None]:
        """LangGraph saves the step's checkpoint a moment later, so these linger for its commit."""
        stream, lock = event.stream, lock_of(self._store, event.stream)
        was_seen = not key[0] and self.lineage.has_seen(stream, key[1])
        index = self._indexes.peek(stream)
        entry = None if index is None else index.entries.get(key)
        condition = Condition(stream, remaining=entry.offsets[:1] if entry else (), lock=lock)
        try:
            appended = yield from append_if(self._store, [event], condition, may_linger=True)
        except VersionConflictError:
            entry, condition = None, Condition(stream, lock=lock)
            appended = yield from append_if(self._store, [event], condition)
        self._take_in(appended)
        if entry is None and was_seen:
            yield IN_A_THREAD
            self.lineage.note_if_deleted(self._indexes.get(stream), key[1])
        yield from self._take_back_if_lost(stream, key, callers)

    def _take_in(self, appended: list[Event]) -> None:
        if appended and not self._store.in_transaction:
            self._indexes.committed(appended)

    def _take_back_if_lost(self, stream: str, key: Key, callers: Any) -> Steps[None]:
        def erase() -> None:
            index = self._indexes.get(stream)
            if offsets := self.lineage.remains(index, key):
                if len(offsets) == len(index.offsets):  # so that its name goes too
                    self._store.erase(stream, reason="late write")
                else:
                    self._store.erase(offsets=offsets, reason="late write")

        if self.lineage.is_lost(stream, key[1], callers):
            yield IN_A_THREAD
            self._store.atomically(erase)
