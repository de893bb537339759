"""What a fold or an index has stored is never taken for another's, and reading harms no write."""

import re
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest

import eventstore
from eventstore import NewEvent, ProjectionError


class Count(eventstore.Projection):
    name = "count"

    def __init__(self, who):
        self.who = who
        self.applied = 0

    def initial(self):
        return 0

    def is_counted(self, name):
        return name == self.who

    def apply(self, state, event):
        self.applied += 1
        return state + bool(self.is_counted(event.data))


class CountIf(Count):
    def is_counted(self, name):
        return self.who(name)


class CountIn(Count):
    def is_counted(self, name):
        return name in self.who


@dataclass
class Person:
    name: str

    def __call__(self, name):
        return name == self.name


def inheriting(who):
    class Inherited(Count):
        wanted = who

        def is_counted(self, name):
            return name == self.wanted

    return Inherited(None)


def made_for(who):
    class Made(Count):
        name = "made"

        def is_counted(self, name):
            return name == who

    return Made(None)


def with_class_data(who):
    class Made(Count):
        name, _wanted = "made", who

        def is_counted(self, name):
            return name == self._wanted

    return Made(None)


class Ana(Count):
    def is_counted(self, name):
        return name == "ana"


class Bo(Count):
    def is_counted(self, name):
        return name == "bo"


WITH_AN_ARGUMENT = {
    "text": Count,
    "set": lambda who: CountIn({who, "x", "y"}),
    "closure": lambda who: CountIf(lambda name: name == who),
    "object": lambda who: CountIf(Person(who)),
    "method": lambda who: CountIf(re.compile(who).match),
    "subclass": inheriting,
    "captured by the class": made_for,
    "data of a made class": with_class_data,
    "an overriding method": lambda who: {"ana": Ana, "bo": Bo}[who](None),
}


@pytest.mark.parametrize("make", WITH_AN_ARGUMENT.values(), ids=WITH_AN_ARGUMENT)
def test_folds_share_a_snapshot_only_if_their_arguments_are_the_same(store, make):
    store.append_many(NewEvent("s", "T", "ana") for _ in range(1000))
    assert store.project(make("ana")) == 1000
    assert store.project(make("bo")) == 0
    assert store.project(again := make("ana")) == 1000
    assert again.applied == 0


def test_an_argument_that_is_changed_later_counts_too(store):
    store.append_many(NewEvent("s", "T", "ana") for _ in range(1000))
    count = Count("ana")
    assert store.project(count) == 1000
    count.who = "bo"
    assert store.project(count) == 0


@pytest.mark.timeout(60)
def test_a_fold_may_hold_its_store_and_objects_that_hold_each_other(store):
    class Friend:
        def __init__(self, friends):
            self.friends = friends

    def count():
        counter = Count("ana")
        counter.store, counter.friends = store, set()
        counter.friends.update([Friend(counter.friends), Friend(counter.friends)])
        return counter

    store.append_many(NewEvent("s", "T", "ana") for _ in range(1000))
    assert store.project(count()) == 1000
    store.append("s", "T", ["large"] * 1000)
    assert (store.project(again := count()), again.applied) == (1000, 1)


def test_what_a_class_counts_of_its_own_calls_is_no_argument(store):
    applied = []

    class Counted(Count):
        def is_counted(self, name):
            applied.append(name)

    store.append_many(NewEvent("s", "T") for _ in range(1000))
    assert store.project(Counted(None)) == store.project(Counted(None)) == 0
    assert len(applied) == 1000


def test_a_long_transaction_does_not_replay_again_and_again(store):
    count = Count("ana")
    count.snapshot_every = 10

    def work():
        for _ in range(200):
            store.append("s", "T", "ana")
            store.project(count)

    store.atomically(work)
    assert count.applied <= 200 * 10


def test_a_set_as_an_argument_is_the_same_in_every_process(store):
    store.append_many(NewEvent("s", "T", "ana") for _ in range(1000))
    program = f"""
import sys, eventstore
sys.path[:0] = {sys.path!r}
from {__name__} import CountIn
count = CountIn({{"ana", "bo", "cy", "di"}})
print(eventstore.open(sys.argv[1]).project(count), count.applied)
"""
    command = [sys.executable, "-c", program, store.location]
    outputs = [subprocess.check_output(command, env={"PYTHONHASHSEED": seed}) for seed in "12"]
    assert [output.strip() for output in outputs] == [b"1000 1000", b"1000 0"]


class ByField(eventstore.Index):
    name = "by-field"

    def __init__(self, field="n"):
        self.field = field
        self.mapped = 0

    def rows(self, event):
        self.mapped += 1
        yield (event.data[self.field],), None


def keys(store, index):
    return [row.key[0] for row in store.query(index)]


def test_indexes_with_different_arguments_have_their_own_rows(store):
    store.register(ByField("a"), ByField("b"))
    store.append("s", "T", {"a": 1, "b": 2})
    assert (keys(store, ByField("a")), keys(store, ByField("b"))) == ([1], [2])


