"""Whatever retention keeps resumes with its full state."""

import operator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base.id import uuid6
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from eventstore import HistoryPrunedError, VersionConflictError
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import ThreadNotFoundError
from eventstore_projections.threads._index import ThreadIndex
from eventstore_projections.threads._retention import prune_threads
from support.graphs import (
    Notes,
    TranscriptState,
    chain,
    chat,
    config,
    conversation,
    delta_state,
    say,
    texts,
)

STATES = {"plain": MessagesState, "delta": delta_state(5), "transcript": TranscriptState}


@pytest.fixture
def wait(store, monkeypatch):
    """Moves the store's clock on by some days."""
    backend = type(store._log.backend)

    def by(days):
        now = backend.now
        monkeypatch.setattr(backend, "now", lambda self: now(self) + timedelta(days=days))

    return by


def states(graph):
    return {
        state.config["configurable"]["checkpoint_id"]: state.values
        for state in graph.get_state_history(config())
    }


def test_a_pruned_delta_thread_of_420_messages_still_has_420(saver):
    graph = chat(saver, delta_state(100))
    for turn in range(210):
        say(graph, turn)
    assert saver.threads.prune(keep_last=10).events > 900
    assert texts(graph) == conversation(*range(210))
    saver.prune(["t"])
    saver.copy_thread("t", "copy")
    assert texts(graph) == texts(graph, "copy") == conversation(*range(210))


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("name", STATES)
def test_keep_last_prunes_as_the_graph_runs(store, name, durability):
    graph = chat(EventLogSaver(store, keep_last=2), STATES[name])
    for turn in range(12):
        say(graph, turn, durability=durability)
    assert texts(graph) == conversation(*range(12))
    assert len(states(graph)) == 2 or (name == "delta" and len(states(graph)) < 10)
    assert len([*store.read("$thread/t")]) < 20


def test_no_checkpoint_is_shown_with_part_of_its_state(saver):
    def delta(frequency):
        reducer = DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=frequency)
        return Annotated[list, reducer]

    class State(TypedDict):
        a: delta(4)
        b: delta(7)

    graph = chain(saver, State, add=lambda state: {"a": [1], "b": [2]})
    for _ in range(19):
        graph.invoke({}, config())
    before = states(graph)
    saver.prune(["t"])
    after = states(graph)
    assert after.items() <= before.items() and next(iter(before)) in after
    kept = {event.meta["id"] for event in saver.store.read(types="$ThreadStep")}
    with pytest.raises(HistoryPrunedError):
        graph.get_state(config(checkpoint_id=min(kept - after.keys())))


@pytest.mark.parametrize("name", STATES)
def test_deleting_a_run_keeps_what_later_ones_need(saver, name):
    graph = chat(saver, STATES[name])
    for turn in range(6):
        say(graph, turn, config(run_id=f"run-{turn}"))
    before = states(graph)
    saver.delete_for_runs(["run-0", "run-1", "run-2", "run-4"])
    assert texts(graph) == conversation(*range(6))
    assert states(graph).items() <= before.items()
    runs = {found.metadata["run_id"] for found in saver.list(None)}
    # A snapshot falls in run 2 and the next in run 4: later states are made of their writes.
    assert runs == {"run-3", "run-5", *(["run-2", "run-4"] if name == "delta" else [])}


def test_finished_subgraphs_go_and_an_interrupted_one_resumes(store):
    inner = chain(None, Notes, ask=lambda state: {"notes": [interrupt("?")]})
    graph = chain(saver := EventLogSaver(store, keep_last=1), Notes, inner=inner)
    for turn in range(4):
        graph.invoke({"notes": []}, config(), durability="sync")
        assert graph.invoke(Command(resume=turn), config(), durability="sync")["notes"][-1] == turn
    assert len([*saver.list(config())]) == 1


