"""Methods that wait, written once for threads and for asyncio.

Running a plain method in a worker thread serves asyncio well until the method waits, for a commit
or for an event. Then each waiting task holds a thread, and a thousand of them keep out the very
call that they wait for. Writing such methods twice would be no better.

So a method that waits is a generator of *steps*: where it would wait, it yields a ``Pause``. Called
from a thread, it is driven by a loop that blocks on each pause. Called through ``.aio``, it is
driven by one that awaits each pause, and holds no thread meanwhile. There its code runs on the
event loop, so before anything that could block it yields ``IN_A_THREAD``, which holds until its
next pause.
"""

from __future__ import annotations

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from types import MethodType
from typing import Any, NamedTuple, ParamSpec, TypeVar

from eventstore._aio.workers import (
    TaskWakeup,
    ThreadWakeup,
    cancelling_pool,
    in_thread,
    pool,
    to_its_end,
)

T = TypeVar("T")
P = ParamSpec("P")


class Pause(ABC):
    """Something to wait for. Whatever comes of it is left in the object."""

    @abstractmethod
    def _block(self) -> None: ...

    @abstractmethod
    async def _suspend(self) -> None: ...


class Delay(Pause):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def _block(self) -> None:
        if self._seconds:
            ThreadWakeup().sleep(self._seconds)

    async def _suspend(self) -> None:
        if self._seconds:
            await TaskWakeup().sleep(self._seconds)


IN_A_THREAD: Pause = Delay(0)

Steps = Generator[Pause, None, T]
ItemSteps = Generator[Pause | T, None, None]


class Source(NamedTuple):
    function: Callable[..., Generator[Any, None, Any]]
    gives_items: bool


_sources: weakref.WeakKeyDictionary[Callable[..., Any], Source] = weakref.WeakKeyDictionary()


def stepwise(function: Callable[P, Steps[T]]) -> Callable[P, T]:
    """Make a plain method of a generator of pauses. Through ``.aio`` it waits without a thread."""

    @wraps(function)
    def plain(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(function(*args, **kwargs))

    _sources[plain] = Source(function, gives_items=False)
    return plain


def stepwise_iterator(function: Callable[P, ItemSteps[T]]) -> Callable[P, Iterator[T]]:
    """As ``stepwise``, for a method that returns a generator of pauses and of items."""

    @wraps(function)
    def plain(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return _items(function(*args, **kwargs))

    _sources[plain] = Source(function, gives_items=True)
    return plain


def source_of(method: Callable[..., Any]) -> Source | None:
    """The generator behind a stepwise function or bound method, bound alike."""
    if not isinstance(method, MethodType):
        with suppress(TypeError):  # a built-in
            return _sources.get(method)
        return None
    source = source_of(method.__func__)
    return source and Source(MethodType(source.function, method.__self__), source.gives_items)


def steps_of(method: Callable[P, T]) -> Callable[P, Steps[T]]:
    """For one stepwise method to call any other: ``yield from steps_of(method)(...)``.

    The steps of an iterator are its pauses and its items, mixed.
    """

    def in_a_thread(*args: P.args, **kwargs: P.kwargs) -> Steps[T]:
        yield IN_A_THREAD
        return method(*args, **kwargs)

    source = source_of(method)
    return in_a_thread if source is None else source.function


def run(steps: Steps[T]) -> T:
    try:
        while True:
            if (pause := next(steps)) is not IN_A_THREAD:
                pause._block()
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()


def _items(steps: ItemSteps[T]) -> Iterator[T]:
    try:
        for step in steps:
            if isinstance(step, Pause):
                step._block()
            else:
                yield step
    finally:
        steps.close()


class _End(NamedTuple):
    result: Any


class _Driver:
    """Drives steps from a task."""

    def __init__(self, steps: Generator[Any, None, Any]) -> None:
        self._steps = steps
        self._context = copy_context()
        self._in_use = threading.Lock()  # by a worker, which goes on after a cancellation
        self._has_ended = False

    async def advance(self) -> Any:
        """To the next item, or the end."""
        while True:
            step = self._context.run(self._next)
            if step is IN_A_THREAD:
                step = await in_thread(self._next_in_a_thread, self._context)
            if not isinstance(step, Pause):
                return step
            await step._suspend()

    def _next(self) -> Any:
        try:
            return next(self._steps)
        except BaseException as error:
            self._has_ended = True
            if isinstance(error, StopIteration):
                return _End(error.value)
            raise

    def _next_in_a_thread(self) -> Any:
        with self._in_use:
            while (step := self._next()) is IN_A_THREAD:
                pass
            return step

    async def close(self) -> None:
        """In a thread, since a ``finally`` of the steps may write."""
        if self._has_ended:
            return
        if self._in_use.locked():
            pool.submit(partial(self._context.copy().run, self._close))
        else:
            await to_its_end(self._close, self._context.copy(), threads=cancelling_pool)

    def _close(self) -> None:
        with self._in_use, suppress(Exception):  # nobody is left to be told
            self._steps.close()


async def run_async(steps: Steps[T]) -> T:
    driver = _Driver(steps)
    try:
        result: T = (await driver.advance()).result
    except GeneratorExit:  # the task was dropped, and nothing can be awaited
        raise
    except BaseException:
        await driver.close()
        raise
    return result


async def items_async(make: Callable[[], ItemSteps[T]]) -> AsyncIterator[T]:
    driver = _Driver(await in_thread(make, copy_context()))
    try:
        while type(step := await driver.advance()) is not _End:
            yield step
    finally:
        await driver.close()
