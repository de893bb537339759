"""A gate that many threads pass at once, and that one can shut.

Python runs a signal handler, and so raises Ctrl-C, as a Python function begins or after a call has
returned. So whatever must be undone is done inside a ``try``, and undone by the first call of its
``finally``, which is to C. The write lock and group commit keep the same rule.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from itertools import takewhile
from threading import get_ident
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 0.1


class Gate:
    """Keeps an LMDB environment from being closed under a transaction, which would lose it.

    Entering takes no lock: a thread signs in and then looks whether the gate is shut, while one
    that shuts it does the two in the other order.
    """

    def __init__(self) -> None:
        self.visits: dict[object, int] = {}
        """Each one's thread. To leave, pop the visit in a ``finally``."""
        self._claims: dict[object, int] = {}  # of those that are alone, or wait to be
        self._keeper = threading.RLock()
        self._times_shut = 0

    def enter(self, visit: object) -> None:
        self.visits[visit] = thread = get_ident()
        # A signal handler's visit is the thread's second, and the keeper waits for the first.
        if self._times_shut and self._threads().count(thread) == 1:
            del self.visits[visit]
            with self._keeper:
                self.visits[visit] = thread

    def _threads(self) -> list[int]:
        return list(self.visits.copy().values())  # a copy is atomic

    def has_this_thread(self) -> bool:
        if not self.visits and not self._claims:
            return False
        return get_ident() in self._threads() + list(self._claims.copy().values())

    def alone(self, work: Callable[[], T]) -> T:
        """Run ``work`` once the other threads have left, and keep them out meanwhile."""
        claim = object()
        try:
            self._claims[claim] = get_ident()
            with self._keeper:
                try:
                    self._times_shut += 1
                    self._empties(math.inf)
                    return work()
                finally:
                    self._times_shut -= 1
        finally:
            self._claims.pop(claim, None)

    def _empties(self, deadline: float) -> bool:
        while set(self._threads()) - {get_ident()}:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.0005)
        return True

    def shut(self, *, wait: bool) -> bool:
        """As ``alone``, until ``open`` is called. Unless told to ``wait``, give up soon."""
        if not self._keeper.acquire(timeout=-1 if wait else _PATIENCE_SECONDS):
            return False
        is_empty = False
        try:
            self._times_shut += 1
            is_empty = self._empties(math.inf if wait else time.monotonic() + _PATIENCE_SECONDS)
        finally:
            if not is_empty:
                self.open()
        return is_empty

    def open(self) -> None:
        self._times_shut -= 1
        self._keeper.release()


def shut_all(gates: list[Gate]) -> None:
    """A thread inside one gate may need another before it can leave, so wait at one at a time."""
    gates = list(gates)
    while True:
        shut = list(takewhile(lambda gate: gate.shut(wait=gate is gates[0]), gates))
        if len(shut) == len(gates):
            return
        for gate in shut:
            gate.open()
        gates.insert(0, gates.pop(len(shut)))