def test_a_subgraph_with_its_own_memory_keeps_it(store):
    class Inner(TypedDict):
        calls: Annotated[int, operator.add]
        seen: int

    inner = chain(True, Inner, count=lambda state: {"calls": 1, "seen": state["calls"]})
    graph = chain(EventLogSaver(store, keep_last=1), TypedDict("Outer", {"seen": int}), inner=inner)
    assert [graph.invoke({"seen": 0}, config())["seen"] for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("way", ["request", "list", "copy", "option"])
def test_of_threads_idle_for_31_and_29_days_only_the_first_goes(saver, wait, way, finish_tasks):
    graph, limit = chat(saver), timedelta(days=30)
    say(graph, "hello", "older")
    wait(2)
    say(graph, "hello", "newer")
    wait(29)
    if way == "request":
        assert saver.threads.prune(idle=limit, dry_run=True) == saver.threads.prune(idle=limit)
    elif way == "list":
        assert [*EventLogSaver(saver.store, ttl=limit).list(config("older"))] == []
    elif way == "copy":
        EventLogSaver(saver.store, ttl=limit).copy_thread("older", "copy")
    else:
        assert texts(chat(EventLogSaver(saver.store, ttl=limit)), "older") == []
    finish_tasks()
    assert [thread.id for thread in saver.threads.list()] == ["newer"]
    say(graph, "again", "older")
    assert texts(graph, "older") == conversation("again")


@pytest.mark.parametrize("name", STATES)
def test_the_state_at_a_stores_checkpoint_survives(saver, wait, name):
    graph, store, threads = chat(saver, STATES[name]), saver.store, saver.threads
    say(graph, "early")
    early, time = store.head, store.now()
    for turn in range(9):
        say(graph, turn)
        if turn == 2:
            kept, then = store.checkpoint(), threads.state("t").values
    threads.prune(keep_last=1)
    assert threads.state("t", at=kept).values == then
    for point in (early, time):
        with pytest.raises(HistoryPrunedError):
            threads.state("t", at=point)
    wait(2)
    threads.prune(idle=timedelta(days=1))
    assert texts(graph) == [] and threads.list() == []
    assert threads.state("t", at=kept).values == then
    with pytest.raises(ThreadNotFoundError):
        threads.state("t")
    store.delete_checkpoint(kept)
    threads.prune(idle=timedelta(days=1))
    assert [*store.read("$thread/t")] == []


def test_a_run_from_a_pruned_checkpoint_is_refused_not_begun_empty(saver):
    say(graph := chat(saver), "one")
    pruned = graph.get_state(config()).parent_config
    saver.prune(["t"])
    with pytest.raises(HistoryPrunedError):
        say(graph, "two", pruned)
    graph.update_state(graph.get_state(config()).config, None, as_node="__copy__")
    assert texts(graph) == conversation("one")


def test_a_reused_id_does_not_keep_the_expired_thread_for_good(saver, wait):
    say(graph := chat(saver), "old")
    kept = saver.store.checkpoint()
    wait(2)
    saver.threads.prune(idle=timedelta(days=1))
    say(graph, "new")
    saver.prune(["t"])
    assert texts(graph) == conversation("new")
    assert saver.threads.state("t", at=kept).values["messages"][0]["content"] == "old"
    saver.store.delete_checkpoint(kept)
    saver.prune(["t"])
    # A task's writes may land after the last step, and a stream's last event stays.
    left = [event.type for event in saver.store.read("$thread/t")]
    assert left in (["$ThreadStep"], ["$ThreadStep", "$ThreadWrites"])


def test_a_thread_written_after_until_is_left_alone(saver):
    say(graph := chat(saver), "hello", "a")
    until = saver.store.head
    say(graph, "hello", "b")
    prune_threads(saver.store, keep_last=1, idle=None, prefix="", dry_run=False, until=until)
    assert [thread.checkpoints for thread in saver.threads.list()] == [3, 1]


def test_a_pruned_checkpoint_is_told_from_an_unknown_one(saver, wait):
    graph = chat(saver)
    for turn in range(2):
        say(graph, turn, config(run_id=f"run-{turn}"))
        say(graph, turn, config("erased", run_id=f"erased-{turn}"))
    latest, *older = states(graph)
    erased = [*saver.list(config("erased"))][-1].config
    saver.delete_for_runs(["erased-0"])
    saver.prune(["t"])
    for id in older:
        with pytest.raises(HistoryPrunedError):
            graph.get_state(config(checkpoint_id=id))
        with pytest.raises(HistoryPrunedError):
            saver.threads.state("t", id)
    for id in ("0", uuid4(), uuid6()):
        assert saver.get_tuple(config(checkpoint_id=str(id))) is None
    assert saver.get_tuple(erased) is None
    wait(2)
    saver.threads.prune(idle=timedelta(days=1))
    with pytest.raises(HistoryPrunedError):
        saver.get_tuple(config(checkpoint_id=latest))
    assert saver.get_tuple(config()) is None


def test_a_read_of_delta_history_that_pruning_overtakes_sees_one_moment(saver, monkeypatch):
    say(graph := chat(saver, delta_state(3)), "one")
    asked = {"config": config(), "channels": ["messages"]}
    replay, before = ThreadIndex.replay, saver.get_delta_channel_history(**asked)

    def go_on_and_prune():
        for turn in range(4):
            say(graph, turn)
        saver.prune(["t"])

    def overtaken(*args):
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(go_on_and_prune).result()
        return replay(*args)

    monkeypatch.setattr(ThreadIndex, "replay", overtaken)
    assert saver.get_delta_channel_history(**asked) == before
    assert saver.get_delta_channel_history(**asked) != before
    assert texts(graph) == conversation("one", *range(4))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("detect", [False, True])
def test_a_run_that_is_overtaken_and_pruned_is_worth_a_retry(store, detect, nested):
    saver = EventLogSaver(store, keep_last=2, detect_conflicts=detect)
    inner = chain(None, MessagesState, reply=lambda state: {})

    def slow(state):
        with ThreadPoolExecutor() as pool:
            pool.submit(say, chat(saver), "quick").result()
        return inner.invoke(state) if nested else {}

    with pytest.raises(VersionConflictError):
        say(chain(saver, MessagesState, slow=slow), "slow")
    assert texts(chat(saver)) == ["slow", *conversation("quick")]
