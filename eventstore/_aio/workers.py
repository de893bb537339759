"""The few threads in which asyncio's calls do what would block, and waking those who wait."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from eventstore._os.threads import Pool

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

_CANCEL_CHECK_SECONDS = 0.2

pool = Pool("aio", max_threads=16)

_Outcome = tuple[Any, BaseException | None]


async def in_thread(call: Callable[[], Any], context: Context) -> Any:
    """As ``asyncio.to_thread``, but a wait within the call ends when its task is cancelled."""
    return _unpack(await _submit(call, context))


async def to_its_end(call: Callable[[], Any], context: Context, is_entering: bool = False) -> Any:
    """A cancellation waits for the call, or a block could be entered and never left."""
    import asyncio

    gives_up = False
    done = _submit(call, context, lambda: gives_up)
    try:
        return _unpack(await asyncio.shield(done))
    finally:
        gives_up = is_entering
        while not done.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([done])


def _submit(
    call: Callable[[], Any], context: Context, is_cancelled: Callable[[], bool] | None = None
) -> Future[_Outcome]:
    import asyncio

    loop = asyncio.get_running_loop()
    future: Future[_Outcome] = loop.create_future()

    def set_result(outcome: _Outcome) -> None:
        if not future.cancelled():
            future.set_result(outcome)

    def work() -> None:
        _worker.is_cancelled = is_cancelled or future.cancelled
        outcome = _outcome(partial(context.run, call))
        del _worker.is_cancelled
        with suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(set_result, outcome)

    pool.submit(work)
    return future


def _outcome(call: Callable[[], Any]) -> _Outcome:
    try:
        _check_not_cancelled()
        return call(), None
    except BaseException as error:
        return None, error


def _unpack(outcome: _Outcome) -> Any:
    result, error = outcome
    if error is not None:
        raise error
    return result


class _Cancelled(BaseException):
    """Unwinds a worker thread whose result nobody awaits any more."""


class _Worker(threading.local):
    is_cancelled: Callable[[], bool] | None = None


_worker = _Worker()


def _check_not_cancelled() -> None:
    if _worker.is_cancelled and _worker.is_cancelled():
        raise _Cancelled


class ThreadWakeup:
    """What one thread sleeps on. A wake-up that comes first ends the next sleep."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def wake(self) -> None:
        try:  # noqa: SIM105 (this is on every append's path)
            self._lock.release()
        except RuntimeError:  # it was woken already
            pass

    def nap(self, seconds: float) -> bool:
        """For a short wait. Returns whether it was woken."""
        return self._lock.acquire(timeout=seconds)

    def sleep(self, seconds: float) -> bool:
        """For a long one. A worker makes room for another meanwhile, and can be cancelled."""
        if _worker.is_cancelled is None:
            return self.nap(min(seconds, threading.TIMEOUT_MAX))
        ends = time.monotonic() + seconds
        with pool.sleeping():
            while (left := ends - time.monotonic()) > 0:
                _check_not_cancelled()
                if self.nap(min(left, _CANCEL_CHECK_SECONDS)):
                    return True
        return False


class TaskWakeup:
    """What one task sleeps on, with no thread."""

    __slots__ = ("future", "loop")

    def __init__(self) -> None:
        import asyncio

        self.loop = asyncio.get_running_loop()
        self.future: Future[None] = self.loop.create_future()

    async def sleep(self, seconds: float | None = None) -> None:
        timer = None if seconds is None else self.loop.call_later(seconds, _resolve, [self.future])
        try:
            await self.future
        finally:
            if timer is not None:
                timer.cancel()


Wakeup = ThreadWakeup | TaskWakeup


def wake_all(wakeups: Iterable[Wakeup]) -> None:
    """From any thread. Each loop is told once, since telling it gives up the GIL."""
    futures: dict[AbstractEventLoop, list[Future[None]]] = {}
    for wakeup in wakeups:
        if isinstance(wakeup, ThreadWakeup):
            wakeup.wake()
        else:
            futures.setdefault(wakeup.loop, []).append(wakeup.future)
    for loop, own in futures.items():
        with suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(_resolve, own)


def _resolve(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
