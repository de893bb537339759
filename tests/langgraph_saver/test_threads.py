"""The thread tools, in Python and as commands."""

import json
import subprocess
import sys
from typing import TypedDict

import ormsgpack
import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

import eventstore
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import ThreadNotFoundError, Threads
from support.cli import run, run_json
from support.graphs import (
    Notes,
    TranscriptState,
    chat,
    config,
    conversation,
    delta_state,
    say,
    texts,
)


@pytest.fixture
def threads(saver):
    return saver.threads


def test_threads_are_listed_by_prefix_metadata_and_age(saver, threads, path):
    ids = [Threads.new_id(user) for user in ("ana", "ana", "anabel")]
    for number, id in enumerate(ids):
        say(chat(saver), "hello", Threads.config(id, plan="free" if number else "paid"))
    assert [thread.id for thread in threads.list("ana:")] == [ids[1], ids[0]]
    assert [thread.id for thread in threads.list(metadata={"plan": "free"}, limit=1)] == [ids[2]]
    assert (len(threads.list(active_within=600)), threads.list(idle=600)) == (3, [])
    assert [t["id"] for t in run_json(path, "thread", "list", "--metadata", "plan=paid")] == ids[:1]
    assert ids[2] in run(path, "thread", "list", "anab", "--active-within", "1h").stdout
    assert run_json(path, "thread", "new", "bo")["configurable"]["thread_id"].startswith("bo:")


def test_the_history_shows_steps_nodes_and_forks(saver, threads, path):
    say(graph := chat(saver), "one")
    past = graph.get_state(config()).config
    say(graph, "two")
    graph.update_state(past, {"messages": [HumanMessage("instead", id="x")]})
    history = threads.history("t")
    assert [(step.step, step.source, step.nodes, step.children) for step in history] == [
        (2, "update", [], 0),
        (4, "loop", ["reply"], 0),
        (3, "loop", ["__start__"], 1),
        (2, "input", [], 1),
        (1, "loop", ["reply"], 2),
        (0, "loop", ["__start__"], 1),
        (-1, "input", [], 1),
    ]
    table = run(path, "thread", "history", "t").stdout.splitlines()
    assert table[1].endswith(f"from {history[4].checkpoint_id}") and "2 branches" in table[5]
    update, *_ = changes = threads.changes("t", "messages")
    assert [change.nodes for change in changes] == [[], *[["reply"], ["__start__"]] * 2]
    assert [(d.path, d.kind, d.after["content"]) for d in update.differences] == [
        (("messages", 2), "added", "instead")
    ]
    assert (
        '+ .messages[2]: {"human": "instead"}'
        in run(path, "thread", "changes", "t", "messages").stdout
    )


def test_a_change_names_the_nodes_that_wrote_it(saver, threads):
    builder = StateGraph(TypedDict("State", {**Notes.__annotations__, "title": str}))
    builder.add_node("noter", lambda _: {"notes": [1]}).add_node("namer", lambda _: {"title": "x"})
    builder.add_conditional_edges(START, lambda _: [Send("namer", {}), Send("noter", {})])
    builder.compile(checkpointer=saver).invoke({}, config(), durability="sync")
    assert threads.history("t")[0].nodes == ["namer", "noter"]
    assert threads.changes("t", "notes")[0].nodes == ["noter"]
    assert threads.changes("t", "title")[0].nodes == ["namer"]


@pytest.mark.parametrize("state", [MessagesState, delta_state(3), TranscriptState])
def test_the_state_is_read_at_a_checkpoint_a_time_or_an_offset(saver, threads, state):
    graph, points = chat(saver, state), []
    for turn in range(3):
        say(graph, turn)
        points.append((threads.history("t")[0].checkpoint_id, saver.store.now(), saver.store.head))
    id, time, offset = points[1]
    for found in (threads.state("t", id[:-3]), *(threads.state("t", at=p) for p in (time, offset))):
        assert [message["content"] for message in found.values["messages"]] == conversation(0, 1)
    assert [d.after["content"] for d in threads.diff("t", id)] == conversation(2)
    with pytest.raises(ThreadNotFoundError):
        threads.state("t", at=time.replace(year=2001))


