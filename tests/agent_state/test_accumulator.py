import asyncio
import enum
import operator
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest

import eventstore
from eventstore import InvalidInputError, InvalidValueError
from eventstore_projections import Accumulator


@dataclass
class Finding:
    file: str
    line: int = 1


Findings = Annotated[list[Finding], operator.add]
Owners = Annotated[dict[str, str], operator.or_]
Worst = Annotated[int, max]


class AsPydantic(pydantic.BaseModel):
    findings: Findings = []
    owners: Owners = {}
    worst: Worst = 0
    phase: str = pydantic.Field("start", alias="Phase")


class AsStruct(msgspec.Struct, rename="upper"):
    findings: Findings = []
    owners: Owners = {}
    worst: Worst = 0
    phase: str = "start"


@dataclass
class AsDataclass:
    findings: Findings = field(default_factory=list)
    owners: Owners = field(default_factory=dict)
    worst: Worst = 0
    phase: str = "start"


class AsTypedDict(TypedDict):
    findings: Findings
    owners: NotRequired[Owners]
    worst: Worst
    phase: str


every_model = pytest.mark.parametrize("model", [AsPydantic, AsStruct, AsDataclass, AsTypedDict])


def fields_of(state):
    if isinstance(state, dict):
        return state
    return {name: getattr(state, name) for name in AsTypedDict.__annotations__}


@every_model
def test_reducers_accumulate_and_other_fields_take_the_last_write(store, model):
    review = Accumulator(store, "review", model)
    first = review.update(findings=[Finding("a")], owners={"a": "x"}, worst=3, phase="lint")
    review.update(findings=[{"file": "b", "line": 2}], owners={"b": "y"}, worst=2, phase="test")
    assert isinstance(review.get(), dict if model is AsTypedDict else model)
    assert fields_of(review.get()) == {
        "findings": [Finding("a"), Finding("b", 2)],
        "owners": {"a": "x", "b": "y"},
        "worst": 3,
        "phase": "test",
    }
    assert fields_of(review.get(at=first.offset))["findings"] == [Finding("a")]
    assert fields_of(review.get(at=0))["findings"] == []


@every_model
@pytest.mark.parametrize(
    "bad",
    [
        {"findings": "a"},
        {"findings": [{}]},
        {"phase": 5},
        {"worst": "x"},
        {"faze": "a"},
        {"owners": {"a": object()}},
        {"worst": 1, "owners": None},
    ],
)
def test_an_invalid_update_is_refused_and_names_its_field(store, model, bad):
    with pytest.raises(InvalidInputError, match=list(bad)[-1]):
        Accumulator(store, "review", model).update(**bad)
    assert store.head == 0


@every_model
def test_snapshots_spare_the_replay_and_change_nothing(store, model, monkeypatch):
    review = Accumulator(store, "review", model)
    for line in range(60):
        review.update(findings=[Finding("a", line)])
    applied = []
    apply = review._fold.apply
    monkeypatch.setattr(review._fold, "apply", lambda s, e: applied.append(e) or apply(s, e))
    assert fields_of(review.get())["findings"] == [Finding("a", line) for line in range(60)]
    assert len(applied) == 10


def test_a_changed_reducer_does_not_start_from_old_snapshots(store):
    def counter(reducer):
        return Accumulator(store, "n", TypedDict("Count", {"n": Annotated[int, reducer]}))

    adding = counter(lambda a, b: a + b)
    for _ in range(60):
        adding.update(n=2)
    assert adding.get() == {"n": 120}
    assert counter(lambda a, b: a * b).get() == {"n": 2**60}


def test_a_reducer_sees_typed_values_and_may_take_a_single_item(store):
    def by_file(old, new):
        new = [Finding(**new)] if isinstance(new, dict) else new
        return list({finding.file: finding for finding in old + new}.values())

    review = Accumulator(store, "r", TypedDict("R", {"found": Annotated[list[Finding], by_file]}))
    review.update(found=[Finding("a"), Finding("b")])
    review.update(found=Finding("a", 9))
    assert review.get() == {"found": [Finding("a", 9), Finding("b")]}


def test_constraints_hold_for_the_result_even_under_a_race(store):
    class Budget(pydantic.BaseModel):
        left: Annotated[int, operator.add, pydantic.Field(ge=0)] = 5

    budget = Accumulator(store, "budget", Budget)
    with ThreadPoolExecutor(8) as pool:
        errors = [f.exception() for f in [pool.submit(budget.update, left=-1) for _ in range(16)]]
    assert sum(isinstance(error, InvalidValueError) for error in errors) == 11
    assert budget.get().left == 0


