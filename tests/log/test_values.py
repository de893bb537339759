import enum
import re
from collections import OrderedDict, deque, namedtuple
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Network
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given

import eventstore
from eventstore import InvalidValueError, LimitError
from eventstore.toolkit import to_jsonable
from support.values import exactly, values


def round_trip(store, value):
    appended = store.append("s", "T", value)
    read = store.last("s")
    assert exactly(appended.data) == exactly(read.data)
    return read.data


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@given(values)
def test_a_value_comes_back_as_it_went_in(store, value):
    assert exactly(round_trip(store, value)) == exactly(value)


class Colour(enum.Enum):
    RED = ("r", 1)


class Level(enum.IntEnum):
    LOW = 1


class Shouting(str):
    def __str__(self):
        return "NOISE"


@dataclass(frozen=True)
class Point:
    x: int
    tags: tuple[str, ...] = ()


class Renamed(msgspec.Struct, rename="camel", tag=True):
    item_id: UUID


class Compact(msgspec.Struct, array_like=True):
    a: int


class Finding(pydantic.BaseModel):
    line_number: int = pydantic.Field(alias="line")
    at: Point


@dataclass
class Report:
    findings: list[Finding]


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Colour.RED, ("r", 1)),
        ({Level.LOW: Level.LOW}, {1: 1}),
        (Shouting("quiet"), "quiet"),
        (namedtuple("Pair", "a b")(1, 2), (1, 2)),
        (OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
        (Point(1, ("a",)), {"x": 1, "tags": ("a",)}),
    ],
)
def test_subclasses_and_models_come_back_plain(store, value, plain):
    assert exactly(round_trip(store, value)) == exactly(plain)


def test_a_reordered_ordered_dict_keeps_its_order(store):
    value = OrderedDict(a=1, b=2)
    value.move_to_end("a")
    assert list(round_trip(store, value)) == ["b", "a"]


def test_a_time_in_a_named_zone_keeps_its_offset(store):
    value = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert round_trip(store, value).isoformat() == "2026-10-25T02:30:00+01:00"


@pytest.mark.parametrize(
    "value",
    [Point(1, ("a",)), Renamed(UUID(int=5)), Compact(1), Report([Finding(line=3, at=Point(2))])],
)
def test_a_model_comes_back_as_its_class_where_named(store, value):
    assert eventstore.convert(round_trip(store, value), type(value)) == value


def model_of(kind, annotation):
    if kind == "pydantic":
        return pydantic.create_model("Holder", field=(annotation, ...))
    make = make_dataclass if kind == "dataclass" else msgspec.defstruct
    return make("Holder", [("field", annotation)])


every_kind = pytest.mark.parametrize("kind", ["dataclass", "struct", "pydantic"])
URL = pydantic.TypeAdapter(pydantic.HttpUrl).validate_python("https://example.org/a")


@every_kind
@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (Path, Path("a/b"), "a/b"),
        (time, time(7, 30), "07:30:00"),
        (time | None, time(7, 30, tzinfo=UTC), "07:30:00+00:00"),
        (pydantic.HttpUrl, URL, "https://example.org/a"),
        (IPv4Address, IPv4Address("192.0.2.1"), "192.0.2.1"),
        (IPv6Network, IPv6Network("2001:db8::/32"), "2001:db8::/32"),
        (re.Pattern, re.compile("a+"), "a+"),
        (deque[Path], deque([Path("a")]), ["a"]),
        (dict[Path, set[Path]], {Path("a"): {Path("b"), Path("c")}}, {"a": {"b", "c"}}),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_field_may_have_a_type_that_its_model_brings_back(store, kind, annotation, value, stored):
    model = model_of(kind, annotation)(field=value)
    (read,) = round_trip(store, [model])
    assert read == {"field": stored}
    assert eventstore.convert(read, type(model)) == model


