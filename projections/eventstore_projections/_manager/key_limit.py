"""``memory_limits.max_state_keys``."""

from __future__ import annotations

from collections.abc import Mapping

from eventstore import NewEvent, Store
from eventstore_projections._errors import StateError
from eventstore_projections._keys.events import PREFIX, is_live


class KeyLimit:
    """Refuses a save of one key more. It counts only when the limit may have been reached."""

    def __init__(self, store: Store, limit: int) -> None:
        self._store = store
        self._limit = limit
        self._count = self._counted_at = 0

    def admit(self, save: NewEvent, unwritten: Mapping[str, NewEvent]) -> None:
        """``unwritten`` holds each stream's last buffered event."""
        store = self._store
        head, now = store.head, store.now()
        at_most = self._count + head - self._counted_at + len(unwritten)  # an event adds one key
        if head >= self._counted_at and at_most < self._limit:
            return
        last = unwritten.get(save.stream) or store.last(save.stream, data=False)
        if last is not None and is_live(last, now):
            return
        live = {e.stream for e in store.latest(PREFIX, head, data=False) if is_live(e, now)}
        self._count, self._counted_at = len(live), head
        live.difference_update(unwritten)
        if len(live) + sum(is_live(new, now) for new in unwritten.values()) >= self._limit:
            raise StateError(
                f"There are {self._limit} keys already. Delete one, or raise "
                "memory_limits.max_state_keys."
            )