def test_required_fields_may_come_later_and_validators_still_run(store):
    class Task(pydantic.BaseModel):
        goal: str
        files: Annotated[list[Path], operator.add]
        owner: str = "nobody"

        @pydantic.field_validator("owner")
        @classmethod
        def lower(cls, owner):
            assert owner.islower()
            return owner

    task = Accumulator(store, "task", Task)
    task.update(files=["a.py"])
    with pytest.raises(InvalidValueError, match="owner"):
        task.update(owner="LOUD")
    with pytest.raises(InvalidValueError, match="goal"):
        task.get()
    task.update(goal="ship")
    assert task.get() == Task(goal="ship", files=[Path("a.py")])


def test_wrong_models_are_refused(store):
    with pytest.raises(InvalidInputError, match="TypedDict"):
        Accumulator(store, "s", dict)
    with pytest.raises(InvalidInputError, match="two arguments"):
        Accumulator(store, "s", TypedDict("S", {"n": Annotated[int, abs]}))


WRITER = """
import operator, sys, typing, eventstore
from eventstore_projections import Accumulator
State = typing.TypedDict("State", {"seen": typing.Annotated[list[str], operator.add]})
state = Accumulator(eventstore.open(sys.argv[1]), "s", State)
for n in range(20):
    state.update(seen=[f"{sys.argv[2]}{n}"])
"""


def test_updates_of_processes_and_tasks_are_all_kept(store, path):
    state = Accumulator(store, "s", TypedDict("S", {"seen": Annotated[list[str], operator.add]}))
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, name]) for name in "ab"]

    async def update():
        await asyncio.gather(*(state.aio.update(seen=[f"c{n}"]) for n in range(20)))

    asyncio.run(update())
    assert [writer.wait() for writer in writers] == [0, 0]
    assert sorted(state.get()["seen"]) == sorted(f"{c}{n}" for c in "abc" for n in range(20))
    with eventstore.open(path, readonly=True) as reader:
        assert len(Accumulator(reader, "s", TypedDict("S", {"seen": list[str]})).get()["seen"]) == 1


def test_enums_accumulate(store):
    Check = enum.Enum("Check", ["lint", "test"])
    done = Accumulator(store, "s", TypedDict("S", {"done": Annotated[set[Check], operator.or_]}))
    done.update(done={Check.lint})
    done.update(done={Check.test})
    assert done.get() == {"done": set(Check)}


def test_a_reducer_object_with_other_settings_starts_afresh(store):
    class Last:
        def __init__(self, count):
            self.count = count

        def __call__(self, items, more):
            return (items + more)[-self.count :]

    def recent(count):
        return Accumulator(store, "s", TypedDict("S", {"items": Annotated[list[int], Last(count)]}))

    for n in range(5):
        recent(2).update(items=[n])
    store.checkpoint()
    assert recent(100).get() == {"items": [0, 1, 2, 3, 4]}


Trail = Annotated[list[UUID], operator.add]


@dataclass
class RandomDataclass:
    id: UUID = field(default_factory=uuid4)
    trail: Trail = field(default_factory=lambda: [uuid4()])


class RandomStruct(msgspec.Struct):
    id: UUID = msgspec.field(default_factory=uuid4)
    trail: Trail = msgspec.field(default_factory=lambda: [uuid4()])


class RandomPydantic(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)
    trail: Trail = pydantic.Field(default_factory=lambda: [uuid4()])


@pytest.mark.parametrize("model", [RandomDataclass, RandomStruct, RandomPydantic])
def test_a_random_default_is_drawn_once_for_every_reader(store, model):
    run, other = Accumulator(store, "run", model), Accumulator(store, "run", model)
    drawn, steps = run.get(), [uuid4() for _ in range(60)]
    assert (run.get(), store.head) == (drawn, 0)
    first = run.update(trail=steps[:1])
    for step in steps[1:]:
        other.update(trail=[step])
    assert run.get() == other.get() == model(id=drawn.id, trail=drawn.trail + steps)
    assert other.get(at=first.offset) == model(id=drawn.id, trail=drawn.trail + steps[:1])
    other.update(id=steps[0])
    assert run.get().id == steps[0]
    assert store.version("run") == 62
    assert store.verify(projections=[Accumulator(store, "run", model)._fold]).unchecked == []


def test_racing_first_updates_record_one_default(store):
    def update(_):
        Accumulator(store, "run", RandomDataclass).update(trail=[UUID(int=0)])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(update, range(16)))
    assert Accumulator(store, "run", RandomDataclass).get().trail[1:] == [UUID(int=0)] * 16
