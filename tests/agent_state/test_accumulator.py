import asyncio
import contextlib
import dataclasses
import enum
import operator
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import time
from functools import reduce
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore import InvalidInputError, InvalidValueError
from eventstore_projections import Accumulator, Settings
from eventstore_projections._models.fold import Fold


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


@pytest.fixture
def applied(monkeypatch):
    """The offsets of the stored events that any accumulator has applied."""
    offsets, apply = [], Fold.apply

    def counting(fold, state, event):
        offsets.extend([event.offset] if isinstance(event, eventstore.Event) else [])
        return apply(fold, state, event)

    monkeypatch.setattr(Fold, "apply", counting)
    return offsets


@every_model
def test_snapshots_spare_the_replay_and_change_nothing(store, model, applied):
    review = Accumulator(store, "review", model)
    for line in range(60):
        review.update(findings=[Finding("a", line)])
    applied.clear()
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
from eventstore_projections import Accumulator, Settings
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


@pytest.mark.parametrize("kind", ["pydantic", "dataclass"])
def test_paths_and_times_are_taken_as_they_are_given_back(store, kind, applied):
    fields = {"files": Annotated[list[Path], operator.add], "due": time}
    model = dataclasses.make_dataclass("Task", fields.items())
    if kind == "pydantic":
        model = pydantic.create_model("Task", **{name: (it, ...) for name, it in fields.items()})
    task = Accumulator(store, "task", model)
    for n in range(55):
        task.update(files=[Path(f"{n}.py")], due=time(7, n))
    applied.clear()
    assert task.get() == model(files=[Path(f"{n}.py") for n in range(55)], due=time(7, 54))
    assert len(applied) == 5


JOINED = {
    list[int]: ([operator.add, lambda a, b: a + b, lambda a, b: [*a, *b]], st.lists),
    tuple[int, ...]: ([operator.add], lambda items: st.lists(items).map(tuple)),
    str: ([operator.add], lambda _: st.text("a\r\n\ud800", max_size=3)),
    bytes: ([operator.add], lambda _: st.binary(max_size=3)),
    dict[int, int]: ([operator.or_, lambda a, b: {**a, **b}], lambda n: st.dictionaries(n, n)),
    set[int]: ([operator.or_], st.sets),
    frozenset[int]: ([operator.or_], st.frozensets),
}


@given(st.sampled_from(list(JOINED)), st.data())
def test_a_field_that_grows_in_place_equals_what_its_reducer_gives(store, type, data):
    reducer = data.draw(st.sampled_from(JOINED[type][0]))
    updates = data.draw(st.lists(JOINED[type][1](st.integers(0, 5)), min_size=1, max_size=3))
    joined = Accumulator(store, f"s{store.head}", TypedDict("S", {"x": Annotated[type, reducer]}))
    for count, update in enumerate(updates, 1):
        joined.update(x=update)
        assert joined.get()["x"].__class__ is update.__class__
        assert joined.get() == joined.get(at=store.head) == {"x": reduce(reducer, updates[:count])}
        store.snapshot(joined._fold)


def keeping_all(old, new):
    old.extend(new)
    return old


class Tally(TypedDict):
    seen: Annotated[list[int], keeping_all]


def test_a_call_applies_only_what_is_new(store, applied):
    for n in range(20):
        Accumulator(store, "s", Tally).update(seen=[n])
        store.append("other", "T")
        store.erase("other")
        assert Accumulator(store, "s", Tally).get() == {"seen": list(range(n + 1))}
    assert applied == list(store.offsets("s"))


def test_an_update_that_only_joins_reads_nothing(store, applied):
    review = Accumulator(store, "review", AsPydantic)
    for _ in range(20):
        review.update(findings=[Finding("a")], owners={"a": "x"}, phase="lint")
    assert applied == []


def test_snapshots_get_rarer_as_the_state_grows(store, monkeypatch):
    review, replays, project = Accumulator(store, "review", AsTypedDict), [], store.project
    monkeypatch.setattr(store, "project", lambda fold: replays.append(fold) or project(fold))
    store.atomically(lambda: [review.update(findings=[Finding("a")]) for _ in range(2500)])
    assert 5 < len(replays) < 25


class AbandonedError(Exception):
    pass


STEPS = ["update", "get", "erase one", "erase all", "prune", "erase other", "snapshot", "abandon"]


steps = st.tuples(st.sampled_from(STEPS + ["update"] * 4), st.integers(0, 99))


@settings(max_examples=40)
@given(st.lists(steps, min_size=10, max_size=25))
def test_what_is_remembered_follows_removals_and_abandoned_transactions(store, path, steps):
    stream = f"$tally/{store.head}"  # only such a stream can be pruned
    tally = Accumulator(store, stream, Tally)

    def check():
        assert tally.get()["seen"] == [n for e in store.read(stream) for n in e.data["seen"]]

    def abandoned(offsets):
        store.erase(offsets=offsets)
        tally.update(seen=[-1])
        check()
        raise AbandonedError

    with eventstore.open(path) as other:
        for step, n in steps:
            offsets = list(other.offsets(stream))
            one = offsets[n % len(offsets) :][:1] if offsets else []
            match step:
                case "update":
                    Accumulator([store, other][n % 2], stream, Tally).update(seen=[n])
                case "get":
                    check()
                case "erase one":
                    other.erase(offsets=one)
                case "erase all":
                    other.erase(stream)
                case "prune":
                    other.prune(lambda _, one=one: one)
                case "erase other":
                    other.append("other", "T")
                    other.erase("other")
                case "snapshot":
                    other.snapshot(tally._fold)
                case "abandon":
                    with contextlib.suppress(AbandonedError):
                        store.atomically(lambda one=one: abandoned(one[: len(steps) % 2]))
    check()


