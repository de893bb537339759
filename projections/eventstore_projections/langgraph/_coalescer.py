"""Letting a step's writes share the commit of its checkpoint, which halves the syncs.

LangGraph saves a task's writes in the background, and the checkpoint a moment later. So writes wait
that moment, for as long as waiting is seen to pay. Either way, they are on disk when they return.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from eventstore import NewEvent, Store

_WAIT_SECONDS = 0.005


class _Waiter:
    def __init__(self, event: NewEvent) -> None:
        self.event = event
        self.unclaimed = [self]  # whoever pops it appends the event; a pop is atomic
        self.released = threading.Lock()
        self.released.acquire()
        self.is_stored = False

    def claim(self) -> bool:
        try:
            return bool(self.unclaimed.pop())
        except IndexError:
            return False


class WriteCoalescer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._under_way: dict[_Waiter, None] = {}
        self._pays = False

    def append(self, event: NewEvent) -> bool:
        """Whether a checkpoint took it along."""
        if self._store.in_transaction:  # it shares that one's fate, and no other thread's commit
            self._store.append_many([event], data=False)
            return False
        waiter = _Waiter(event)
        self._under_way[waiter] = None
        try:
            if not (self._pays and waiter.released.acquire(timeout=_WAIT_SECONDS)):
                if waiter.claim():
                    self._pays = False
                else:
                    waiter.released.acquire()
            if not waiter.is_stored:
                self._store.append_many([event], data=False)
        finally:
            del self._under_way[waiter]
        return waiter.is_stored

    @contextmanager
    def checkpoint(self, stream: str) -> Iterator[Callable[[], list[NewEvent]]]:
        """Around a commit. Within it, call what this yields, and append those events too."""
        claimed: list[_Waiter] = []
        is_a_commit = not self._store.in_transaction  # the caller's own may yet be abandoned

        def own() -> list[_Waiter]:
            return [waiter for waiter in [*self._under_way] if waiter.event.stream == stream]

        def take_along() -> list[NewEvent]:
            if is_a_commit:
                claimed.extend(waiter for waiter in own() if waiter.claim())
            return [waiter.event for waiter in claimed]

        overlaps = bool(own())
        try:
            yield take_along
            for waiter in claimed:
                waiter.is_stored = True
        finally:
            self._pays |= overlaps
            for waiter in claimed:
                waiter.released.release()
