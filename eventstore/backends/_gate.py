"""A gate that many threads pass at once, and that one can shut."""

from __future__ import annotations

import math
import threading
import time
from itertools import takewhile

_PATIENCE_SECONDS = 0.1


class Gate:
    """Keeps an LMDB environment from being closed under a transaction, which would lose it.

    A thread enters, and leaves in a ``finally``. Entering takes no lock: a thread signs in and then
    looks whether the gate is shut, while one that shuts it does the two in the other order.
    """

    def __init__(self) -> None:
        self._inside: set[int] = set()
        self._keeper = threading.RLock()
        self._times_shut = 0

    def enter(self, thread: int) -> None:
        self._inside.add(thread)
        if self._times_shut:
            self._inside.discard(thread)
            with self._keeper:
                self._inside.add(thread)

    def leave(self, thread: int) -> None:
        self._inside.discard(thread)

    def shut(self, *, wait: bool) -> bool:
        """Shut the gate once the other threads have left. Unless told to ``wait``, give up soon."""
        deadline = math.inf if wait else time.monotonic() + _PATIENCE_SECONDS
        if not self._keeper.acquire(timeout=-1 if wait else _PATIENCE_SECONDS):
            return False
        is_empty = False
        self._times_shut += 1
        try:
            while self._inside - {threading.get_ident()}:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.0005)
            is_empty = True
        finally:
            if not is_empty:
                self.__exit__()
        return True

    def __enter__(self) -> None:
        self.shut(wait=True)

    def __exit__(self, *_: object) -> None:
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
            gate.__exit__()
        gates.insert(0, gates.pop(len(shut)))
