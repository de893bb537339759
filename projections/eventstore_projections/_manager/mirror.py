"""Keeping a ``PersistenceLayer`` up to date with the log.

A layer has no transactions and no place for an offset, and an erased key leaves no name in the log
to delete it by. So there are two means. Changes are *replayed* in order, from the position of a
named consumer, which also keeps them from being pruned meanwhile. And whenever the layer may differ
from what that position says (at the start, after a failure, another process's turn or an erasure),
it is then *compared* with the log, and mended. The position moves only after both.

One process at a time has the turn, by a named lock. The layer's code never runs under the write
lock, or inside a write.
"""

from __future__ import annotations

import inspect
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import takewhile
from typing import Any, TypeVar

from eventstore import (
    Checkpoint,
    Event,
    EventStoreError,
    HistoryPrunedError,
    NewEvent,
    StorageError,
    Store,
    stream_name,
)
from eventstore.toolkit import (
    CHECKPOINTS_STREAM,
    advance_consumer,
    at_exit,
    background_task,
    named_lock,
)
from eventstore_projections._episodes.episodes import EPISODES, Episodes
from eventstore_projections._errors import ConfigError, StateError
from eventstore_projections._keys.events import PREFIX, SAVED, KeyChange
from eventstore_projections._keys.joined import JoinedKeyTable
from eventstore_projections._kit.deadlines import deadline_of
from eventstore_projections._kit.present import latest_now
from eventstore_projections._manager.json_import import take_id, to_episode_events
from eventstore_projections._manager.layer_import import restore_old, take_in
from eventstore_projections._manager.older_layout import (
    erasures,
    in_full,
    is_held,
    name_of,
    names_at,
    saves_among,
    to_checkpoint,
)
from eventstore_projections._manager.persistence import PersistenceLayer
from eventstore_projections._manager.writes import Guard

T = TypeVar("T")

MOVED_IN, _TAKEN = "$MovedIn", "$CheckpointTaken"
_LEASE_SECONDS = 30
_EVERY_SECONDS, _IDLE_PER_BUSY = 1.0, 10


def _up_to(head: int, events: Iterator[Event]) -> Iterator[Event]:
    """A read with ``until`` would raise if the last episode up to there was pruned meanwhile."""
    return takewhile(lambda event: event.offset <= head, events)


