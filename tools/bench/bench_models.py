"""An accumulator and settings, each young and at a hundred times that age."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter, process_time
from typing import Annotated, Any, TypedDict

import pydantic
from harness import Figures, Options, compare, scratch
from langgraph.graph import MessagesState

import eventstore
from eventstore_projections import Accumulator, Settings


class Finding(pydantic.BaseModel):
    file: str
    line: int


class Review(pydantic.BaseModel):
    findings: Annotated[list[Finding], operator.add] = []
    owners: Annotated[dict[str, str], operator.or_] = {}
    steps: Annotated[int, operator.add] = 0
    phase: str = "start"


def _appended(old: list[str], new: list[str]) -> list[str]:
    return old + [item for item in new if item]


class Notes(TypedDict):
    notes: Annotated[list[str], _appended]


@dataclass
class CheckedNotes:
    notes: Annotated[list[str], operator.add] = field(default_factory=list)

    def __post_init__(self) -> None:
        assert len(self.notes) < 1_000_000


@dataclass
class Selections:
    volume: int = 0
    recent: list[str] = field(default_factory=list)


Update = Callable[[int], dict[str, Any]]

_MODELS: dict[str, tuple[type, Update]] = {
    "a list, a dict and a count": (
        Review,
        lambda n: {"findings": [{"file": "a.py", "line": n}], "owners": {f"{n}": "x"}, "steps": 1},
    ),
    "LangGraph's MessagesState": (MessagesState, lambda n: {"messages": [("user", f"hello {n}")]}),
    "a list with a reducer of its own": (Notes, lambda n: {"notes": [f"note {n}"]}),
    "a list that __post_init__ reads": (CheckedNotes, lambda n: {"notes": [f"note {n}"]}),
}


def run(options: Options) -> None:
    ages = options.size(500, 5), options.size(50_000, 60)
    for title, (model, update) in _MODELS.items():
        with scratch() as folder:
            _accumulators(title, model, update, {age: folder / str(age) for age in ages}, options)
    _settings(ages, options)


def _cost(work: Callable[[], object], times: int = 1) -> Figures:
    wall, cpu = perf_counter(), process_time()
    for _ in range(times):
        work()
    wall, cpu = perf_counter() - wall, process_time() - cpu
    return {"ms": wall / times * 1e3, "ms of CPU": cpu / times * 1e3}


def _accumulators(
    title: str, model: type, update: Update, paths: dict[int, Path], options: Options
) -> None:
    versions = count(2)

    def first_get(path: Path, *, has_snapshot: bool) -> Figures:
        with eventstore.open(path, readonly=True) as store:
            version = 1 if has_snapshot else next(versions)
            return _cost(Accumulator(store, "s", model, version=version).get)

    def updates(accumulator: Accumulator[Any], numbers: count[int]) -> Figures:
        return _cost(lambda: accumulator.update(**update(next(numbers))), options.size(50, 2))

    with ExitStack() as stack:
        updating, replaying, opening, getting = {}, {}, {}, {}
        for age, path in paths.items():
            store = stack.enter_context(eventstore.open(path))
            store.append_many(
                eventstore.NewEvent("s", "$Accumulated", update(n)) for n in range(age)
            )
            accumulator, name = Accumulator(store, "s", model), f"after {age:,}"
            accumulator.get()
            updating[name] = partial(updates, accumulator, count(age))
            getting[name] = partial(_cost, accumulator.get)
            opening[name] = partial(first_get, path, has_snapshot=True)
            replaying[name] = partial(first_get, path, has_snapshot=False)
        compare(f"A first get with no snapshot, of {title}", replaying, 1)
        compare("An update", updating, options.rounds)
        compare("A get", getting, options.rounds)
        compare("A first get", opening, options.rounds)


def _settings(ages: tuple[int, int], options: Options) -> None:
    def change(settings: Settings[Selections], times: int) -> None:
        for volume in range(times):
            settings.update(volume=volume)

    def turn(settings: Settings[Selections]) -> None:
        settings.toggle("recent", "another")
        settings.get()

    with scratch() as folder, ExitStack() as stack:
        contenders = {}
        for age, items in [(ages[0], 10), (ages[1], 10), (ages[0], options.size(1000, 20))]:
            store = stack.enter_context(eventstore.open(folder / f"{age}-{items}"))
            settings = Settings(store, Selections)
            settings.update(recent=[f"file {n}" for n in range(items)])
            store.atomically(partial(change, settings, age))
            name = f"{age:,} changes, {items:,} items"
            contenders[name] = partial(_cost, partial(turn, settings), options.size(50, 2))
        compare("Settings: a toggle and a get", contenders, options.rounds)
