"""``StateManager``: a thin front over keys, episodes and sessions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import eventstore
from eventstore import Duration, Point, Removal, Store, UnknownPointError
from eventstore.toolkit import IN_A_THREAD, Steps, steps_of, stepwise
from eventstore_projections._aio_types import StateManagerAio
from eventstore_projections._episodes.episodes import Episode, Episodes, Introspections
from eventstore_projections._errors import ConfigError, UnknownStatePointError
from eventstore_projections._keys.events import KeyChange, is_live, to_save
from eventstore_projections._keys.keys import Keys
from eventstore_projections._keys.worktree import NAMESPACE
from eventstore_projections._kit.attribution import project_of, session_id
from eventstore_projections._kit.deadlines import deadline_after
from eventstore_projections._kit.project import Project
from eventstore_projections._kit.text_files import FilePath, read_yaml
from eventstore_projections._manager.background import BackgroundTasks
from eventstore_projections._manager.config import Config, read_config
from eventstore_projections._manager.key_limit import KeyLimit
from eventstore_projections._manager.writes import Guard, WriteBuffer, Writes
from eventstore_projections._upkeep.checkpoints import list_checkpoints
from eventstore_projections._upkeep.statistics import statistics

if TYPE_CHECKING:
    from eventstore_projections._manager.mirror import Mirror
    from eventstore_projections._manager.persistence import PersistenceLayer
    from eventstore_projections._sessions.session import Session

T = TypeVar("T")
Default = TypeVar("Default")


def _open(config: Config) -> Store:
    cache_bytes = int(config.memory_limits.max_memory_mb * 2**20)
    if config.backend == "lmdb" and (project := Project.find(store=config.data_dir)):
        return project.open(cache_bytes=cache_bytes)
    return eventstore.open(config.location, cache_bytes=cache_bytes)


def _mirrors(store: Store, episodes: Episodes, config: Config, layer: object) -> list[Mirror]:
    from eventstore_projections._manager.json_backend import JsonMirror
    from eventstore_projections._manager.mirror import Mirror
    from eventstore_projections._manager.persistence import JSONPersistence, PersistenceLayer

    mirrors: list[Mirror] = []
    if config.backend == "json":
        folder = config.location if "://" in store.location else store.location
        mirrors.append(JsonMirror(store, episodes, JSONPersistence(folder)))
    if type(layer) is JSONPersistence:  # a subclass must get the calls that it may have overridden
        mirrors.append(JsonMirror(store, episodes, layer))
    elif isinstance(layer, PersistenceLayer):
        mirrors.append(Mirror(store, episodes, layer))
    elif layer is not None:
        raise ConfigError(f"persistence must be a PersistenceLayer, not {type(layer).__name__}.")
    return mirrors


class StateManager:
    """A program's keys, episodes and sessions, with checkpoints and time travel.

    ``config`` is a dict, or an open store; or give both, as ``StateManager(config, store=store)``.
    A store that was passed in is left open. ``with`` is optional. A ``persistence`` layer is taken
    in once, and from then on kept up to date.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | Store | None = None,
        *,
        store: Store | None = None,
        persistence: PersistenceLayer | None = None,
    ) -> None:
        if isinstance(config, Store):
            config, store = None, config
        self._start(read_config(config), store, persistence)

    @classmethod
    def from_file(cls, path: FilePath, *, persistence: PersistenceLayer | None = None) -> Self:
        """Read the configuration from a YAML file."""
        manager = cls.__new__(cls)
        manager._start(read_config(read_yaml(path), os.fspath(path)), None, persistence)
        return manager

    def _start(self, config: Config, store: Store | None, layer: PersistenceLayer | None) -> None:
        self._config = config
        self._owns_store = store is None
        self.store = _open(config) if store is None else store
        self._keys = Keys(self.store)
        count, age = config.max_episodes, config.max_episode_age
        self._episodes = Episodes(self.store, max_count=count, max_age=age)
        self._introspections = Introspections(self.store, max_count=count, max_age=age)
        self._guards: list[Guard] = []
        if config.memory_limits.max_state_keys is not None:
            self._guards.append(KeyLimit(self.store, config.memory_limits.max_state_keys))
        self._mirrors: list[Mirror] = []
        try:
            if layer is not None or config.backend == "json":
                self._mirrors = _mirrors(self.store, self._episodes, config, layer)
            for mirror in self._mirrors:
                mirror.start()
        except BaseException:
            if self._owns_store:
                self.store.close()
            raise
        self._guards += self._mirrors
        self._writes = Writes(self._keys)
        if (persistence := config.persistence).async_writes:
            self._writes = WriteBuffer(
                self._keys, persistence.batch_size, persistence.flush_interval
            )
        self._background = BackgroundTasks(self.store, config, self._writes)

    def close(self) -> None:
        """Flush, end the background tasks, and close the store if this opened it."""
        self._writes.close()
        self._background.stop()
        for mirror in self._mirrors:
            mirror.stop()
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
    def aio(self) -> StateManagerAio:
        """The same methods for asyncio: ``await state.aio.save_state(...)``."""
        return StateManagerAio(self)

    def flush(self) -> None:
        """Put on disk what ``async_writes`` holds, update the layer, and prune what is due."""
        self._writes.flush()
        for mirror in self._mirrors:  # first, as pruning spares what a layer has yet to get
            mirror.update()
        self._background.prune()

    def atomically(self, work: Callable[[], T]) -> T:
        """Run ``work`` while nobody else can write, and commit all that it wrote, or nothing.

        Keep it short, and free of other effects: it may be run more than once.
        """
        return self._writes.atomically(work)

    def _show(self, namespace: str) -> None:
        """In a project ``STATE.json`` follows at once, before git can change the branch."""
        if namespace == NAMESPACE and project_of(self.store):
            self._writes.flush()

    # Keys

    @stepwise
    def save_state(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Steps[None]:
        """Save a value. With a ``ttl`` it is short-term, and absent once that has passed."""
        yield IN_A_THREAD
        deadline = None if ttl is None else deadline_after(self.store, ttl, "ttl")
        new = to_save(self.store, key, value, namespace, meta, deadline)
        yield from steps_of(self._writes.add)(new, self._guards)
        self._show(namespace)
        if ttl is not None:
            self._background.saved_short_term()

    @overload
    def load_state(
        self,
        key: str,
        default: None = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> T | None: ...
    @overload
    def load_state(
        self,
        key: str,
        default: Default,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> T | Default: ...
    @overload
    def load_state(
        self,
        key: str,
        default: Any = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: Any = None,
    ) -> Any: ...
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
        new = self._writes.last_unwritten(key, namespace) if at is None else None
        if new is None:
            return self._keys.load(key, default, namespace, at, type=type)
        if not is_live(new, self.store.now()):
            return default
        return new.data if type is None else eventstore.convert(new.data, type)

    def delete_state(self, key: str, namespace: str = "default") -> None:
        """Delete a key. One that is missing is no error."""
        self._writes.delete(key, namespace)
        self._show(namespace)

    def clear_namespace(self, namespace: str) -> None:
        """Delete the keys of a namespace and of those below it: ``user:ana``, not ``users``."""
        self._writes.flush()
        self._keys.clear(namespace)

    def history(self, key: str, namespace: str = "default") -> list[KeyChange]:
        """A key's saves and deletes, oldest first."""
        self._writes.flush()
        return list(self._keys.history(key, namespace))

    # Episodes and introspection records

    @stepwise
    def record_episode(self, data: Any) -> Steps[str]:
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

    @stepwise
    def record_introspection(self, data: Any) -> Steps[str]:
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

    def _record(self, records: Episodes, data: Any) -> Steps[str]:
        yield IN_A_THREAD
        timestamp = self.store.now().isoformat() if self._config.persistence.async_writes else None
        new = records._type.to_event(self.store, data, timestamp=timestamp)
        yield from steps_of(self._writes.add)(new)
        self._background.recorded_episode()
        return str(new.meta["id"])

    def _find(
        self, records: Episodes, criteria: Mapping[str, Any], limit: int | None, archived: bool
    ) -> list[Episode]:
        archived = archived and self._config.retention_policy.archive_old_episodes
        return self._writes.read(partial(records._find, criteria, limit, archived))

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
        from eventstore_projections._sessions.sessions import Sessions

        self._writes.flush()
        sessions = Sessions(self.store)
        with sessions.run(
            task, mode, id, metadata=metadata, directory=directory, quiet=quiet
        ) as it:
            try:
                yield it
            finally:
                self._writes.flush()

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
        self._writes.flush()
        removal = erase()
        self.flush()
        return removal

    # Checkpoints

    def checkpoint(self) -> str:
        """Take a checkpoint, which stays until it is deleted, and return its id."""
        self._writes.flush()
        self._keys._table.catch_up(NAMESPACE)
        session = session_id(self.store)
        return self.store.checkpoint(meta={"session": session} if session else {})

    def list_checkpoints(self) -> list[dict[str, Any]]:
        """The checkpoints that are kept, oldest first."""
        return list_checkpoints(self.store, self._episodes)

    def delete_checkpoint(self, checkpoint_id: str) -> None:
        """Delete a checkpoint. An unknown id raises ``StateError``."""
        try:
            self.store.delete_checkpoint(checkpoint_id)
        except UnknownPointError as error:
            raise UnknownStatePointError(*error.args) from None

    def restore(self, point: Point, *, source: Store | None = None) -> list[KeyChange]:
        """Bring keys back to a checkpoint, offset or time, and return the changes that did it.

        Episodes stay. An unknown point raises ``StateError``. ``source`` is an open archive, for
        a past that has been pruned here.
        """
        self._writes.flush()
        for mirror in self._mirrors if isinstance(point, str) and source is None else ():
            if (changes := mirror.restore(str(point))) is not None:
                return changes
        return self._keys.restore(point, source=source)

    def get_statistics(self) -> dict[str, Any]:
        """Counts, sizes and latencies. ``memory_size_bytes`` is the current values' size."""
        self._writes.flush()
        return statistics(self.store, self._episodes, self._introspections)