def test_each_model_answers_for_its_own_fields(store):
    inner = model_of("dataclass", tuple[Fraction, complex, ZoneInfo, bytearray])
    value = inner((Fraction(1, 3), 1j, ZoneInfo("UTC"), bytearray(b"x")))
    read = round_trip(store, model_of("struct", Any)(value))
    assert eventstore.convert(read["field"], inner) == value


@every_kind
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, Path("a")),
        (dict[str, Any], {"at": time(1)}),
        (time, time(1, tzinfo=ZoneInfo("Europe/Berlin"))),
        (re.Pattern, re.compile("a", re.IGNORECASE)),
        (pydantic.SecretStr, pydantic.SecretStr("secret")),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_field_that_would_come_back_changed_is_refused(store, kind, annotation, value):
    with pytest.raises(InvalidValueError, match=r"value\['a'\].*(back|secret)"):
        store.append("s", "T", {"a": model_of(kind, annotation)(field=value)})
    assert store.head == 0


def test_a_union_of_pydantic_models_is_told_apart(store):
    class Note(pydantic.BaseModel):
        text: str = pydantic.Field(alias="Text")

    items = [Note(Text="a"), Finding(line=3, at=Point(2))]
    assert eventstore.convert(round_trip(store, items), list[Finding | Note]) == items
    holder = model_of("dataclass", list[Finding | Note])
    assert eventstore.convert(round_trip(store, holder(items)), holder) == holder(items)


def test_a_value_that_does_not_fit_the_named_class_is_an_error():
    with pytest.raises(InvalidValueError, match=r"Point.*\$\.x"):
        eventstore.convert({"x": "one"}, Point)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [1, {"b": object()}]}, r"value\['a'\]\[1\]\['b'\]: object is not"),
        (Point(print), r"value\['x'\]: builtin_function"),
        ({"a": {1j: 1}}, r"value\['a'\]\.keys\(\): complex"),
        (time(1), "time is not"),
        ([Point(1), Path("a")], r"value\[1\]: PosixPath is not"),
        (bytearray(b"x"), "bytearray is not"),
        (Point, "type is not"),
        ({"a": {Point(1): 1}}, r"value\['a'\]: a key or set member would come back as a dict"),
        ({Colour.RED: 1, ("r", 1): 2}, "would come back equal"),
    ],
)
def test_anything_else_is_refused_with_its_path(store, value, message):
    with pytest.raises(InvalidValueError, match=message):
        store.append("s", "T", value)
    assert store.head == 0


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v, "x" * 200), lambda v: {"k": v}])
def test_nesting_is_limited_to_128(store, wrap):
    assert round_trip(store, nested(128, wrap)) == nested(128, wrap)
    with pytest.raises(LimitError, match="128"):
        store.append("s", "T", nested(129, wrap))


def test_cycles_and_huge_values_are_refused_before_they_are_built(store):
    cycle = []
    cycle.append(cycle)
    for value in (cycle, ["x" * 2**20] * 2**20, nested(100, lambda v: [v, v]), bytes(2**28)):
        with pytest.raises(LimitError):
            store.append("s", "T", value)
    assert store.head == 0


@pytest.mark.parametrize("padding", [0, 5000])
def test_changing_an_object_never_changes_the_store(store, padding):
    value = {"items": [1], "padding": "x" * padding}
    new = eventstore.NewEvent("s", "T", value)
    value["items"].append(2)
    store.append_many([new])[0].data["items"].append(3)
    store.last("s").data["items"].append(4)
    assert store.last("s").data["items"] == [1]


def test_values_are_shown_as_plain_json():
    value = {
        1: {3, 2},
        "1": (b"\xff", float("nan"), Decimal("1.50")),
        None: [datetime(2026, 1, 2, tzinfo=UTC), date(2026, 1, 2), timedelta(minutes=1)],
    }
    assert to_jsonable(value) == {
        "1'": [2, 3],
        "1": ["/w==", "NaN", "1.50"],
        "null": ["2026-01-02T00:00:00+00:00", "2026-01-02", 60.0],
    }
