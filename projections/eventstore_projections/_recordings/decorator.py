"""``@recorded``, for each of the four kinds of function."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, contextmanager
from functools import cached_property, wraps
from types import SimpleNamespace
from typing import Any, TypeVar, get_args, get_type_hints, overload

from eventstore import InvalidInputError, InvalidValueError
from eventstore.toolkit import Aio, Encoded, check_name
from eventstore_projections._recordings.calling import Invocation, Terms
from eventstore_projections._recordings.results import as_annotated
from eventstore_projections._recordings.run import Place, find_place, place

F = TypeVar("F", bound=Callable[..., Any])
Classes = type[Exception] | Iterable[type[Exception]]


@overload
def recorded(function: F, /) -> F: ...
@overload
def recorded(
    *,
    once: bool = False,
    omit: str | Iterable[str] = (),
    raises: Classes = (),
    name: str | None = None,
) -> Callable[[F], F]: ...
def recorded(
    function: Any = None,
    /,
    *,
    once: bool = False,
    omit: str | Iterable[str] = (),
    raises: Classes = (),
    name: str | None = None,
) -> Any:
    """Make a function's calls part of the recording that they are made in, if any.

    With ``once``, a call is never run again unless ``Recordings.resolve`` says so. ``omit`` names
    arguments that are neither stored nor compared; ``self`` and ``cls`` never are. ``raises`` names
    the exceptions that come back as their class. ``name`` stands in for the function's own.
    """

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        described = _Function(function, bool(once), omit, raises, name)
        return wraps(function)(_WRAPPERS[described.terms[-2:]](function, described))

    return decorate if function is None else decorate(function)


def idempotency_key() -> str | None:
    """Inside a recorded call, text that is the same each time that call is tried. Else ``None``."""
    return None if (where := place.get()) is None else where.key


class _Function:
    def __init__(self, function: Any, once: bool, omit: Any, raises: Any, name: str | None) -> None:
        if not callable(function) or isinstance(function, type):
            raise InvalidInputError("@recorded takes a function, and its options by keyword.")
        self._function = function
        self._signature = inspect.signature(function)
        if name is None:
            if not hasattr(function, "__qualname__"):
                raise InvalidInputError("This callable has no name. Give it one with name=.")
            name = function.__qualname__.rpartition("<locals>.")[2]
        name = check_name(name, "A recorded function's name")
        parameters = self._signature.parameters
        self._rest = next((it.name for it in parameters.values() if it.kind is it.VAR_KEYWORD), "")
        self._omitted = {*_several(omit)}
        if not self._rest and (unknown := self._omitted - parameters.keys()):
            raise InvalidInputError(f"{name} has no argument {unknown.pop()!r:.100} to omit.")
        self._receivers = {"self", "cls"}.intersection([*parameters][:1])
        self._omitted |= self._receivers
        forms = function, type(function).__call__
        is_async_stream = any(map(inspect.isasyncgenfunction, forms))
        is_async = is_async_stream or any(map(inspect.iscoroutinefunction, forms))
        is_stream = is_async_stream or any(map(inspect.isgeneratorfunction, forms))
        self.terms = Terms(name, once, exception_classes(raises), is_async, is_stream)

    def invoke(self, where: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Invocation:
        """All that could be refused is refused here, before the function runs."""
        _ = self._types
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {name: it for name, it in bound.arguments.items() if name not in self._omitted}
        rest = {k: it for k, it in arguments.pop(self._rest, {}).items() if k not in self._omitted}
        arguments |= {self._rest: rest} if rest.keys() & bound.arguments.keys() else rest
        owner = id(self), *(id(bound.arguments[name]) for name in self._receivers)
        try:
            return Invocation(where, self.terms, Encoded(arguments), owner)
        except InvalidValueError as error:
            raise InvalidValueError(
                f"The arguments of {self.terms.name:.200} cannot be recorded. {error} Or leave it "
                "out, with @recorded(omit=...)."
            ) from None

    @cached_property
    def _types(self) -> tuple[Any, Any]:
        """Of the items, and of the result. Read at the first call, when all names are defined."""
        if (annotation := self._signature.return_annotation) is self._signature.empty:
            return Any, Any
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        holder = SimpleNamespace(__annotations__={"return": annotation})
        try:
            annotation = get_type_hints(holder, names, include_extras=True)["return"]
        except NameError as error:
            raise InvalidInputError(
                f"The return type of {self.terms.name:.200} is needed at run time, but {error}."
            ) from None
        if not self.terms.is_stream:
            return Any, annotation
        parts = *get_args(annotation), Any, Any, Any
        return parts[0], parts[2]

    def item(self, stored: Any) -> Any:
        return self._typed(stored, self._types[0])

    def result(self, stored: Any) -> Any:
        return self._typed(stored, self._types[1])

    def _typed(self, stored: Any, annotation: Any) -> Any:
        try:
            return as_annotated(stored, annotation)
        except InvalidValueError as error:
            raise InvalidValueError(
                f"What {self.terms.name:.200} gave is not of its return type. {error}"
            ) from None


def exception_classes(raises: Classes) -> tuple[type[Exception], ...]:
    classes = _several(raises)
    if not all(isinstance(it, type) and issubclass(it, Exception) for it in classes):
        raise InvalidInputError("raises takes a class of exception, or several.")
    return classes


def _several(given: Any) -> tuple[Any, ...]:
    is_one = isinstance(given, str | type) or not isinstance(given, Iterable)
    return (given,) if is_one else tuple(given)


@contextmanager
def _watched(call: Invocation) -> Iterator[None]:
    """However a call is left, it is then on record as ended."""
    try:
        yield
    except BaseException as error:
        call.cancel(None if isinstance(error, Exception) else error)
        raise
    finally:
        if call.items is None:
            call.move_on()


def _plain(function: Any, described: _Function) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (where := find_place()) is None:
            return function(*args, **kwargs)
        with _watched(call := described.invoke(where, args, kwargs)):
            call.begin()
            if call.outcome is not None:
                return described.result(call.replayed())
            try:
                with call.inside():
                    result = call.stored(function(*args, **kwargs))
            except Exception as error:
                call.fail(error)
                raise
            call.end(result)
        return described.result(result)

    return wrapper


async def run_async(call: Invocation, function: Callable[[], Awaitable[Any]]) -> Any:
    """The result as it is stored."""
    with _watched(call):
        await Aio(call).begin()
        if call.outcome is not None:
            return call.replayed()
        try:
            with call.inside():
                result = call.stored(await function())
        except Exception as error:
            await Aio(call).fail(error)
            raise
        await Aio(call).end(result)
    return result


def _coroutine(function: Any, described: _Function) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (where := find_place()) is None:
            return await function(*args, **kwargs)
        call = described.invoke(where, args, kwargs)
        return described.result(await run_async(call, lambda: function(*args, **kwargs)))

    return wrapper


def _refuse_sent(value: Any) -> None:
    if value is not None:
        raise InvalidInputError("What is sent into a generator cannot be recorded. Pass arguments.")


def _generator(function: Any, described: _Function) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if (where := find_place()) is None:
            return (yield from function(*args, **kwargs))
        with _watched(call := described.invoke(where, args, kwargs)):
            call.begin()
            call.move_on()
            if call.outcome is not None:
                for item in call.outcome["items"]:
                    _refuse_sent((yield described.item(item)))
                call.await_end()
                return described.result(call.replayed())
            source = function(*args, **kwargs)
            try:
                while True:
                    try:
                        with call.inside():
                            is_over, value = _advance(source)
                        value = call.stored(value) if is_over else call.add(value)
                    except Exception as error:
                        call.fail(error)
                        raise
                    if is_over:
                        call.end(value)
                        return described.result(value)
                    _refuse_sent((yield described.item(value)))
            finally:
                with call.inside():
                    source.close()

    return wrapper


def _advance(source: Iterator[Any]) -> tuple[bool, Any]:
    try:
        return False, next(source)
    except StopIteration as end:
        return True, end.value


def _async_generator(function: Any, described: _Function) -> Any:
    async def recording(where: Place, args: Any, kwargs: Any) -> AsyncGenerator[Any, Any]:
        with _watched(call := described.invoke(where, args, kwargs)):
            await Aio(call).begin()
            call.move_on()
            if call.outcome is not None:
                for item in call.outcome["items"]:
                    _refuse_sent((yield described.item(item)))
                await Aio(call).await_end()
                call.replayed()
                return
            source = function(*args, **kwargs)
            try:
                while True:
                    try:
                        with call.inside():
                            item = call.add(await anext(source))
                    except StopAsyncIteration:
                        break
                    except Exception as error:
                        await Aio(call).fail(error)
                        raise
                    _refuse_sent((yield described.item(item)))
                await Aio(call).end(None)
            finally:
                with call.inside():
                    await source.aclose()

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        """What ``yield from`` would do, if async generators had it."""
        where = find_place()
        source = function(*args, **kwargs) if where is None else recording(where, args, kwargs)
        async with aclosing(source):
            step = source.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = source.asend((yield item))
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step = source.athrow(error)

    return wrapper


_WRAPPERS: dict[tuple[Any, ...], Callable[[Any, _Function], Any]] = {
    (False, False): _plain,
    (True, False): _coroutine,
    (False, True): _generator,
    (True, True): _async_generator,
}
