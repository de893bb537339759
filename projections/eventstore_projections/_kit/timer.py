"""Work done now and then, by a thread that keeps neither its owner nor the program alive."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from eventstore import EventStoreError, StoreClosedError
from eventstore.toolkit import diagnose


class Timer:
    """Calls a bound method every ``seconds``, until stopped or the method's object is gone."""

    def __init__(self, seconds: float, method: Callable[[], object]) -> None:
        self._stopped = threading.Event()
        self._method = weakref.WeakMethod(method, lambda _: self._stopped.set())
        self._thread = threading.Thread(
            target=self._run, args=(seconds,), name="eventstore-timer", daemon=True
        )
        self._thread.start()

    def _run(self, seconds: float) -> None:
        while not self._stopped.wait(seconds) and self._tick():
            pass

    def _tick(self) -> bool:
        if (method := self._method()) is None:
            return False
        try:
            method()
        except StoreClosedError:
            return False
        except EventStoreError as error:
            diagnose("error", "timer_failed", task=method.__name__, cause=type(error).__name__)
        return True

    def stop(self) -> None:
        """Returns once a call that is under way has ended."""
        self._stopped.set()
        if self._thread is not threading.current_thread():
            self._thread.join()