def test_an_erasure_by_another_process_counts_in_the_next_check(store, path):
    class Budget(pydantic.BaseModel):
        spent: Annotated[int, operator.add, pydantic.Field(le=10)] = 0

    budget = Accumulator(store, "budget", Budget)
    budget.update(spent=9), budget.update(spent=1)
    assert budget.get().spent == 10
    code = "import sys, eventstore; eventstore.open(sys.argv[1]).erase(offsets=[1])"
    subprocess.run([sys.executable, "-c", code, path], check=True)
    budget.update(spent=9)
    assert budget.get().spent == 10


def test_neither_a_caller_nor_a_validator_nor_a_refusal_changes_what_is_remembered(store):
    @dataclass
    class Review:
        findings: Annotated[list[Finding], keeping_all]
        notes: dict = field(default_factory=dict)

        def __post_init__(self):
            for finding in self.findings:
                finding.line += 1
            if len(self.findings) > 2:
                raise ValueError("too many")

    review = Accumulator(store, "review", Review)
    review.update(findings=[Finding("a")], notes={"a": [1]})
    review.update(findings=[Finding("b")])
    with pytest.raises(InvalidValueError, match="too many"):
        review.update(findings=[Finding("c")])
    review.get().notes["a"].append(2)
    review.get().findings.clear()
    assert review.get() == Review([Finding("a"), Finding("b")], {"a": [1]})


class Bounded(pydantic.BaseModel):
    items: Annotated[list[int], operator.add, pydantic.Field(max_length=2)] = []


class BoundedStruct(msgspec.Struct):
    items: Annotated[list[int], operator.add, msgspec.Meta(max_length=2)] = []


class ByValidator(pydantic.BaseModel):
    items: Annotated[list[int], operator.add] = []

    @pydantic.field_validator("items")
    @classmethod
    def few(cls, items):
        assert len(items) <= 2
        return items


class ByModel(pydantic.BaseModel):
    items: Annotated[list[int], operator.add] = []

    @pydantic.model_validator(mode="after")
    def few(self):
        assert len(self.items) <= 2
        return self


class ByOtherField(pydantic.BaseModel):
    items: Annotated[list[int], operator.add] = []
    most: int = pydantic.Field(2, validate_default=True)

    @pydantic.field_validator("most")
    @classmethod
    def few(cls, most, info):
        assert len(info.data["items"]) <= most
        return most


@pytest.mark.parametrize("model", [Bounded, BoundedStruct, ByValidator, ByModel, ByOtherField])
def test_a_rule_on_a_joined_field_sees_all_of_it(store, model):
    bounded = Accumulator(store, "s", model)
    bounded.update(items=[1]), bounded.update(items=[2])
    with pytest.raises(InvalidValueError):
        bounded.update(items=[3])
    assert bounded.get().items == [1, 2]


def test_a_reducer_within_a_union_is_warned_of(store):
    class Found(TypedDict):
        items: Annotated[list[int], operator.add] | None

    with pytest.warns(UserWarning, match="'items' is inside a union") as caught:
        Accumulator(store, "s", Found)
    assert caught[0].filename == __file__


def test_tasks_that_update_at_once_share_commits(store):
    class Found(TypedDict):
        items: Annotated[list[int], operator.add]

    found = Accumulator(store, "s", Found)

    async def update_all():
        await asyncio.gather(*(found.aio.update(items=[n]) for n in range(300)))

    asyncio.run(update_all())
    assert sorted(found.get()["items"]) == list(range(300))
    assert store.metrics().commits < 150


@dataclass
class Ticket:
    text: str
    id: UUID = field(default_factory=uuid4)


class TicketStruct(msgspec.Struct):
    text: str
    id: UUID = msgspec.field(default_factory=uuid4)


class TicketModel(pydantic.BaseModel):
    text: str
    id: UUID = pydantic.Field(default_factory=uuid4)


@pytest.mark.parametrize("ticket", [Ticket, TicketStruct, TicketModel])
def test_every_reader_sees_the_same_defaults_of_a_nested_model(store, ticket):
    @dataclass
    class Board:
        open: Annotated[list[ticket], operator.add] = field(default_factory=list)
        singly: Annotated[list[ticket], lambda a, b: [*a, b]] = field(default_factory=list)
        by_owner: dict[str, ticket | None] = field(default_factory=dict)

    given = {"text": "Fix it"}
    board = Accumulator(store, "board", Board)
    board.update(open=[given, given], singly=given, by_owner={"ana": given, "bo": None})
    settings = Settings(store, Board)
    settings.update(by_owner={"ana": given})
    chosen = settings.add("open", given)
    with eventstore.open(store.location) as other:
        assert Accumulator(other, "board", Board).get() == board.get()
        assert Settings(other, Board).get() == chosen
    assert len({it.id for it in board.get().open}) == 2
    assert given == {"text": "Fix it"}


def test_a_validator_that_would_change_items_twice_is_warned_of(store):
    in_cents = Annotated[int, pydantic.AfterValidator(lambda n: n * 100)]

    class Prices(pydantic.BaseModel):
        cents: Annotated[list[in_cents], operator.add]

    with pytest.warns(UserWarning, match="items of 'cents' changes them each time"):
        Accumulator(store, "s", Prices).update(cents=[1])
