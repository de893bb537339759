import json
import os
import re

import pytest
from langgraph.graph import MessagesState, StateGraph

import eventstore
from eventstore_projections import Keys, StateManager
from eventstore_projections.langgraph import EventLogSaver
from eventstore_tools.cli import cli
from support.audit import all_bytes
from support.cli import run, run_json


class Everything(eventstore.Projection):
    name, initial = "everything", dict

    def apply(self, state, event):
        return state | {event.stream: event.data}


class ByStream(eventstore.Index):
    name = "by-stream"

    def rows(self, event):
        yield (event.stream,), event.data


def chat(store, thread_id, text):
    graph = StateGraph(MessagesState).add_node("echo", lambda state: {}).set_entry_point("echo")
    config = {"configurable": {"thread_id": thread_id}}
    return graph.compile(EventLogSaver(store)).invoke({"messages": [text]}, config)["messages"]


def test_after_erase_and_compact_a_marker_is_nowhere(path):
    marker = os.urandom(12).hex()
    large = [f"{marker} {n} " * 40 for n in range(30)]
    with eventstore.open(path) as store, StateManager(store) as state:
        store.register(Everything(), ByStream())
        for name, value in ((marker, large), ("kept", ["kept " * 300])):
            state.save_state(name, value)
            state.save_state("k", value, name)
            state.save_state("k", name, f"{name}:below", ttl=1000)
            state.record_episode({"user": name, "notes": value})
            store.append(name, name, value, id=name, meta={name: name})
            chat(store, name, value[0])
            with state.session(name, id="s" + name[0], directory=None, quiet=True):
                pass
        checkpoint, fingerprint = state.checkpoint(), store.fingerprint()
        kept = [e for e in store.read() if marker not in repr(e) and marker not in e.stream]
    assert all_bytes(path).count(marker.encode()) > 1200
    for target in (
        [marker],
        ["--key", marker],
        ["-n", marker],
        ["--thread", marker],
        ["--session", "s" + marker[0]],
        ["--episodes", f"user={json.dumps(marker)}"],
    ):
        assert "Out of reach" in run(path, "erase", *target, "--yes").stdout
    run(path, "compact")
    run(path, "verify", "--fingerprint", fingerprint)
    found = all_bytes(path)
    for form in (
        marker.encode(),
        marker.encode("utf-16-le"),
        eventstore._format.rows.name_id(marker),
    ):
        assert form not in found
    with eventstore.open(path) as store:
        assert Keys(store).restore(checkpoint) == []
        assert marker not in repr([store.project(Everything()), list(store.query(ByStream()))])
        left = list(store.read())
        assert all(event in left for event in kept if not event.stream.startswith("$session/"))
        assert len(chat(store, "kept", "again")) == 2


def test_erase_shows_what_will_go_and_asks(store):
    Keys(store).save("k", 1, "user:ana")
    for answer in ("n\n", ""):
        result = run(store.location, "erase", "-n", "user", input=answer, status=1)
        assert "1 event" in result.stdout and "$key/user:ana/k" in result.stdout
        assert store.head == 1
    run(store.location, "erase", "-n", "user", input="y\n")
    assert store.streams("$key/") == []
    run(store.location, "erase", "-n", "user", "--yes", status=1)


@pytest.fixture
def busy(store):
    with StateManager(store) as state:
        for n in range(5):
            state.save_state("k", n)
            state.record_episode(n)
            chat(store, "t", str(n))
        state.save_state("short", 1, ttl=0)
        yield state


def test_prune_takes_only_what_was_asked_for(busy):
    store, asked = busy.store, ["--keep-versions", 2, "--keep-episodes", 1]
    asked += ["--keep-thread-checkpoints", 1]
    assert {r: v["events"] for r, v in run_json(store.location, "prune").items()} == {"expired": 1}
    head = store.head
    would = run_json(store.location, "prune", *asked, "--dry-run")
    assert store.head == head
    assert run_json(store.location, "prune", *asked) == would
    assert [change.value for change in busy.history("k")] == [3, 4]
    assert len(busy.get_recent_episodes(archived=True)) == 1
    assert would["threads"]["events"] > 0
    assert len(chat(store, "t", "more")) == 6
    assert "pruned" in run(store.location, "get", "k", "--at", 1, status=1).stderr


def test_prune_may_keep_no_episode_but_must_keep_a_version(busy):
    location = busy.store.location
    assert "at least 1" in run(location, "prune", "--keep-versions", 0, status=2).stderr
    assert run_json(location, "prune", "--keep-episodes", 0)["episodes"]["events"] == 5
    assert busy.get_recent_episodes(archived=True) == []


