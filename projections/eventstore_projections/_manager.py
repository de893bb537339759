"""``StateManager``: a thin front over keys, episodes and sessions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import eventstore
from eventstore import Aio, Duration, NewEvent, Point, Removal, Store, UnknownPointError
from eventstore_projections._attribution import attributed
from eventstore_projections._buffer import WriteBuffer
from eventstore_projections._checkpoints import list_checkpoints
from eventstore_projections._config import Config, read_config
from eventstore_projections._episodes import Episode, Episodes, Introspections
from eventstore_projections._errors import UnknownStatePointError
from eventstore_projections._key_limit import KeyLimit
from eventstore_projections._key_streams import Change, is_live, key_stream
from eventstore_projections._keys import Keys
from eventstore_projections._statistics import statistics
from eventstore_projections._text import FilePath, read_yaml
from eventstore_projections._upkeep import Upkeep

if TYPE_CHECKING:
    from eventstore_projections._json_backend import JsonFiles
    from eventstore_projections._sessions import Session

_ABSENT = object()


class StateManager:
    """A program's keys, episodes and sessions, with checkpoints and time travel.

    ``config`` is a dict, or an open store; or give both, as ``StateManager(config, store=store)``.
    A store that was passed in is left open. ``with`` is optional.
    """

    def __init__(
        self, config: Mapping[str, Any] | Store | None = None, *, store: Store | None = None
    ) -> None:
        if isinstance(config, Store):
            config, store = None, config
        self._start(read_config(config), store)

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        """Read the configuration from a YAML file."""
        manager = cls.__new__(cls)
        manager._start(read_config(read_yaml(path), os.fspath(path)), None)
        return manager

    def _start(self, config: Config, store: Store | None) -> None:
        self._config = config
        self._owns_store = store is None
        cache_bytes = int(config.memory_limits.max_memory_mb * 2**20)
        self.store = store or eventstore.open(config.location, cache_bytes=cache_bytes)
        self._keys = Keys(self.store)
        count, age = config.max_episodes, config.max_episode_age
        self._episodes = Episodes(self.store, max_count=count, max_age=age)
        self._introspections = Introspections(self.store, max_count=count, max_age=age)
        self._guards: list[KeyLimit | JsonFiles] = []
        if config.memory_limits.max_state_keys is not None:
            self._guards.append(KeyLimit(self.store, config.memory_limits.max_state_keys))
        self._files = None
        if config.backend == "json":
            from eventstore_projections._json_backend import JsonFiles

            self._files = JsonFiles(self.store, self._episodes)
            self._guards.append(self._files)
        writes = config.persistence
        self._is_buffered = writes.async_writes
        self._buffer = WriteBuffer(self._keys, writes.batch_size, writes.flush_interval)
        self._upkeep = Upkeep(self.store, config, self._buffer)

    def close(self) -> None:
        """Flush, stop the timers, and close the store if this opened it."""
        self._buffer.close()
        self._upkeep.stop()
        try:
            if not self.store.closed:
                self.flush()
        finally:
            if self._owns_store:
                self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def aio(self) -> Aio:
        """The same methods for asyncio: ``await state.aio.save_state(...)``."""
        return Aio(self)

    def flush(self) -> None:
        """Put on disk what ``async_writes`` holds, prune what is due, and update the JSON files."""
        self._buffer.flush()
        self._upkeep.prune()
        if self._files is not None:
            self._files.update()

    def _write(self, new: NewEvent) -> None:
        if self._is_buffered and not (self.store.closed or self.store.readonly):
            self._buffer.add(new)
        else:
            self._keys.write([new])

    def _write_if_admitted(self, save: NewEvent) -> None:
        for guard in self._guards:
            guard.admit(save, self._buffer.last_of_stream)
        self._write(save)

    # Keys

    def save_state(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        """Save a value. With a ``ttl`` it is short-term, and absent once that has passed."""
        new = self._keys.to_save(key, value, namespace, ttl=ttl, meta=meta)
        if not self._guards:
            self._write(new)
        elif self._is_buffered:
            with self._buffer.lock:
                self._write_if_admitted(new)
        else:
            self.store.atomically(lambda: self._write_if_admitted(new))
        if ttl is not None:
            self._upkeep.saved_short_term()

    def load_state(
        self,
        key: str,
        default: Any = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: Any = None,
    ) -> Any:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
        if self._is_buffered:
            self._buffer.raise_unreported()
            if at is None and (new := self._buffer.last_of_stream.get(key_stream(key, namespace))):
                if not is_live(new, self.store.now()):
                    return default
                return new.data if type is None else eventstore.convert(new.data, type)
        return self._keys.load(key, default, namespace, at, type=type)

    def delete_state(self, key: str, namespace: str = "default") -> None:
        """Delete a key. One that is missing is no error."""
        if not self._is_buffered:
            self._keys.delete(key, namespace)
        elif self.load_state(key, _ABSENT, namespace) is not _ABSENT:
            self._write(self._keys.to_delete(key, namespace))

    def clear_namespace(self, namespace: str) -> None:
        """Delete the keys of a namespace and of those below it: ``user:ana``, not ``users``."""
        self._buffer.flush()
        self._keys.clear(namespace)

    def history(self, key: str, namespace: str = "default") -> list[Change]:
        """A key's saves and deletes, oldest first."""
        self._buffer.flush()
        return list(self._keys.history(key, namespace))

    # Episodes and introspection records

    def record_episode(self, data: Any) -> str:
        """Record an episode, and return its id."""
        return self._record(self._episodes, data)

    def get_recent_episodes(self, limit: int | None = 5, archived: bool = False) -> list[Episode]:
        """The newest episodes, oldest first. ``archived`` includes those past the limits."""
        return self._find(self._episodes, {}, limit, archived)

    def get_episodes_by_criteria(
        self, criteria: Mapping[str, Any], limit: int | None = None, archived: bool = False
    ) -> list[Episode]:
        """The episodes whose data has these values; a key is literal, or else a dotted path."""
        return self._find(self._episodes, criteria, limit, archived)

    def record_introspection(self, data: Any) -> str:
        """Record a note of the program's on itself, and return its id."""
        return self._record(self._introspections, data)

    def get_recent_introspections(
        self, limit: int | None = 5, archived: bool = False
    ) -> list[Episode]:
        """As ``get_recent_episodes``, for introspection records."""
        return self._find(self._introspections, {}, limit, archived)

    def get_introspections_by_criteria(
        self, criteria: Mapping[str, Any], limit: int | None = None, archived: bool = False
    ) -> list[Episode]:
        """As ``get_episodes_by_criteria``, for introspection records."""
        return self._find(self._introspections, criteria, limit, archived)

    def _record(self, records: Episodes, data: Any) -> str:
        timestamp = self.store.now().isoformat() if self._is_buffered else None
        new = records.to_record(data, timestamp=timestamp)
        self._write(new)
        self._upkeep.recorded_episode()
        return str(new.meta["id"])

    def _find(
        self, records: Episodes, criteria: Mapping[str, Any], limit: int | None, archived: bool
    ) -> list[Episode]:
        archived = archived and self._config.retention_policy.archive_old_episodes
        if not self._is_buffered:
            return records.matching(criteria, limit, archived)
        with self._buffer.lock:
            self._buffer.raise_unreported()
            unwritten = [new for new in self._buffer.events if new.stream == records.stream]
            return records._find(criteria, limit, archived, unwritten)

    # Sessions

    @contextmanager
    def session(
        self,
        task: str,
        mode: str = "normal",
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        directory: FilePath | None = ".",
        quiet: bool = False,
    ) -> Iterator[Session]:
        """Run a block as a session: print a summary first, and record the result at the end.

        ``STATE.json`` and ``PROGRESS.md`` are kept in ``directory``; ``None`` keeps no files.
        """
        from eventstore_projections._sessions import Sessions

        self._buffer.flush()
        sessions = Sessions(self.store)
        with sessions.run(
            task, mode, id, metadata=metadata, directory=directory, quiet=quiet
        ) as it:
            try:
                yield it
            finally:
                self._buffer.flush()

    # Erasing

    def erase_state(self, key: str, namespace: str = "default") -> Removal:
        """Make a key, with all its history, as if it never was. No restore brings it back."""
        return self._erase(lambda: self._keys.erase(key, namespace))

    def erase_namespace(self, namespace: str) -> Removal:
        """Erase every key that a namespace, or one below it, ever had."""
        return self._erase(lambda: self._keys.erase_namespace(namespace))

    def erase_episodes(self, criteria: Mapping[str, Any]) -> Removal:
        """Erase the episodes that match, archived or not."""
        return self._erase(lambda: self._episodes.erase(criteria))

    def _erase(self, erase: Callable[[], Removal]) -> Removal:
        self._buffer.flush()
        removal = erase()
        self.flush()
        return removal

    # Checkpoints

    def checkpoint(self) -> str:
        """Take a checkpoint, which stays until it is deleted, and return its id."""
        self._buffer.flush()
        return self.store.checkpoint(meta=attributed())

    def list_checkpoints(self) -> list[dict[str, Any]]:
        """The checkpoints that are kept, oldest first."""
        return list_checkpoints(self.store, self._episodes)

    def delete_checkpoint(self, checkpoint_id: str) -> None:
        """Delete a checkpoint. An unknown id raises ``StateError``."""
        try:
            self.store.delete_checkpoint(checkpoint_id)
        except UnknownPointError as error:
            raise UnknownStatePointError(*error.args) from None

    def restore(self, point: Point, *, source: Store | None = None) -> list[Change]:
        """Bring keys back to a checkpoint, offset or time, and return the changes that did it.

        Episodes stay. An unknown point raises ``StateError``. ``source`` is an open archive, for
        a past that has been pruned here.
        """
        self._buffer.flush()
        return self._keys.restore(point, source=source)

    def get_statistics(self) -> dict[str, Any]:
        """Counts, sizes and latencies. ``memory_size_bytes`` is the current values' size."""
        self._buffer.flush()
        return statistics(self.store, self._episodes, self._introspections)
