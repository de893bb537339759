"""The asyncio face of any of our objects: the same methods, run in worker threads."""

from __future__ import annotations

import contextvars
import os
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, NoReturn

from eventstore._errors import InvalidInputError
from eventstore._log.subscribe import is_cancelled

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Threads start on demand. There must be enough that calls which wait cannot keep out the append
# that they wait for, and the more appends are in threads at once, the more share a commit.
_MAX_THREADS = 1024
_END = object()


class Aio:
    """``await thing.aio.method(...)`` for any method, and ``await thing.aio.name`` for a property.

    A method that returns an iterator serves ``async for``; awaited, it gives a list. A cancelled
    call stops waiting, but a write that has begun goes on: give it an ``id`` to retry it safely.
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


class _Call(Coroutine[Any, Any, Any]):
    """A coroutine that can also be iterated; the caller's use decides which it is."""

    def __init__(self, name: str, call: Callable[[], Any]) -> None:
        self._name = name
        self._call = call
        self._coroutine: Coroutine[Any, Any, Any] | None = None
        self._is_iterated = False

    def __del__(self) -> None:
        if self._coroutine is None and not self._is_iterated:
            warnings.warn(f"aio.{self._name} was never awaited", RuntimeWarning, stacklevel=2)

    def _started(self) -> Coroutine[Any, Any, Any]:
        if self._coroutine is None:
            self._coroutine = _in_thread(self._call_to_the_end)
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

    async def __aenter__(self) -> NoReturn:
        self.close()
        raise InvalidInputError(f"{self._name} has no async form: use it in a plain `with`.")

    async def __aexit__(self, *_: object) -> None:
        pass

    def __aiter__(self) -> AsyncIterator[Any]:
        self._is_iterated = True
        return self._items()

    async def _items(self) -> AsyncIterator[Any]:
        # One item at a time: to read ahead would move a consumer past events not yet handled.
        iterator = await _in_thread(lambda: iter(self._call()))
        while (item := await _in_thread(partial(next, iterator, _END))) is not _END:
            try:
                yield item
            except GeneratorExit:
                if isinstance(iterator, Generator):
                    await _in_thread(iterator.close)
                raise


async def _in_thread(call: Callable[[], Any]) -> Any:
    """As ``asyncio.to_thread``, but the call can see that it was cancelled."""
    import asyncio

    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def settle(result: Any, error: BaseException | None) -> None:
        if not future.cancelled():
            future.set_result((result, error))

    def work() -> None:
        is_cancelled.set(future.cancelled)
        with suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(settle, *_outcome(call))

    _workers().submit(contextvars.copy_context().run, work)
    result, error = await future
    if error is not None:
        raise error
    return result


def _outcome(call: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        return None if is_cancelled.get()() else call(), None
    except BaseException as error:
        return None, error


@cache
def _workers() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="eventstore")


os.register_at_fork(after_in_child=_workers.cache_clear)
