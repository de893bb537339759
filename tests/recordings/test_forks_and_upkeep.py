"""Forks, comparisons, and recordings as a kind."""

import asyncio
from contextlib import suppress

import pytest

from eventstore import HistoryPrunedError, InvalidInputError, StorageError
from eventstore_projections import (
    DivergenceError,
    Retention,
    StateError,
    UnknownRecordingError,
    built_in_projections,
    idempotency_key,
    messages,
    recorded,
    search,
)
from eventstore_projections._recordings import forking
from eventstore_projections.kinds import select


class Agent:
    def __init__(self):
        self.ran = []

    @recorded(name="ask")
    def ask(self, messages):
        self.ran.append(len(messages))
        return {"role": "assistant", "content": f"answer {len(self.ran)} " + "." * 600}

    def __call__(self, *questions):
        chat = []
        for question in questions:
            chat.append({"role": "user", "content": question})
            chat.append(self.ask(chat))
        return [message["content"].rstrip(". ") for message in chat[1::2]]


@pytest.fixture
def agent(recordings):
    """With the recording "a", and its fork "b", whose third question is another."""
    agent = Agent()
    with recordings.record("a"):
        agent("one", "yes", "yes")
    with recordings.fork("a", "b", before=3):
        assert agent("one", "yes", "no") == ["answer 1", "answer 2", "answer 4"]
    assert agent.ran == [1, 3, 5, 5]
    return agent


def test_a_fork_is_a_recording_and_is_resumed_as_one(recordings, agent):
    for block in (recordings.fork("a", "b", before=3), recordings.record("b")):
        with block:
            agent("one", "yes", "no")
    fork = recordings.get("b")
    assert len(agent.ran) == 4 and (fork.forked_from, fork.forked_before) == ("a", 3)
    assert [it.id for it in recordings.list()] == ["b", "a"]
    assert [it.id for it in recordings.list("a")] == ["a"]
    pairs = recordings.get("a").compare(fork)
    assert [pair.difference for pair in pairs] == [None, None, "arguments"]
    assert pairs[2].changes() == [(("messages", 4, "content"), "changed", "yes", "no")]
    assert pairs[2].one.idempotency_key != pairs[2].other.idempotency_key
    assert [change.path for change in fork.calls[2].changes()] == [("messages", 3), ("messages", 4)]


def test_a_fork_that_differs_too_early_is_stopped(recordings, agent):
    with pytest.raises(DivergenceError, match="before=2"), recordings.fork("a", "c", before=3):
        agent("one", "other")
    assert len(agent.ran) == 4


@pytest.mark.parametrize(
    ("id", "new_id", "before"),
    [
        *(("a", "c", before) for before in (0, 5, "2", None, True)),
        ("a", "a", 2),
        ("a", "b", 2),
        ("b", "a", 1),
        ("b", "b", 3),
        ("a", None, 1),
    ],
)
def test_a_bad_fork_is_refused_and_writes_nothing(recordings, store, agent, id, new_id, before):
    head = store.head
    with pytest.raises(InvalidInputError), recordings.fork(id, new_id, before=before):
        pytest.fail("entered")
    assert store.head == head


def test_a_fork_inside_a_call_runs_that_call_again_with_a_new_key(recordings):
    agent, keys = Agent(), []

    @recorded(once=True, omit="last")
    def outer(last):
        keys.append(idempotency_key())
        return agent("one", last)

    with recordings.record("a"):
        outer("two")
    for block in (recordings.fork("a", "b", before=3), recordings.replay("b")):
        with block:
            assert outer("changed") == ["answer 1", "answer 3"]
    assert len({*keys}) == len(keys) == 2
    pairs = recordings.get("a").compare(recordings.get("b"))
    assert [pair.difference for pair in pairs] == ["outcome", None, "arguments"]


def test_a_fork_replays_a_handled_failure_and_runs_a_fatal_one_again(recordings):
    ran = []

    @recorded
    def fail(name):
        ran.append(name)
        raise OSError(name)

    def program():
        with suppress(Exception):
            fail("handled")
        Agent()("one")
        fail("fatal")

    for block in (
        recordings.record("a"),
        recordings.fork("a", "b", before=2),
        recordings.fork("a", "c", before=4),
    ):
        with pytest.raises(OSError, match="fatal"), block:
            program()
    assert ran == ["handled", "fatal", "fatal", "fatal"]