def test_the_ledger_keeps_the_features_that_it_shows(store, tmp_path):
    with StateManager(store) as state:
        with state.session("one", directory=tmp_path, quiet=True):
            state.save_state("features", ["then"], "agent")
        state.save_state("features", ["now"], "agent")
    run(store.location, "prune", "--keep-versions", 1)
    run(store.location, "ledger", "--dir", tmp_path)
    assert json.loads((tmp_path / "STATE.json").read_text())["last_session"]["features"] == ["then"]


def test_an_archive_holds_the_past_but_for_what_was_erased(store, tmp_path):
    keys, archive = Keys(store), tmp_path / "archive"
    for value in ("old", "new"):
        keys.save("k", value)
        keys.save("secret", value)
    run(store.location, "archive", archive)
    run(store.location, "restore", 2, status=1)
    assert run_json(archive, "get", "k", "--at", 2) == "old"
    assert str(archive) in run(store.location, "erase", "--key", "secret", "--yes").stdout
    run(store.location, "restore", 2, "--from", archive)
    assert keys.as_dict() == {"k": "old"}
    for command in ("archive", "backup"):
        run(store.location, command, archive, status=2)
    assert run_json(archive, "get", "k", "--at", 2) == "old"
    with eventstore.open() as stranger:
        Keys(stranger).save("k", "theirs")
        run(store.location, "restore", 1, "--from", stranger.location, status=2)


def test_stats_say_where_the_bytes_are(busy):
    busy.save_state("big", os.urandom(50_000), "files")
    stats = run_json(busy.store.location, "stats")
    assert next(iter(stats["streams"])) == "$key/files/big"
    assert 50_000 < stats["namespaces"]["files"] < 53_000
    assert stats["channels"]["t"]["messages"] > 0 < stats["threads"]["t"]
    assert stats["prunable"]["superseded"]["events"] == 4
    assert "messages" in run(busy.store.location, "stats").stdout


def test_import_detects_the_kind(path, tmp_path):
    (tmp_path / "persist").write_bytes('{"model": "é"}'.encode("utf-16"))
    progress = "# Notes\n[2026-01-16 14:31:32] Session null: Add retries [normal] -> success\n"
    (tmp_path / "PROGRESS.md").write_text(progress)
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "state.json").write_text('{"a:b": 1}')
    for name in ("persist", "PROGRESS.md", "old"):
        run(path, "import", tmp_path / name)
    state = {"a": {"b": 1}, "agent": {"model": "é"}}
    assert (run_json(path, "show"), run(path, "ledger", "--stdout").stdout) == (state, progress)
    (tmp_path / "dump").write_bytes(run(path, "export").stdout_bytes)
    run(tmp_path / "copy", "import", tmp_path / "dump")
    assert run(tmp_path / "copy", "fingerprint").stdout == run(path, "fingerprint").stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", b'{"a": 1,}'), ("a", b""), ("a.png", b"\x89PNG"), ("a.md", b"")],
)
def test_a_refused_import_leaves_no_store(path, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert f"{name}, line 1" in run(path, "import", tmp_path / name, status=2).stderr
    assert not path.exists()


def test_the_demo_leaves_a_store_to_explore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    told = run("untouched", "demo").stdout
    assert ".timeout_seconds: 30 → 0" in told
    assert "I will drop the timeout." in told
    assert "recorded: 'Run them in parallel.' (2 calls ran)" in told
    assert "replayed: 'Run them in parallel.' (0 calls ran)" in told
    assert "call 2 (ask_model) with other arguments" in told
    assert run_json("eventstore-demo/store", "get", "http", "-n", "config")["timeout_seconds"] == 30
    assert len((tmp_path / "eventstore-demo" / "PROGRESS.md").read_text().splitlines()) == 3
    run("untouched", "demo")
    run("untouched", "demo", "eventstore-demo", status=2)
    assert sorted(os.listdir()) == ["eventstore-demo", "eventstore-demo-2"]


def test_the_help_lists_each_command_once_under_its_task():
    text = run("untouched", "--help").stdout.partition("\nGet started:\n")[2]
    assert sorted(re.findall(r"^  (\S+)", text, re.MULTILINE)) == cli.list_commands(None)
    assert "\nGo back:\n  checkpoint " in text and "..." not in text


@pytest.mark.parametrize(
    ("limit", "told"), [(0, "at least 1"), (1 << 63, "at most 4,6"), ("x", "not a valid integer")]
)
def test_a_count_out_of_range_is_refused(store, limit, told):
    assert told in run(store.location, "history", "k", "--limit", limit, status=2).stderr


def test_a_partly_pruned_past_is_shown_as_far_as_it_is_known(store):
    keys = Keys(store)
    keys.save("kept", 1)
    keys.save("short", 1, ttl=0)
    keys.save("kept", 2)
    run(store.location, "prune")
    for words in (["show", "--at", 2], ["diff", 2]):
        result = run(store.location, *words)
        assert "kept" in result.stdout and "Left out: default/short" in result.stderr
        run(store.location, *words, "--json", status=1)
