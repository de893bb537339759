"""A saver's ``keep_last``: pruning a thread before the put of its checkpoint returns.

A put that is alone appends and prunes in one commit. But such a commit cannot be shared, so puts
that overlap take two steps: they append as any put does, and then the first of them prunes for
all that have appended, in one commit.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

from eventstore import CorruptionError, Store
from eventstore.toolkit import IN_A_THREAD, Steps, after_fork, read_each, store_local
from eventstore_projections.threads import _retention as retention
from eventstore_projections.threads._indexes import ThreadIndexes

_THREADS_AT_ONCE = 128  # so that other writers get their turn


class KeepLast:
    @classmethod
    def of(cls, store: Store, count: int) -> KeepLast:
        return store_local(store, (cls, count), partial(cls, store, count))

    def __init__(self, store: Store, count: int) -> None:
        self._store = store
        self._count = count
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._turn = threading.RLock()
        self._putting: set[object] = set()
        self._due: dict[object, str] = {}  # the stream of each put that waits to be pruned

    @contextmanager
    def putting(self) -> Iterator[bool]:
        """Around a put. It gives whether there are others to share commits with."""
        put = object()
        try:
            self._putting.add(put)
            yield len(self._putting) > 1 and not self._store.in_transaction
        finally:
            self._putting.discard(put)

    def prune(self, streams: Iterable[str]) -> None:
        """Within ``atomically``."""
        indexes = read_each(self._store, ThreadIndexes.of(self._store).get, streams)
        retention.apply([*indexes], self._count, None)

    def prune_with_others(self, stream: str) -> Steps[None]:
        put = object()
        try:
            self._due[put] = stream
            yield IN_A_THREAD
            with self._turn:
                if put in self._due:
                    self._prune_due(put)
        finally:
            self._due.pop(put, None)

    def _prune_due(self, put: object) -> None:
        own = {put: self._due[put]}
        due = own | dict(islice(self._due.copy().items(), _THREADS_AT_ONCE))
        try:
            self._store.atomically(partial(self.prune, {*due.values()}))
        except CorruptionError:  # which may be another thread's, and must not stop this one
            self._store.atomically(partial(self.prune, own.values()))
        else:
            for done in due:
                self._due.pop(done, None)
