"""A gate that many threads pass at once, and that one can shut."""

from __future__ import annotations

import threading
import time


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

    def __enter__(self) -> None:
        """Shut the gate, and wait for the other threads to leave."""
        self._keeper.acquire()
        self._times_shut += 1
        try:
            while self._inside - {threading.get_ident()}:
                time.sleep(0.0005)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._times_shut -= 1
        self._keeper.release()
