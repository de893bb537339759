"""The asyncio face of any of our objects: the same methods, run in worker threads or by steps.

One proxy serves every class. For editors and type checkers, ``tools/aio_types.py`` writes out what
it does to each of our classes, in ``_aio_types.pyi``.
"""

from __future__ import annotations

import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from contextvars import Token, copy_context
from functools import partial, wraps
from typing import Any

from eventstore._aio.steps import items_async, run_async, source_of
from eventstore._aio.workers import in_thread, to_its_end
from eventstore._errors import InvalidInputError

_ABSENT = object()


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
        self._source = source_of(call.func)
        self._coroutine: Coroutine[Any, Any, Any] | None = None
        self._is_used = False

    def __del__(self) -> None:
        if not self._is_used:
            warnings.warn(f"aio.{self._name} was never awaited", RuntimeWarning, stacklevel=2)

    def _started(self) -> Coroutine[Any, Any, Any]:
        if self._coroutine is None:
            self._coroutine, self._is_used = self._result(), True
        return self._coroutine

    async def _result(self) -> Any:
        if self._source is None:
            return await _in_thread(self._call_to_the_end)
        if self._source.gives_items:
            return [item async for item in items_async(self._steps)]
        return await run_async(self._steps())

    def _steps(self) -> Any:
        assert self._source is not None
        return self._source.function(*self._call.args, **self._call.keywords)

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
        if self._source or not isgeneratorfunction(getattr(self._call.func, "__wrapped__", None)):
            raise InvalidInputError(f"aio.{self._name} is no context manager: await it.")
        self._block = _block(self._call())
        return await self._block.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._block.__aexit__(*error)

    def __aiter__(self) -> AsyncIterator[Any]:
        self._is_used = True
        is_stepwise = self._source is not None and self._source.gives_items
        return items_async(self._steps) if is_stepwise else self._items()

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
        value = await to_its_end(partial(stack.enter_context, manager), inner, is_entering=True)
        tokens = [name.set(it) for name, it in inner.items() if outer.get(name, _ABSENT) is not it]
        yield value
    except BaseException as error:
        leave = partial(stack.__exit__, type(error), error, error.__traceback__)
        if not await to_its_end(leave, inner):
            raise
    else:
        await to_its_end(stack.close, inner)
    finally:
        for token in tokens:
            with suppress(ValueError):  # it is being left from another task
                token.var.reset(token)


async def _in_thread(call: Callable[[], Any]) -> Any:
    return await in_thread(call, copy_context())
