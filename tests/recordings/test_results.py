"""Results whose annotation is a union, and functions that are not what they seem."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel

from eventstore import InvalidValueError
from eventstore_projections import recorded
from recordings.test_calls import thrice


@dataclass
class Text:
    text: str


@dataclass
class Quote:
    text: str
    source: str = ""


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Defer(BaseModel):
    reason: str
    kind: Literal["defer"] = "defer"


def returning(value, annotation):
    def function():
        return value

    function.__annotations__["return"] = annotation
    return recorded(function)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (Text("a"), Quote | Text),
        (Quote("a"), Text | Quote),
        (None, Text | Quote | None),
        (Approve(reason="a"), Defer | Approve),
        (Defer(reason="a"), Approve | Defer),
        (Approve(reason="a"), dict | Approve),
        ({"other": 1}, Approve | dict),
        (b"a", str | bytes),
        (1, float | int),
        ([], list[Text] | list[Quote]),
        ([Quote("a"), Text("b")], list[Text | Quote] | None),
        ({"k": (1, Quote("a"))}, dict[str, tuple[int, Text | Quote]]),
        ((Quote("a"), Text("b")), tuple[Text | Quote, ...]),
    ],
    ids=str,
)
def test_a_result_is_the_member_of_a_union_that_it_was(recordings, value, annotation):
    assert repr(thrice(recordings, returning(value, annotation))) == repr(value)


def test_so_is_each_item_of_a_stream(recordings):
    @recorded
    def stream() -> Iterator[Text | Quote]:
        yield from (Quote("a"), Text("b"))

    assert thrice(recordings, lambda: [*stream()]) == [Quote("a"), Text("b")]


@pytest.mark.parametrize(
    ("value", "annotation", "problem"),
    [
        (Reject(reason="no"), Approve | Reject, "several members"),
        ([Reject(reason="no")], list[Approve | Reject], "several members"),
        (5, Text | Quote, "no member"),
    ],
    ids=str,
)
def test_a_member_is_not_guessed(recordings, value, annotation, problem):
    for block in (recordings.record, recordings.replay):
        with pytest.raises(InvalidValueError, match=problem), block("r"):
            returning(value, annotation)()


def test_an_object_with_an_async_call_is_a_coroutine_function(recordings):
    ran = []

    class Tool:
        async def __call__(self, order):
            ran.append(order)
            return order

    tool = recorded(name="tool")(Tool())
    assert thrice(recordings, lambda: asyncio.run(tool(7))) == 7 and ran == [7]


def test_a_function_that_only_starts_its_work_is_told_what_to_do(recordings):
    pending = asyncio.sleep(0)
    for id, value in [("async def", pending), ("a generator", iter("ab"))]:
        with pytest.raises(InvalidValueError, match=id), recordings.record(id):
            returning(value, object)()
    pending.close()