def test_a_fork_that_was_stopped_while_copying_goes_on(recordings, agent, monkeypatch):
    append_if, commits = forking.append_if, []

    def fail_the_third(*args):
        commits.append(1)
        if len(commits) == 3:
            raise StorageError("The disk is full.")
        return append_if(*args)

    monkeypatch.setattr(forking, "_COMMIT_BYTES", 100)
    monkeypatch.setattr(forking, "append_if", fail_the_third)
    with pytest.raises(StorageError), recordings.fork("a", "c", before=4):
        pass
    with pytest.raises(StateError, match="same fork again"), recordings.record("c"):
        pass
    with recordings.fork("a", "c", before=4):
        agent("one", "yes", "yes")
    assert len(agent.ran) == 4


def test_calls_that_ran_at_once_are_compared_whichever_began_first(recordings):
    @recorded
    async def echo(name):
        return name

    async def program(names):
        await asyncio.gather(*map(echo, names))

    def differences(other):
        return [it.difference for it in recordings.get("abc").compare(recordings.get(other))]

    for names in ("abc", "cab", "ab"):
        with recordings.record(names):
            asyncio.run(program(names))
    assert differences("cab") == [None] * 3 and differences("ab") == [None, None, "missing"]


@pytest.mark.parametrize(("gone", "left", "last"), [("a", "b", "no"), ("b", "a", "yes")])
@pytest.mark.parametrize("how", ["erase", "prune"])
def test_removing_either_leaves_the_other_whole(recordings, store, agent, how, gone, left, last):
    if how == "erase":
        select(store, recording=gone).erase(store)
    else:
        offsets = [*store.offsets(f"$recording/{gone}")]
        store.prune(lambda _: offsets, reason="$recordings", blocks_restore=False)
    store.compact()
    with recordings.replay(left):
        agent("one", "yes", last)
    refusal = UnknownRecordingError if how == "erase" else HistoryPrunedError
    for block in (recordings.replay(gone), recordings.fork(gone, "c", before=1)):
        with pytest.raises(refusal), block:
            pass
    assert [(it.id, it.forked_from) for it in recordings.list()] == [(left, None)]
    assert store.verify(projections=built_in_projections(store)).ok


def test_erasing_a_source_names_the_forks_that_hold_its_calls(recordings, store, agent):
    with recordings.fork("b", "c", before=2):
        agent("one")
    first, second = select(store, recording="a").traces
    assert "'b'" in first and "'c'" in second and not select(store, recording="c").traces


def test_an_idle_recording_is_pruned_and_then_refused_until_erased(recordings, store, agent):
    assert Retention(limits={"recordings_idle_for": 3600}).prune(store)["recordings"].events == 0
    assert Retention(limits={"recordings_idle_for": 1e-6}).prune(store)["recordings"].events == 16
    assert [*recordings.list()] == []
    with pytest.raises(HistoryPrunedError, match="erase it"), recordings.record("a"):
        agent("one")
    select(store, recording="a").erase(store)
    with recordings.record("a"):
        assert agent("one") == ["answer 5"]


def test_a_recording_that_lacks_an_event_is_refused(recordings, store, agent):
    store.erase(offsets=[recordings.get("a").calls[1].end_offset])
    with pytest.raises(HistoryPrunedError), recordings.record("a"):
        pass


def test_a_recording_that_is_erased_while_it_runs_stays_erased(recordings, store):
    agent = Agent()
    with pytest.raises(HistoryPrunedError, match="meanwhile"), recordings.record("a"):
        agent("one")
        select(store, recording="a").erase(store)
        agent("two")
    assert agent.ran == [1] and store.streams("$recording") == []


def test_a_message_counts_once_in_messages(store, agent):
    rows = [*messages(store, recording="a")]
    assert [(row.step, row.text.rstrip(". ")) for row in rows] == [
        (1, "one"),
        (1, "answer 1"),
        (2, "yes"),
        (2, "answer 2"),
        (3, "yes"),
        (3, "answer 3"),
    ]
    assert {(row.kind, row.name, row.node) for row in rows} == {("recording", "a", "ask")}


def test_a_result_that_repeats_its_input_adds_only_what_is_new(recordings, store):
    answer = {"role": "assistant", "content": "ok"}
    turn = recorded(name="turn")(lambda state: {"messages": [*state["messages"], answer]})
    with recordings.record("a"):
        state = {"messages": []}
        for _ in range(2):
            state = turn({"messages": [*state["messages"], {"role": "user", "content": "go"}]})
    assert [row.text for row in messages(store)] == ["go", "ok", "go", "ok"]


def test_search_finds_a_text_once_though_later_calls_repeat_it(store, agent):
    hits = [*search(store, "answer 1", recording="a")]
    assert [(hit.kind, hit.name) for hit in hits] == [("recording", "a")]
