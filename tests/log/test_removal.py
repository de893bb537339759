import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import eventstore
from eventstore import HistoryPrunedError, InvalidInputError, NewEvent


class Sum(eventstore.Projection):
    name = "sum"

    def initial(self):
        return 0

    def apply(self, state, event):
        return state + event.data


class ByData(eventstore.Index):
    name = "by-data"

    def rows(self, event):
        return [((event.data,), None)]


def fill(store, stream, count):
    return store.append_many(NewEvent(stream, "T", n) for n in range(1, count + 1))


def test_an_erased_stream_is_as_if_it_never_was(store):
    store.append("secret", "T", 1, id="r")
    kept = store.append("other", "T", 2)
    checkpoint = store.checkpoint()
    assert store.erase("secret", dry_run=True).events == 1
    assert store.head == 3
    assert store.erase("secret", reason="asked").events == 1
    assert store.last("secret", checkpoint) is None
    assert store.streams() == ["$log/checkpoints", "$log/removals", "other"]
    assert next(store.read()) == kept
    assert store.last("$log/removals").data == {"reason": "asked", "runs": [0, 1]}
    assert store.append("secret", "T", 3, id="r", expected_version=0).version == 1
    assert store.erase("unknown").events == 0
    assert store.head == 5


@pytest.mark.parametrize("how", ["stream", "offsets", "prune"])
def test_removal_reaches_projections_that_the_remover_does_not_know(store, path, how):
    store.register(ByData())
    store.append("b", "T", 100)
    fill(store, "$a", 3)
    store.snapshot(Sum())
    with eventstore.open(path) as other:
        if how == "prune":
            other.prune(lambda _: [2, 3, 4])
        else:
            other.erase(*["$a"] * (how == "stream"), offsets=[2, 3, 4] * (how == "offsets"))
    assert store.project(Sum()) == 100
    assert [row.key for row in store.query(ByData())] == [(100,)]


def test_a_removal_during_a_replay_does_not_tear_it(store, path):
    class Interrupted(Sum):
        def apply(self, state, event):
            if store.head == 100:
                store.erase("a")
            return super().apply(state, event)

    fill(store, "a", 100)
    assert store.project(Interrupted()) == 0


def test_the_logs_own_events_and_unknown_offsets_cannot_be_erased(store):
    store.checkpoint()
    for offsets in ([1], [2], [0], ["1"]):
        with pytest.raises(InvalidInputError):
            store.erase(offsets=offsets)
    with pytest.raises(InvalidInputError):
        store.erase("$log/checkpoints")


def test_a_pruned_past_raises_and_versions_go_on(store):
    fill(store, "$a", 5)
    assert store.prune(lambda _: [2, 3]).events == 2
    assert [event.version for event in store.read("$a")] == [1, 4, 5]
    assert store.last("$a", 1).data == 1
    for at in (2, 3):
        with pytest.raises(HistoryPrunedError):
            store.last("$a", at)
        with pytest.raises(HistoryPrunedError):
            store.read("$a", until=at)
    store.prune(lambda s: s.offsets("$a"))
    assert store.last("$a") is store.last("$a", store.head) is None
    assert store.append("$a", "T", 6).version == 6


def test_the_pruner_spares_what_is_needed(store):
    fill(store, "mine", 2)
    fill(store, "$a", 2)
    store.checkpoint()
    fill(store, "$a", 2)
    everything = [lambda s: range(1, 8)]
    dry = store.prune(*everything, dry_run=True)
    assert store.prune(*everything) == dry
    assert (dry.events, dry.spared) == (2, 5)
    assert list(store.offsets("$a")) == [4, 7]


def test_the_pruner_waits_for_named_consumers(store):
    fill(store, "$a", 3)
    store.subscribe(consumer="mailer", after=1)
    assert store.prune(lambda s: s.offsets("$a")).events == 1
    store.delete_consumer("mailer")
    assert store.prune(lambda s: s.offsets("$a")).events == 2


steps = st.one_of(
    st.tuples(st.just("append"), st.sampled_from(["$a", "$b"])),
    st.tuples(st.just("prune"), st.sets(st.integers(1, 30)) | st.just(range(1, 99))),
    st.tuples(st.just("checkpoint"), st.none()),
)


@given(st.lists(steps, min_size=10, max_size=30))
def test_pruning_never_changes_an_answer(steps):
    with eventstore.open() as store:
        answers = {}
        for step, argument in steps:
            if step == "append":
                store.append(argument, "T")
            elif step == "prune":
                store.prune(lambda s, wanted=argument: [n for n in wanted if n <= s.head])
            else:
                store.checkpoint()
            answers.setdefault(store.head, {name: store.last(name) for name in ("$a", "$b")})
        pinned = {checkpoint.offset for checkpoint in store.checkpoints()} | {store.head}
        for at, by_stream in answers.items():
            for name, answer in by_stream.items():
                try:
                    assert store.last(name, at) == answer
                except HistoryPrunedError:
                    assert at not in pinned
        assert store.verify().ok


@pytest.mark.parametrize("declared", ["streams", "prefixes"])
def test_a_fold_does_not_keep_or_bring_back_an_erased_name(store, path, declared):
    fold = Sum()
    setattr(fold, declared, ["secret"])
    fill(store, "secret", 1)
    store.snapshot(fold)
    with eventstore.open(path) as other:
        other.erase("secret")
    store.checkpoint()
    store.compact()
    assert b"secret" not in next(path.glob("*/data.mdb")).read_bytes()


def test_an_iterator_that_a_removal_overtakes_leaves_nothing_out_silently(store):
    def large(seed):
        return random.Random(seed).randbytes(3000)

    store.append_many(NewEvent(f"$k/{name}", "T", large(name)) for name in "abcd")
    pruned = []
    latest = store.latest("$k/", on_pruned=pruned.append)
    assert next(latest).stream == "$k/a"
    store.append("$k/b", "T")
    store.prune(lambda _: [2])
    store.erase("$k/c")
    store.compact()
    assert ([event.stream for event in latest], pruned) == (["$k/d"], ["$k/b"])

    store.append_many(NewEvent("s", "T", large(n) if n % 2 else n) for n in range(6))
    events = store.read("s")
    assert next(events).version == 1
    store.erase("s")
    assert list(events) == []


def test_a_stream_whose_last_event_is_erased_after_a_prune_reads_as_empty(store):
    store.append_many(eventstore.NewEvent("$s", "T", n) for n in range(3))
    store.prune(lambda _: [1, 2])
    store.erase(offsets=[3])
    assert list(store.latest("$s")) == []
    assert store.last("$s") is store.last("$s", at=3) is None
    with pytest.raises(HistoryPrunedError):
        store.last("$s", at=2)
