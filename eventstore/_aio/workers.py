"""The few threads in which asyncio's calls do what would block, and waking those who wait."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from eventstore._os.threads import Pool

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

_CANCEL_CHECK_SECONDS = 0.2
_RESULTS_PER_TURN = 8

pool = Pool("aio", max_threads=16)
cancelling_pool = Pool("aio-cancel", max_threads=4)
"""A timeout must not queue behind the calls that are stuck, as they are when a server is down."""

_Outcome = tuple[Any, BaseException | None]


async def in_thread(call: Callable[[], Any], context: Context) -> Any:
    """As ``asyncio.to_thread``, but a wait within the call ends when its task is cancelled."""
    return _unpack(await _submit(pool, call, context))


async def to_its_end(
    call: Callable[[], Any], context: Context, is_entering: bool = False, threads: Pool = pool
) -> Any:
    """A cancellation waits for the call, or a block could be entered and never left."""
    import asyncio

    gives_up = False
    done = _submit(threads, call, context, lambda: gives_up)
    try:
        return _unpack(await asyncio.shield(done))
    finally:
        gives_up = is_entering
        while not done.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([done])


def _submit(
    threads: Pool,
    call: Callable[[], Any],
    context: Context,
    is_cancelled: Callable[[], bool] | None = None,
) -> Future[_Outcome]:
    import asyncio

    loop = asyncio.get_running_loop()
    future: Future[_Outcome] = loop.create_future()

    def work() -> None:
        _worker.is_cancelled = is_cancelled or future.cancelled
        outcome = _outcome(partial(context.run, call))
        del _worker.is_cancelled
        _deliver(loop, [(future, outcome)])

    threads.submit(work)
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
        timer = None if seconds is None else self.loop.call_later(seconds, _resolve, self.future)
        try:
            await self.future
        finally:
            if timer is not None:
                timer.cancel()


Wakeup = ThreadWakeup | TaskWakeup


def wake_all(wakeups: Iterable[Wakeup]) -> None:
    """From any thread."""
    results: dict[AbstractEventLoop, list[tuple[Future[Any], Any]]] = {}
    for wakeup in wakeups:
        if isinstance(wakeup, ThreadWakeup):
            wakeup.wake()
        else:
            results.setdefault(wakeup.loop, []).append((wakeup.future, None))
    for loop, own in results.items():
        _deliver(loop, own)


class _Inbox:
    """Results on their way from other threads to the tasks of one loop.

    Telling a loop gives up the GIL, so it is told only if it is not already at work on these. And
    it hands out a few at each turn: two hundred tasks that all resumed in one would stall the loop.
    """

    def __init__(self) -> None:
        self.results: deque[tuple[Future[Any], Any]] = deque()
        self.is_scheduled = False

    def hand_out(self, loop: AbstractEventLoop) -> None:
        for _ in range(min(len(self.results), _RESULTS_PER_TURN)):
            _resolve(*self.results.popleft())
        self.is_scheduled = False  # before the last look, so that a sender sees one or the other
        if self.results:
            self.is_scheduled = True
            loop.call_soon(self.hand_out, loop)


_inboxes: weakref.WeakKeyDictionary[AbstractEventLoop, _Inbox] = weakref.WeakKeyDictionary()


def _deliver(loop: AbstractEventLoop, results: Iterable[tuple[Future[Any], Any]]) -> None:
    inbox = _inboxes.get(loop) or _inboxes.setdefault(loop, _Inbox())
    inbox.results.extend(results)
    try:
        if not inbox.is_scheduled or loop.is_closed():
            inbox.is_scheduled = True
            loop.call_soon_threadsafe(inbox.hand_out, loop)
    except RuntimeError:  # the loop has been closed
        inbox.results.clear()


def _resolve(future: Future[Any], result: Any = None) -> None:
    if not future.done():
        future.set_result(result)
