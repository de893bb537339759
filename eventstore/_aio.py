"""The asyncio face of any of our objects: the same methods, run in worker threads.

One proxy serves every class. For editors and type checkers, ``tools/aio_types.py`` writes out what
it does to each of our classes, in ``_aio_types.pyi``.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from contextvars import Context, Token, copy_context
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from eventstore._errors import InvalidInputError
from eventstore._os.threads import Pool

if TYPE_CHECKING:
    from asyncio import Future

# There must be enough that calls which wait cannot keep out the append that they wait for, and the
# more appends are in threads at once, the more share a commit.
_pool = Pool("aio", max_threads=1024)
_ABSENT = object()

_Outcome = tuple[Any, BaseException | None]


class Aio:
    """``await thing.aio.method(...)`` for any method, and ``await thing.aio.name`` for a property.

    A method that returns an iterator serves ``async for``; awaited, it gives a list. One made with
    ``@contextmanager`` serves ``async with``. A cancelled call stops waiting, but a write that has
    begun goes on: give it an ``id`` to retry it safely.
    """

    def __init__(self, target: object) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(getattr(type(self._target), name, None), property):
            return _Call(name, partial(getattr, self._target, name))
        method = getattr(self._target, name)
        if not callable(method):
            return method
        return wraps(method)(lambda *args, **kwargs: _Call(name, partial(method, *args, **kwargs)))

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]


class _Call(Coroutine[Any, Any, Any]):
    """A coroutine that can also be iterated or entered; the caller's use decides which it is."""

    _block: AbstractAsyncContextManager[Any]

    def __init__(self, name: str, call: partial[Any]) -> None:
        self._name = name
        self._call = call
        self._coroutine: Coroutine[Any, Any, Any] | None = None
        self._is_used = False

    def __del__(self) -> None:
        if not self._is_used:
            warnings.warn(f"aio.{self._name} was never awaited", RuntimeWarning, stacklevel=2)

    def _started(self) -> Coroutine[Any, Any, Any]:
        if self._coroutine is None:
            self._coroutine, self._is_used = _in_thread(self._call_to_the_end), True
        return self._coroutine

    def _call_to_the_end(self) -> Any:
        result = self._call()
        return list(result) if isinstance(result, Iterator) else result

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._started().__await__()

    def send(self, value: Any) -> Any:
        return self._started().send(value)

    def throw(self, *error: Any) -> Any:
        return self._started().throw(*error)

    def close(self) -> None:
        self._started().close()

    async def __aenter__(self) -> Any:
        from inspect import isgeneratorfunction

        self._is_used = True
        if not isgeneratorfunction(getattr(self._call.func, "__wrapped__", None)):
            raise InvalidInputError(f"aio.{self._name} is no context manager: await it.")
        self._block = _block(self._call())
        return await self._block.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._block.__aexit__(*error)

    def __aiter__(self) -> AsyncIterator[Any]:
        self._is_used = True
        return self._items()

    async def _items(self) -> AsyncIterator[Any]:
        # One item at a time: to read ahead would move a consumer past events not yet handled.
        iterator = await _in_thread(lambda: iter(self._call()))
        while (item := await _in_thread(partial(next, iterator, _ABSENT))) is not _ABSENT:
            try:
                yield item
            except GeneratorExit:
                if isinstance(iterator, Generator):
                    await _in_thread(iterator.close)
                raise


@asynccontextmanager
async def _block(manager: Any) -> AsyncIterator[Any]:
    """It is entered and left in a thread. The context variables that it sets reach the task."""
    outer, inner, stack = copy_context(), copy_context(), ExitStack()
    tokens: list[Token[Any]] = []
    try:
        value = await _to_its_end(partial(stack.enter_context, manager), inner, is_entering=True)
        tokens = [name.set(it) for name, it in inner.items() if outer.get(name, _ABSENT) is not it]
        yield value
    except BaseException as error:
        leave = partial(stack.__exit__, type(error), error, error.__traceback__)
        if not await _to_its_end(leave, inner):
            raise
    else:
        await _to_its_end(stack.close, inner)
    finally:
        for token in tokens:
            with suppress(ValueError):  # it is being left from another task
                token.var.reset(token)


async def _in_thread(call: Callable[[], Any]) -> Any:
    """As ``asyncio.to_thread``, but the call can see that it was cancelled."""
    return _unpack(await _submit(call, copy_context()))


async def _to_its_end(call: Callable[[], Any], context: Context, is_entering: bool = False) -> Any:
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

    _pool.submit(work)
    return future


def _outcome(call: Callable[[], Any]) -> _Outcome:
    try:
        check_not_cancelled()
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
    is_cancelled: Callable[[], bool] = bool


_worker = _Worker()


def check_not_cancelled() -> None:
    """Code that waits calls this now and then, so that it ends with the task that awaits it."""
    if _worker.is_cancelled():
        raise _Cancelled