def test_a_diff_goes_down_to_the_message(saver, threads, path):
    say(graph := chat(saver), "one")
    say(graph, "two")
    before = threads.history("t")[0].checkpoint_id
    edits = [RemoveMessage("id-one"), HumanMessage("2\x1b[31m", id="id-two")]
    graph.update_state(config(), {"messages": edits})
    assert run(path, "thread", "diff", "t", before).stdout.splitlines() == [
        '  - .messages[0]: {"human": "one"}',
        '  ~ .messages[1].content: "two" → "2\\u001b[31m"',
    ]


def test_changes_come_as_json(saver, path):
    say(chat(saver), "one")
    (change,) = run_json(path, "thread", "changes", "t", "messages", "--limit", 1)
    assert (change["nodes"], change["differences"][0]["path"]) == (["reply"], ["messages", 1])


def test_a_thread_is_copied_and_deleted(saver, threads, path, tmp_path):
    say(graph := chat(saver), "one")
    run(path, "thread", "copy", "t", "twin")
    say(graph, "two", "twin")
    assert "exists" in run(path, "thread", "copy", "t", "twin", status=1).stderr
    run(path, "thread", "copy", "twin", "--to", tmp_path / "other")
    # A task's writes may land after the step that follows them, and a stream's last event stays.
    late = sum(event.type == "$ThreadWrites" for event in saver.store.latest("$thread/"))
    assert run(path, "thread", "prune", "--keep-last", 1).stdout == f"Pruned {13 - late} events.\n"
    run(path, "thread", "delete", "twin")
    assert (texts(graph), texts(graph, "twin")) == (conversation("one"), [])
    with EventLogSaver.from_conn_string(tmp_path / "other") as other:
        assert texts(chat(other), "twin") == conversation("one", "two")


def test_a_copy_that_fails_leaves_nothing(saver, threads, monkeypatch):
    say(chat(saver), "one")
    monkeypatch.setattr("eventstore_projections.threads._batches._BATCH_EVENTS", 2)
    with eventstore.open() as target:
        append_many = target.append_many

        def fills_up(events):
            if target.head:
                raise eventstore.StorageError("The disk is full.")
            return append_many(events)

        target.append_many = fills_up
        with pytest.raises(eventstore.StorageError):
            threads.copy("t", to=target)
        assert Threads(target).list() == []


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("show nobody", 1),
        ("show t zzz", 1),
        ("show t 1", 2),
        ("changes t nothing", 1),
        ("delete nobody", 1),
        ("copy t", 2),
        ("prune", 2),
        ("list --metadata plan", 2),
    ],
)
def test_mistakes_get_one_line(saver, path, words, status):
    say(chat(saver), "one")
    assert len(run(path, "thread", *words.split(), status=status).stderr.splitlines()) == 1


WITHOUT_LANGGRAPH = """
import sys
sys.modules.update(dict.fromkeys(["langgraph", "langchain_core", "ormsgpack", "pydantic"]))
from eventstore_tools.cli import main
main()
"""


def test_the_commands_need_no_langgraph_and_run_nothing_that_data_names(saver, path, tmp_path):
    marker = tmp_path / "made"
    call = ormsgpack.Ext(0, ormsgpack.packb(["os", "mkdir", str(marker)]))
    values = {"call": call, "messages": [HumanMessage("hello")]}
    saver.put(config(), empty_checkpoint() | {"channel_values": values}, {}, {})
    command = [sys.executable, "-c", WITHOUT_LANGGRAPH, "--store", path, "thread", "show", "t"]
    shown = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (shown["call"], shown["messages"][0]["content"]) == (str(marker), "hello")
    assert not marker.exists()
