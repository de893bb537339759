"""What @recorded does with each kind of function, argument, result and exception."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

import pytest
from pydantic import BaseModel, SecretStr

from eventstore import InvalidInputError, InvalidValueError
from eventstore_projections import (
    DivergenceError,
    RecordedError,
    idempotency_key,
    recorded,
    search,
)


class Answer(BaseModel):
    text: str
    day: date


@dataclass
class Chunk:
    text: str


ANSWER = Answer(text="hi", day=date(2024, 1, 2))


def thrice(recordings, program):
    """What a program gives when it is recorded, resumed and replayed, which must be the same."""
    results = []
    for block in (recordings.record, recordings.record, recordings.replay):
        with block("r"):
            results.append(program())
    assert results[0] == results[1] == results[2]
    return results[0]


def test_outside_a_recording_each_kind_is_the_plain_function():
    token = object()

    @recorded
    def plain(x) -> int:
        """Its docstring."""
        return x, idempotency_key()

    @recorded
    async def coroutine(x):
        return x

    @recorded
    def generator():
        return (yield token)

    @recorded
    async def stream():
        try:
            yield (yield token)
        except KeyError:
            yield "caught"

    async def use():
        items = stream()
        return [await anext(items), await items.asend(5), await items.athrow(KeyError())]

    assert plain(token) == (token, None) and plain.__doc__ == "Its docstring."
    assert asyncio.run(coroutine(token)) is token
    items = generator()
    assert next(items) is token
    with pytest.raises(StopIteration, match="7"):
        items.send(7)
    assert asyncio.run(use()) == [token, 5, "caught"]
    assert inspect.iscoroutinefunction(coroutine) and inspect.isasyncgenfunction(stream)
    assert inspect.isgeneratorfunction(generator)


def test_each_kind_runs_once_and_gives_its_annotated_type(recordings):
    ran = []

    class Model:
        lock = threading.Lock()

        @recorded
        def ask(self, prompt) -> "Answer":
            ran.append("method")
            return ANSWER

        @recorded
        @classmethod
        def make(cls) -> list[Chunk]:
            ran.append("classmethod")
            return [Chunk("a")]

    @recorded
    async def ask() -> Answer | None:
        ran.append("coroutine")
        return ANSWER

    @recorded
    def generate() -> Generator[Chunk, None, Answer]:
        ran.append("generator")
        yield from (Chunk("a"), Chunk("b"))
        return ANSWER

    @recorded
    async def stream() -> AsyncIterator[Chunk]:
        ran.append("stream")
        yield Chunk("c")

    @recorded
    def bare():
        return Chunk("d"), {1}

    def with_its_result():
        yield (yield from generate())

    async def both():
        return await ask(), [item async for item in stream()]

    def program():
        return Model().ask("q"), Model.make(), [*with_its_result()], asyncio.run(both()), bare()

    assert thrice(recordings, program) == (
        ANSWER,
        [Chunk("a")],
        [Chunk("a"), Chunk("b"), ANSWER],
        (ANSWER, [Chunk("c")]),
        ({"text": "d"}, {1}),
    )
    assert ran == ["method", "classmethod", "generator", "coroutine", "stream"]
    first, _, third, *_ = recordings.get("r").calls
    assert (first.function, first.arguments) == ("Model.ask", {"prompt": "q"})
    assert third.result == [{"text": "a"}, {"text": "b"}] and third.seconds >= 0


def test_changing_an_argument_a_result_or_an_item_does_not_reach_the_record(recordings):
    @recorded
    def grow(items):
        items.append("by the call")
        return items

    @recorded
    def stream():
        yield (item := [1])
        item.append(2)
        yield item

    def program():
        grow(["a"]).append("by the program")
        return [item.pop() for item in stream()]

    assert thrice(recordings, program) == [1, 2]
    first, second = recordings.get("r").calls
    assert (first.arguments, first.result) == ({"items": ["a"]}, ["a", "by the call"])
    assert second.result == [[1], [1, 2]]


def test_arguments_count_by_name_with_their_defaults_and_exactly(recordings):
    def version(default):
        return recorded(name="ask")(lambda text, model=default, **options: 1)

    with recordings.record("r"):
        version("small")("q", tools={"a": 1, "b": {"x": 1, "y": 2}}, n=1)
    with recordings.replay("r"):
        version("other")(n=1, tools={"b": {"y": 2, "x": 1}, "a": 1}, model="small", text="q")
    for model, n, path in [("large", 1, ("model",)), ("small", True, ("n",))]:
        with pytest.raises(DivergenceError) as caught, recordings.replay("r"):
            version(model)("q", tools={"a": 1, "b": {"x": 1, "y": 2}}, n=n)
        assert [change.path for change in caught.value.changes] == [path]


def test_what_cannot_be_stored_is_omitted_or_refused_before_the_call(recordings, store):
    ran = []

    @recorded(omit=["client", "token"])
    def ask(client, text, **options):
        ran.append(text)

    with recordings.record("r"):
        for bad in ({"deep": [threading.Lock()]}, SecretStr("hunter2")):
            with pytest.raises(InvalidValueError, match=r"\['text'\].*omit="):
                ask(None, bad)
        ask(threading.Lock(), "q", token="hunter2")
    with recordings.replay("r"):
        ask(None, "q", token="another")
    assert ran == ["q"] and not [*search(store, "hunter2")]
    assert [(it.number, it.arguments) for it in recordings.get("r").calls] == [(1, {"text": "q"})]


@pytest.mark.parametrize(
    "make",
    [
        lambda: recorded("name"),
        lambda: recorded(Chunk),
        lambda: recorded(partial(print)),
        lambda: recorded(omit="clinet")(lambda client: 1),
        lambda: recorded(raises="ValueError")(lambda: 1),
        lambda: recorded(name=5)(lambda: 1),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(InvalidInputError):
        make()


def test_a_return_type_that_cannot_be_found_is_refused_before_the_call(recordings):
    @recorded
    def ask() -> "Nowhere":  # noqa: F821
        pytest.fail("ran")

    with recordings.record("r"), pytest.raises(InvalidInputError, match="Nowhere"):
        ask()


def test_a_result_of_the_wrong_type_is_refused_but_not_lost(recordings):
    def wrong() -> int:
        return "paid for"

    def mended() -> str:
        pytest.fail("ran again")

    with pytest.raises(InvalidValueError, match="return type"), recordings.record("r"):
        recorded(name="ask")(wrong)()
    with recordings.record("r"):
        assert recorded(name="ask")(mended)() == "paid for"


def test_a_result_that_cannot_be_stored_is_a_failure(recordings):
    with pytest.raises(InvalidValueError, match="cannot be recorded"), recordings.record("r"):
        recorded(lambda: threading.Lock())()
    assert recordings.get("r").calls[0].status == "failed"


class ApiError(Exception):
    def __init__(self, text, *, status, response):
        super().__init__(f"{status}: {text}")
        self.status, self.response = status, response


class LimitedError(ApiError):
    pass


@pytest.mark.parametrize(
    ("error", "named", "expected"),
    [
        (
            LimitedError("slow", status=429, response=object()),
            (ApiError, LimitedError),
            LimitedError,
        ),
        (LimitedError("slow", status=429, response=object()), (KeyError, ApiError), ApiError),
        (FileNotFoundError(2, "No such file", "a.txt"), FileNotFoundError, FileNotFoundError),
        (TimeoutError("late"), TimeoutError, TimeoutError),
        (KeyError("k"), KeyError, KeyError),
        (ValueError(threading.Lock), ValueError, ValueError),
    ],
)
def test_a_named_exception_comes_back_as_its_class(recordings, error, named, expected):
    @recorded(raises=named)
    def ask():
        raise error

    with pytest.raises(type(error)) as live, recordings.record("r"):
        ask()
    with pytest.raises(expected) as replayed, recordings.replay("r"):
        ask()
    assert live.value is error and replayed.type is expected
    assert str(replayed.value) == str(error)
    for name in ("status", "errno"):
        assert getattr(replayed.value, name, None) == getattr(error, name, None)


@pytest.mark.parametrize("error", [KeyError("k"), ExceptionGroup("two", [KeyError(), OSError()])])
def test_any_other_exception_comes_back_as_a_stand_in(recordings, error):
    @recorded(raises=(OSError, ExceptionGroup))
    def ask():
        raise error

    with pytest.raises(type(error)), recordings.record("r"):
        ask()
    with pytest.raises(RecordedError) as caught, recordings.replay("r"):
        ask()
    assert (caught.value.type, caught.value.message) == (type(error).__name__, str(error))
    assert recordings.get("r").error == recordings.get("r").calls[0].error == str(caught.value)


def test_a_stream_gives_items_as_they_come_and_fails_where_it_did(recordings):
    ran = []

    @recorded(raises=OSError)
    def stream() -> Iterator[int]:
        ran.append("first")
        yield 1
        ran.append("second")
        raise OSError("cut")

    for block, expected in [(recordings.record, ["first"]), (recordings.replay, [])]:
        ran.clear()
        with block("r"):
            items = stream()
            assert next(items) == 1 and ran == expected
            with pytest.raises(OSError, match="cut"):
                next(items)


def test_a_stream_that_was_left_has_only_what_was_taken(recordings):
    ran = []

    @recorded
    def stream():
        try:
            yield from range(10)
        finally:
            ran.append("closed")

    @recorded
    async def astream():
        ran.append("began")
        for n in range(10):
            yield n

    async def first():
        return await anext(astream())

    assert thrice(recordings, lambda: (next(stream()), asyncio.run(first()))) == (0, 0)
    assert ran == ["closed", "began"]
    with pytest.raises(DivergenceError, match="no further item"), recordings.replay("r"):
        list(stream())


def test_a_stream_whose_reader_failed_is_run_again(recordings):
    stream = recorded(name="stream")(lambda: (yield from range(3)))
    with pytest.raises(ZeroDivisionError), recordings.record("r"):
        [1 / n for n in stream()]
    assert thrice(recordings, lambda: [*stream()]) == [0, 1, 2]


@pytest.mark.parametrize("once", [False, True])
def test_a_stream_that_starts_again_may_lead_its_reader_to_other_calls(recordings, once):
    answers, said = iter([("Hello", "you", None), ("Hello", "there")]), []

    @recorded
    def stream():
        yield from (word.lower() for word in next(answers))

    @recorded(once=once)
    def say(word):
        said.append(word)
        return word

    with pytest.raises(AttributeError), recordings.record("r"):
        [*map(say, stream())]
    if once:  # what has been said only once cannot be passed over
        with pytest.raises(DivergenceError, match="was 'you'"), recordings.record("r"):
            [*map(say, stream())]
    else:
        assert thrice(recordings, lambda: [*map(say, stream())]) == ["hello", "there"]
    assert said == ["hello", "you", *([] if once else ["there"])]


def test_sending_into_a_recorded_generator_is_refused(recordings):
    with recordings.record("r"), pytest.raises(InvalidInputError, match="sent"):
        next(items := recorded(lambda: (yield))())
        items.send(1)


def test_calls_nest_and_those_of_a_streams_reader_are_not_the_streams(recordings):
    ran = []

    @recorded
    def leaf(name):
        ran.append(name)
        return name

    @recorded
    def stream():
        yield leaf("inside 1")
        yield leaf("inside 2")

    assert thrice(recordings, lambda: [leaf(f"read {it}") for it in stream()])
    assert ran == ["inside 1", "read inside 1", "inside 2", "read inside 2"]
    assert [call.parent for call in recordings.get("r").calls] == [None, 1, None, 1, None]
