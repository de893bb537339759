"""What the logs of one database share in a process: its connections, and one listening thread."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref

from eventstore._errors import EventStoreError
from eventstore._os.threads import start_thread
from eventstore.backends.server.address import Endpoint
from eventstore.backends.server.driver import LISTEN_SLICE_SECONDS, Driver, Interrupted

_LISTEN_IDLE_SECONDS = 30  # the thread ends when nobody has waited for so long


class CommitSignal:
    """Sent at each commit to one log. Between two waits of a thread, it ends the second."""

    def __init__(self) -> None:
        self._sent = threading.Condition()
        self._count = 0
        self._thread = threading.local()

    def send(self) -> None:
        with self._sent:
            self._count += 1
            self._sent.notify_all()

    def wait(self, timeout_seconds: float) -> None:
        with self._sent:
            if getattr(self._thread, "heard", None) == self._count:
                self._sent.wait(timeout_seconds)
            self._thread.heard = self._count


class Database:
    """A signal only saves time: subscribers read the log by offset, and so miss nothing."""

    def __init__(self, driver_type: type[Driver], endpoint: Endpoint) -> None:
        self._driver_type = driver_type
        self._endpoint = endpoint
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._driver: Driver | None = None
        self._signals: weakref.WeakValueDictionary[bytes, CommitSignal] = (
            weakref.WeakValueDictionary()
        )
        self._is_listening = False
        self._listen_until = 0.0

    @property
    def driver(self) -> Driver:
        with self._lock:
            if self._driver is None:
                self._driver = self._driver_type(self._endpoint)
            return self._driver

    def signal_of(self, log_id: bytes) -> CommitSignal:
        with self._lock:
            return self._signals.setdefault(log_id, CommitSignal())

    def keep_listening(self) -> None:
        with self._lock:
            self._listen_until = time.monotonic() + _LISTEN_IDLE_SECONDS
            if not self._is_listening:
                start_thread("listen", self._listen)
                self._is_listening = True

    def _listen(self) -> None:
        while True:
            with contextlib.suppress(Interrupted, EventStoreError):
                for log_id in self.driver.listen():
                    if log_id is not None and (signal := self._signals.get(log_id)):
                        signal.send()
                    if time.monotonic() > self._listen_until:
                        break
            time.sleep(LISTEN_SLICE_SECONDS)
            with self._lock:
                if time.monotonic() > self._listen_until:
                    self._is_listening = False
                    return

    def close(self) -> None:
        self._listen_until = 0
        if self._driver is not None:
            self._driver.close()

    def reset_in_child(self) -> None:
        """A child may neither use nor close the connections that it inherited."""
        _inherited.append(self._driver)
        self._reset()


_inherited: list[Driver | None] = []