class Mirror(Guard):
    def __init__(self, store: Store, episodes: Episodes, layer: PersistenceLayer) -> None:
        for name in sorted(PersistenceLayer.__abstractmethods__):
            if inspect.iscoroutinefunction(getattr(layer, name)):
                raise ConfigError(
                    f"{type(layer).__name__}.{name} is async, and nothing would await it. Write a "
                    "layer's methods with a plain def."
                )
        self._store, self._episodes, self._layer = store, episodes, layer
        self._stream = self._own_stream()
        self._position: int | None = None  # up to which the layer is known to be right
        self._seen: int | None = None  # the same, for erasures: a failure does not undo those
        self._is_stopped = self._was_compared = False
        self._deadlines: dict[str, datetime] = {}
        self._foreign: set[str] = set()
        self._task = background_task(store, self._update_unattended, _EVERY_SECONDS)

    def _own_stream(self) -> str:
        """It says that the layer was taken in. The consumer and the lock have its name too."""
        return stream_name("persistence", str(self._layer.identity))

    def start(self) -> None:
        if not self._store.version(self._stream):
            self._in_turn(self._move_in, "could not be read, and nothing was taken in")
        if not self._store.readonly:
            self._update_at_start()
            self._task.repeat()
            at_exit(self._update_at_exit)

    def _update_at_start(self) -> None:
        with suppress(EventStoreError):  # the program can go on without it, and a flush will tell
            self.update()

    def stop(self) -> None:
        self._task.stop()
        self._task.wait()
        self._is_stopped = True

    def admit(self, save: NewEvent, unwritten: Mapping[str, NewEvent]) -> None:
        """Refuse a key that would have the same name in the layer as another."""
        if other := JoinedKeyTable(self._store).colliding_key(save.stream, unwritten):
            raise StateError(
                f"The key {other[1]!r:.80} of the namespace {other[0]!r:.80} has the same name in "
                f"{self._shown()}. Rename one of the two."
            )

    def _shown(self) -> str:
        return type(self._layer).__name__

    def _in_turn(self, work: Callable[[], T], failure: str) -> T:
        with named_lock(self._store, self._stream, timeout=None, lease=_LEASE_SECONDS) as lock:
            self._lock = lock
            try:
                return work()
            except EventStoreError:
                raise
            except Exception as error:
                raise StorageError(
                    f"The log is whole, but {self._shown()} {failure}: {error!r:.500}"
                ) from error

    @contextmanager
    def _offering(self, what: str, remedy: str) -> Iterator[None]:
        """No retry gets past a value that the layer cannot hold, so the user must be told which."""
        try:
            yield
        except EventStoreError:
            raise
        except (TypeError, ValueError) as error:
            raise StorageError(
                f"The log is whole, but {self._shown()} is behind, as it refuses {what}: "
                f"{error!r:.500}. Have it take such values, or {remedy}."
            ) from error

    # Taking in

    def _move_in(self) -> None:
        store, layer = self._store, self._layer

        def move_in() -> list[str]:
            overruled = take_in(store, state, episodes)
            self._record(store.append(self._stream, MOVED_IN).offset)
            return overruled

        if not store.version(self._stream):
            state, episodes = layer.load_all_state(), layer.load_episodes()
            if overruled := store.atomically(move_in):
                warnings.warn(
                    f"The log already had other values than {self._shown()}, and keeps them. The "
                    f"layer's are in the history of: {', '.join(overruled):.500}.",
                    stacklevel=1,
                )

    def restore(self, id: str) -> list[KeyChange] | None:
        """Restore a checkpoint that only the layer has. Those cannot be listed to take in."""
        store = self._store
        is_kept = any(kept.id == id for kept in store.checkpoints())
        if is_kept or store.in_transaction or id in self._ever_taken():
            return None
        if (old := self._in_turn(lambda: self._load(id), "could not be read")) is None:
            return None
        taken_in_at = next(store.offsets(self._stream))
        events, left_out = store.atomically(lambda: restore_old(store, id, old, taken_in_at))
        if left_out:
            warnings.warn(
                f"Of the checkpoint {id!r:.80}, the keys that may have been erased since were not "
                f"restored: {left_out:,}.",
                stacklevel=3,
            )
        return [KeyChange.from_event(event) for event in events]

    # Keeping up

    def update(self) -> None:
        """What a transaction has written is not the layer's to see until it has committed."""
        if not self._store.in_transaction and self._may_differ():
            self._in_turn(self._catch_up, "is behind")

    def _may_differ(self) -> bool:
        return self._is_behind()

    def _is_behind(self) -> bool:
        deadline = min(self._deadlines.copy().values(), default=None)
        has_lapsed = deadline is not None and deadline <= self._store.now()
        return has_lapsed or self._position != self._store.head

    def _update_unattended(self) -> None:
        started = time.thread_time()
        if self._is_behind():
            self.update()
        self._task.seconds = max(_EVERY_SECONDS, _IDLE_PER_BUSY * (time.thread_time() - started))

    def _update_at_exit(self) -> None:
        try:
            if not self._store.closed and not self._is_stopped and self._is_behind():
                self.update()
        except EventStoreError as error:
            warnings.warn(str(error), stacklevel=1)

    def _catch_up(self) -> None:
        known, self._position = self._position, None
        head = self._store.head
        self._bring(known, head)
        self._position = head

    def _record(self, offset: int) -> None:
        advance_consumer(self._store, self._stream, offset)

    def _bring(self, known: int | None, head: int) -> None:
        store = self._store
        start = store.consumers().get(self._stream, head)
        self._seen = start if self._seen is None else min(start, self._seen)
        erasure = next(erasures(store, self._seen, head), None)
        held = set() if known == start else self._mend_episodes(start, head)
        streams = (EPISODES.stream, CHECKPOINTS_STREAM)
        for event in _up_to(head, store.read(streams, prefix=PREFIX, after=start)):
            try:
                self._lock.check()
                if event.offset not in held:
                    self._replay(event)
            except Exception:
                self._record(min(event.offset, erasure or head) - 1)
                raise
        if known != start or erasure:
            self._mend_keys(head, bool(erasure))
        self._drop_lapsed()
        if erasure:
            self._scrub_checkpoints()
        for kept in store.checkpoints() if known != start else ():
            if self._load(kept.id) is None:
                self._send_checkpoint(kept)
        self._record(head)
        self._seen = head

    def _replay(self, event: Event) -> None:
        if event.stream.startswith(PREFIX):
            self._send(event)
        elif event.stream == EPISODES.stream:
            self._send_episode(event)
        elif event.type == _TAKEN:
            for kept in (it for it in self._store.checkpoints() if it.id == event.data["id"]):
                self._send_checkpoint(kept)

    def _send_episode(self, event: Event) -> None:
        episode = EPISODES.to_episode(event)
        with self._offering(f"the episode at offset {event.offset}", "erase that episode"):
            self._layer.save_episode(episode)

    def _send_checkpoint(self, kept: Checkpoint) -> None:
        with suppress(HistoryPrunedError):  # it was taken of a past that was already gone
            checkpoint = to_checkpoint(self._store, kept, self._episodes)
            with self._offering(f"the checkpoint {kept.id!r:.80}", "delete that checkpoint"):
                self._layer.save_checkpoint(checkpoint)

    def _send(self, event: Event) -> None:
        store, name = self._store, name_of(event.stream)
        self._deadlines.pop(name, None)
        if event.type != SAVED:
            self._delete(name)
            if other := JoinedKeyTable(store).live_cut(event.stream, event.offset):
                self._send(other)
            return
        with self._offering(f"the value of {name!r:.80}", "save or delete that key"):
            try:
                self._layer.save(name, event.data)
            except (TypeError, ValueError):
                if store.version(event.stream) == event.version:  # else a later one replaces it
                    raise
        if deadline := deadline_of(event):
            self._deadlines[name] = deadline

    def _delete(self, name: str) -> None:
        with suppress(KeyError):  # a repeat finds nothing to delete
            self._layer.delete(name)

    def _drop_lapsed(self) -> None:
        now = self._store.now()
        for name in [name for name, deadline in self._deadlines.items() if deadline <= now]:
            self._delete(name)
            del self._deadlines[name]

    def _mend_episodes(self, start: int, head: int) -> set[int]:
        """Send those up to ``start`` that follow the layer's last. Returns those that it has."""
        store = self._store
        ids = Counter(it.meta["id"] for it in to_episode_events(store, self._layer.load_episodes()))
        held: set[int] = set()
        lacking: list[int] = []
        for event in _up_to(head, store.read(EPISODES.stream, data=False)):
            if take_id(ids, event):
                held.add(event.offset)
                lacking.clear()  # a layer may keep only its newest
            elif event.offset <= start:
                lacking.append(event.offset)
        for event in store.events_at(lacking):
            self._send_episode(event)
        return held

    def _mend_keys(self, head: int, has_erased: bool) -> None:
        """A key that the log never had is someone else's, unless it may be one that was erased."""
        store, held = self._store, dict(self._layer.load_all_state())
        saves = saves_among(latest_now(store, PREFIX, head), store.now())
        self._deadlines = {n: at for n, save in saves.items() if (at := deadline_of(save))}
        mended = set()
        for name, save in sorted(saves.items(), key=lambda item: item[1].offset):
            if name not in held or not is_held(save.data, held[name]):
                self._lock.check()
                self._send(save)
                mended.add(name)
        if extra := held.keys() - saves.keys() - self._foreign:
            ours = {name_of(stream) for stream in store.streams(PREFIX)}
            if not has_erased and not any(erasures(store, head)):
                self._foreign |= {name for name in extra if in_full(name) not in ours}
            for name in sorted(extra - self._foreign):
                self._delete(name)
        is_first, self._was_compared = not self._was_compared, True
        if is_first and not has_erased:
            self._warn_of(mended & held.keys(), "values that the log has now overwritten")
            self._warn_of(self._foreign, "keys that the log has not taken in")

    def _warn_of(self, names: set[str], what: str) -> None:
        """Another layer of the same class looks just like one that somebody has edited."""
        if names:
            warnings.warn(
                f"{self._shown()} had {what}: {', '.join(map(repr, sorted(names))):.500}. A layer "
                "is taken in only once. If this is another one, give it an identity of its own.",
                stacklevel=1,
            )

    def _ever_taken(self) -> dict[str, int]:
        taken = self._store.read(CHECKPOINTS_STREAM, types=_TAKEN)
        return {event.data["id"]: event.data["offset"] for event in taken}

    def _load(self, checkpoint_id: str) -> dict[str, Any] | None:
        with suppress(KeyError, FileNotFoundError):
            return self._layer.load_checkpoint(checkpoint_id)
        return None

    def _scrub_checkpoints(self) -> None:
        """A layer cannot delete one, so those that the log has deleted are scrubbed too."""
        kept = {checkpoint.id: checkpoint for checkpoint in self._store.checkpoints()}
        for id, offset in self._ever_taken().items():
            if (old := self._load(id)) is None:
                continue
            held = {in_full(name): value for name, value in old["memory_store"].items()}
            if id in kept:
                left = to_checkpoint(self._store, kept[id], self._episodes)["memory_store"]
            else:
                names = names_at(self._store, offset)
                left = {name: value for name, value in held.items() if name in names}
            if any(name not in left or not is_held(left[name], held[name]) for name in held):
                self._layer.save_checkpoint({**old, "checkpoint_id": id, "memory_store": left})
