"""What a ``StateManager`` does unasked: automatic checkpoints, and the pruning it was told of."""

from __future__ import annotations

from functools import partial

from eventstore import Store
from eventstore.toolkit import background_task
from eventstore_projections._episodes import kind as episodes
from eventstore_projections._keys.retention import KEY_EXPIRY
from eventstore_projections._manager.config import Config
from eventstore_projections._manager.writes import Writes
from eventstore_projections._upkeep.checkpoints import checkpoint_if_due

_PRUNE_EVERY_SECONDS = 60


class BackgroundTasks:
    def __init__(self, store: Store, config: Config, writes: Writes) -> None:
        self._store = store
        self._config = config
        self._writes = writes
        self._has_saved_short_term = self._has_recorded = False
        self._pruning = background_task(store, self.prune, _PRUNE_EVERY_SECONDS)
        self._checkpointing = background_task(store, self._checkpoint, config.checkpoint_interval)
        if config.checkpoint_interval and not store.readonly:
            self._checkpointing.repeat()

    def _checkpoint(self) -> None:
        self._writes.flush_unattended()
        config = self._config
        checkpoint_if_due(self._store, config.checkpoint_interval, config.max_checkpoints)

    def saved_short_term(self) -> None:
        self._has_saved_short_term = True

    def recorded_episode(self) -> None:
        config = self._config
        is_limited = config.max_episodes is not None or config.max_episode_age is not None
        if is_limited and not config.retention_policy.archive_old_episodes:
            self._has_recorded = True
            self._pruning.repeat()

    def prune(self) -> None:
        if self._has_recorded:
            self._has_recorded = False
            keep, age = self._config.max_episodes, self._config.max_episode_age
            policy = partial(episodes.old_episodes, keep=keep, older_than=age)
            self._store.prune(policy, reason=episodes.REASON, blocks_restore=False)
        if self._has_saved_short_term:
            KEY_EXPIRY.prune(self._store)

    def stop(self) -> None:
        for task in (self._pruning, self._checkpointing):
            task.stop()
            task.wait()