@pytest.mark.parametrize("start", ["x" * 79, "x" * 80, "é" * 200, "\0" * 41])
def test_long_keys_come_in_order(store, start):
    store.register(ByField())
    texts = ["a", *(f"{start}{n % 7}" for n in range(20)), start, "\U0010ffff"]
    store.append_many(NewEvent("s", "T", {"n": text}) for text in texts)
    rows = sorted(((text,), None, offset) for offset, text in enumerate(texts, 1))
    assert list(store.query(ByField())) == rows
    assert list(store.query(ByField(), reverse=True, limit=5)) == rows[::-1][:5]


def test_only_an_index_that_was_registered_refuses_a_write(store):
    store.append("s", "T", {"n": 1})
    assert keys(store, ByField()) == [1]
    store.append("s", "T", "no such field")
    with pytest.raises(ProjectionError, match="offset 2"):
        keys(store, ByField())
    store.erase(offsets=[2])
    store.register(ByField())
    with pytest.raises(ProjectionError):
        store.append("s", "T", "no such field")


def test_an_index_stays_registered_when_its_stream_is_erased(store, path):
    index = ByField()
    index.streams = ["secret"]
    store.register(index)
    store.append("secret", "T", {"n": 1})
    store.erase("secret")
    store.append_many(NewEvent("other", "T") for _ in range(1100))
    assert keys(store, index) == []
    store.compact()
    assert b"secret" not in next(path.glob("*/data.mdb")).read_bytes()
    with pytest.raises(ProjectionError):
        store.append("secret", "T", "no such field")
    store.append("secret", "T", {"n": 2})
    assert keys(store, index) == [2]


def test_an_index_that_is_only_queried_maps_each_event_a_few_times_at_most(store):
    index = ByField()
    for n in range(100):
        store.append_many(NewEvent("s", "T", {"n": n}) for _ in range(50))
        assert len(list(store.query(index, (n,)))) == 50
    assert index.mapped <= 2 * store.head
    with eventstore.open(store.location, readonly=True) as other:
        assert len(keys(other, fresh := ByField())) == 5000
    assert fresh.mapped <= 1000


def test_a_query_sees_removals_and_not_an_abandoned_transaction(store):
    store.append_many(NewEvent("s", "T", {"n": n}) for n in range(3))
    index = ByField()
    index.types = ["T"]

    def abandoned():
        store.append("s", "T", {"n": 7})
        assert keys(store, index) == [0, 1, 2, 7]
        raise KeyError

    with pytest.raises(KeyError):
        store.atomically(abandoned)
    store.append("s", "T", {"n": 8})
    assert keys(store, index) == [0, 1, 2, 8]
    store.erase(offsets=[2])
    assert keys(store, index) == [0, 2, 8]


def test_an_index_that_changes_an_event_spoils_no_other(store):
    class Least(eventstore.Index):
        name = "least"

        def rows(self, event):
            event.data.sort()
            event.meta.clear()
            yield (event.data[0],), None

    class First(eventstore.Index):
        name = "first"

        def rows(self, event):
            yield (event.data[0],), event.meta["by"]

    store.register(Least(), First())
    event = store.append("s", "T", [3, 1, 2], meta={"by": "me"})
    assert (keys(store, Least()), keys(store, First())) == ([1], [3])
    assert (event.data, event.meta) == ([3, 1, 2], {"by": "me"})


class Watchful(eventstore.Projection):
    """Notes whether its code ever runs while writers are kept out."""

    name = "watchful"
    streams = ("s",)
    held_the_lock = False

    def __init__(self, store):
        self._store = store
        self.dumps = 0

    def initial(self):
        return 0

    def apply(self, state, event):
        writer = threading.Thread(target=self._store.append, args=("other", "T"), daemon=True)
        writer.start()
        writer.join(10)
        Watchful.held_the_lock |= writer.is_alive()
        return state + 1

    def dump(self, state):
        self.dumps += 1
        return state


def test_a_checkpoint_folds_outside_the_lock_and_only_what_has_changed(store):
    store.register(fold := Watchful(store))
    store.append("s", "T")
    store.atomically(store.checkpoint)
    assert (Watchful.held_the_lock, fold.dumps, store.version("other")) == (False, 1, 1)
    store.checkpoint()
    assert fold.dumps == 1


def test_a_class_names_its_events_when_reading(store):
    @dataclass
    class Placed:
        sku: str

    store.register(Placed)
    store.append("s", "Other")
    store.append("s", Placed("a1"))
    assert [event.data for event in store.read(types=Placed)] == [Placed("a1")]
    assert len(list(store.subscribe(types=[Placed, "Other"], timeout=0))) == 2
    with pytest.raises(eventstore.InvalidInputError, match="type"):
        store.read(types=[7])
