"""The store that the page shows, which may be deleted and made again while it does.

An open handle goes on reading deleted files. So the store is opened afresh now and then. The two
handles are of the same log if each holds the other's last event; an event's offset and time tell
that, and outlive its removal. If not, the new handle takes over as the next *edition*, and the page
forgets all that it knew.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from datetime import datetime

from eventstore import CorruptionError, EventStoreError, Store, StoreNotFoundError

Mark = tuple[int, datetime]

_PAUSE_SECONDS = 2
_MOST_CPU_SHARE = 0.03  # opening is slow where a key has to be derived from a passphrase


class Source:
    def __init__(self, store: Store, location: str | None) -> None:
        """Without a ``location`` only a folder is checked, since a URL may need a password."""
        self._store = self._given = store
        self.location = location or store.location
        self._is_checked = location is not None or "://" not in store.location
        self._lock = threading.Lock()
        self._mark: Mark | None = None
        with suppress(CorruptionError):
            self._mark = self._mark_of(store)
        self._missing: str | None = None
        self._next_check = 0.0
        self.edition = 0

    @property
    def store(self) -> Store:
        if self._missing:
            raise StoreNotFoundError(self._missing)
        return self._store

    def check(self) -> None:
        with self._lock:
            if not self._is_checked or time.monotonic() < self._next_check:
                return
            began = time.thread_time()
            try:
                fresh = Store(self.location, readonly=True)
            except StoreNotFoundError as error:
                self._missing = str(error)
                raise
            try:
                mark = self._mark_of(fresh)
                if self._missing or not (_holds(fresh, self._mark) and _holds(self._store, mark)):
                    fresh, self._store = self._store, fresh
                    self.edition += 1
                self._mark, self._missing = mark, None
            except CorruptionError:
                pass  # the views that can be drawn still are, and Storage names the damage
            finally:
                self._let_go(fresh)
            pause = max(_PAUSE_SECONDS, (time.thread_time() - began) / _MOST_CPU_SHARE)
            self._next_check = time.monotonic() + pause

    def close(self) -> None:
        self._let_go(self._store)

    def _let_go(self, store: Store) -> None:
        if store is not self._given:
            store.close()

    @staticmethod
    def _mark_of(store: Store) -> Mark:
        return (head := store.head), store.time_at(head)


def _holds(store: Store, mark: Mark | None) -> bool:
    with suppress(EventStoreError):
        return mark is None or store.time_at(mark[0]) == mark[1]
    return False
