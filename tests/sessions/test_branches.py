import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from subprocess import PIPE

import pytest

import eventstore
from eventstore_projections import Keys, Ledger, Project, Sessions, Settings
from eventstore_projections._keys.worktree import WorktreeState
from support.cli import COMMAND


def test_an_abandoned_branch_is_in_the_log_and_nowhere_else(main):
    main.work("first", features={"login": "todo"})
    before = main.commit()
    main.git("switch", "-qc", "attempt")
    with main.manager() as state, state.session("Doomed", id="doomed", quiet=True):
        state.save_state("features", {"login": "doomed"}, "agent")
        state.save_state("extra", "doomed", "agent")
        main.run("note", "doomed step", "--kind", "next")
        after = main.commit()
    main.run("session", "start", "--task", "doomed too")
    main.commit()
    main.git("switch", "-q", "main")
    main.git("branch", "-D", "attempt")
    assert "doomed" not in main.told() + main.hook("SessionStart")
    assert main.git("status", "--porcelain") == ""
    assert "doomed" not in main.run("run", "--task", "t", "true").stderr + main.told()
    assert main.keys() == {"features": {"login": "todo"}}
    doomed, _ = main.json("session", "list", "--branch", "attempt")
    assert (doomed["commit_before"], doomed["commit_after"]) == (before, after)
    assert "doomed step" in main.out("log", "--prefix", "$note")


@pytest.mark.parametrize(
    "undo",
    [
        ["reset", "--hard"],
        ["stash"],
        ["restore", "."],
        ["reset", "--hard", "HEAD~"],
        ["revert", "HEAD"],
    ],
    ids=" ".join,
)
def test_what_git_takes_back_stays_away(main, undo):
    main.work("kept", phase="kept")
    main.commit()
    main.work("undone", phase="undone", more="undone")
    if "HEAD" in undo[-1]:
        main.commit()
    main.git(*undo)
    assert main.json("status")["last_session"]["session_id"] == "kept"
    main.work("later")
    assert "undone" not in main.told() and "removed" not in main.told()
    assert (main.ids(), main.keys()) == (["kept", "later"], {"phase": "kept"})
    assert main.json("ledger", "--check")["findings"] == []
    assert [loss["by_git"] for loss in main.json("ledger", "--overwritten")] == [True]


def test_a_program_that_stays_open_follows_the_branch(main):
    config = {"persistence": {"async_writes": True}, "memory_limits": {"max_state_keys": 9}}
    with main.manager(config) as state:
        main.git("switch", "-qc", "other")
        state.save_state("phase", "other", "agent")
        state.atomically(lambda: state.save_state("count", 1, "agent"))
        assert main.keys() == {"phase": "other", "count": 1}
        main.commit()
        main.git("switch", "-q", "main")
        assert state.load_state("phase", namespace="agent") is None
        main.git("switch", "-q", "other")
        state.delete_state("count", "agent")
        assert main.keys() == {"phase": "other"}
        with pytest.raises(ZeroDivisionError):
            state.atomically(lambda: (state.save_state("phase", "never", "agent"), 1 / 0))
        state.clear_namespace("agent")
        assert main.keys() == {}


def test_a_save_that_missed_its_file_lands_on_no_other_branch(main, monkeypatch):
    main.set("kept", 1)
    main.commit()
    main.git("switch", "-qc", "other")
    with Project.find(main.path).open() as store, monkeypatch.context() as crashing:
        crashing.setattr(WorktreeState, "update", lambda self: None)
        Keys(store).save("phase", "other", "agent")
        Keys(store).delete("kept", "agent")
    main.git("switch", "-q", "main")
    main.run("ledger")
    assert main.keys() == {"kept": 1}


def test_the_file_follows_any_transaction_once_it_has_committed(main):
    with Project.find(main.path).open() as store:

        def save(value):
            for key in "ab":
                Keys(store).save(key, value, "agent")
            assert json.loads(main.state_file.read_text()).get("a") != value
            return 1 / value

        store.atomically(lambda: save(1))
        with pytest.raises(ZeroDivisionError):
            store.atomically(lambda: save(0))
    assert re.findall(r'"([ab])": (\d)', main.state_file.read_text()) == [("a", "1"), ("b", "1")]


@dataclass
class Choices:
    phase: str = "plan"


def test_settings_keep_to_their_worktree(main):
    other = main.worktree("other")
    with Project.find(other.path).open() as store:
        settings = Settings(store, Choices, "agent")
        changes = settings.watch(timeout=0.2)
        main.set("phase", "theirs")
        settings.update(phase="ours")
        assert '"phase": "ours"' in other.state_file.read_text()
        assert list(changes) == [Choices("ours")]


@pytest.mark.parametrize("how", ["erased", "expired", "expired and pruned"])
def test_a_key_that_has_lapsed_is_not_told_and_no_new_branch_revives_it(main, how):
    other = main.worktree("other")
    other.set("k", "earlier")
    other.run("set", "k", '"secret"', "-n", "agent", "--ttl", 999 if how == "erased" else 0.3)
    if how == "erased":
        main.run("erase", "--key", "k", "-n", "agent", "-y")
    else:
        time.sleep(0.3)
    if "pruned" in how:
        main.run("prune")
    assert "secret" not in other.out("brief")
    other.git("switch", "-qc", "new")
    other.run("get", "k", "-n", "agent", status=1)
    other.run("ledger")
    assert other.keys() == {}


def test_values_stay_exact_and_edits_are_taken(main):
    exact = {"at": datetime(2026, 1, 1, tzinfo=UTC), "n": 1}
    with main.manager() as state:
        state.save_state("k", exact, "agent")
        main.state_file.write_text(main.state_file.read_text().replace('"n": 1', '"n": 2'))
        assert state.load_state("k", namespace="agent") == exact | {"n": 2}


def test_restore_import_and_erase_in_two_worktrees(main, tmp_path):
    other = main.worktree("other")
    for tree in main, other:
        tree.set("phase", "early")
    point = main.out("checkpoint")
    for tree in main, other:
        tree.set("phase", "secret")
    other.run("restore", point)
    assert (main.keys(), other.keys()) == ({"phase": "secret"}, {"phase": "early"})
    (tmp_path / "in.json").write_text('{"phase": "secret"}')
    other.run("import", tmp_path / "in.json")
    main.run("restore", point, "-n", "agent")
    assert (main.keys(), other.keys()) == ({"phase": "early"}, {"phase": "secret"})
    main.run("erase", "--key", "phase", "-n", "agent", "-y")
    other.run("ledger")
    assert main.keys() == other.keys() == {}
    assert not re.search("secret|phase", main.out("log", "--json"))


WORKER = """
import sys
from eventstore_projections import Ledger, StateManager
state, name = StateManager(), sys.argv[1]
def count():
    state.save_state("count", state.load_state("count", 0, "agent") + 1, "agent")
for n in range(4):
    with state.session("t", id=f"{name}{n}", quiet=True):
        state.save_state("phase", name[0], "agent")
        state.atomically(count)
        Ledger(state.store).note(f"from {name}{n}")
        with open("PROGRESS.md", "a") as file:
            file.write(f"text {name}{n}\\n")
        assert state.load_state("phase", namespace="agent") == name[0]
"""


@pytest.mark.slow
def test_worktrees_work_at_once_without_touching_each_other(main):
    trees = {"a": main, "b": main.worktree("b")}
    names = ["ax", "ay", "bx", "by"]
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, n], cwd=trees[n[0]].path) for n in names
    ]
    assert [worker.wait() for worker in workers] == [0] * 4
    for letter, tree in trees.items():
        own = sorted(f"{name}{n}" for name in names for n in range(4) if name[0] == letter)
        assert sorted(tree.ids()) == own
        for word in ("from", "text"):
            assert sorted(re.findall(word + r" (\w+)", tree.progress.read_text())) == own
        assert tree.keys() == {"phase": letter, "count": 8}


def test_one_program_may_run_sessions_in_two_worktrees(main):
    other = main.worktree("other")
    with eventstore.open(Project.find(main.path).location) as store:
        for tree, id in (other, "o"), (main, "m"):
            with Sessions(store).run("t", id=id, directory=tree.path, quiet=True):
                Keys(store).save("phase", id, "agent")
    assert (main.ids(), main.keys()) == (["m"], {"phase": "m"})
    assert (other.ids(), other.keys()) == (["o"], {"phase": "o"})


def test_a_killed_session_is_written_on_the_branch_that_it_went_to(main):
    script = 'git switch -qc side; "$@" note here >/dev/null; echo ready; read line'
    words = [
        *COMMAND,
        "run",
        "-q",
        "--task",
        "t",
        "--id",
        "killed",
        "sh",
        "-c",
        script,
        "sh",
        *COMMAND,
    ]
    with subprocess.Popen(words, cwd=main.path, stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        process.kill()
    assert "killed: t [normal] (interrupted" in main.out("brief")
    main.commit()
    main.git("switch", "-q", "main")
    main.work("on-main")
    assert "killed" not in main.told()
    main.commit()
    main.git("switch", "-q", "side")
    main.work("on-side")
    assert main.ids() == ["killed", "on-side"]


@pytest.mark.parametrize("how", ["delete", "reset"])
def test_a_new_branch_of_an_old_name_inherits_nothing(main, how, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
        main.git("switch", "-qc", "attempt")
    for id in "open", "late":
        main.run("session", "start", "--task", "doomed", "--id", id)
    main.git("switch", "-q", "main")
    main.run("session", "end", "late", "--result", "interrupted")
    main.commit()
    if how == "delete":
        main.git("branch", "-D", "attempt")
    main.git("switch", "-qC", "attempt")
    main.work("fresh")
    assert "doomed" not in main.told() and main.ids() == ["fresh"]
    assert len(main.json("session", "list", "--branch", "attempt")) == 3


def test_a_session_by_hand_ends_on_the_branch_that_it_made(main):
    other = main.worktree("other")
    other.run("session", "start", "--task", "t", "--id", "theirs")
    main.run("session", "start", "--task", "t", "--id", "ours")
    main.git("switch", "-qc", "side")
    main.run("session", "end")
    main.run("session", "end", "theirs")
    other.run("ledger")
    assert (main.ids(), other.ids()) == (["ours"], ["theirs"])
    assert main.out("session", "continue") == "ours"


def test_a_fresh_clone_knows_what_the_files_know(main):
    for n in range(5):
        main.work(f"s{n}", phase=n)
    main.run("note", "go on", "--kind", "next")
    main.commit()
    clone = main.clone("clone")
    assert clone.out("brief") == main.out("brief")
    assert not (clone.path / ".git" / "eventstore").exists()
    assert clone.out("status") == main.out("status")
    assert len(clone.json("session", "list")) == 5 and clone.git("status", "--porcelain") == ""
    main.work("pulled", phase="pulled")
    main.commit()
    clone.git("pull", "-q")
    assert clone.json("session", "show", "pulled")["task"] == "task pulled"
    assert clone.keys() == {"phase": "pulled"}
    assert clone.json("ledger", "--check")["findings"] == []


def test_a_detached_head_is_named_and_nothing_is_lost(main):
    main.git("switch", "-q", "--detach")
    assert "HEAD is detached" in main.run("note", "adrift").stderr
    assert "HEAD is detached" in main.run("run", "--task", "adrift", "true").stderr
    assert "HEAD is detached" in main.out("brief")
    main.commit()
    main.git("switch", "-q", "main")
    assert "adrift" not in main.told() and "adrift" in main.out("session", "list")


def test_deleted_files_are_made_again(main):
    main.append("theirs\n")
    main.work("a", phase="one")
    before = main.progress.read_bytes()
    main.progress.unlink()
    main.state_file.unlink()
    assert "Phase: one" in main.out("brief") and "theirs" in main.out("brief")
    main.run("ledger")
    assert (main.progress.read_bytes(), main.keys()) == (before, {"phase": "one"})


def test_a_crash_between_the_file_and_the_log_leaves_one_line(main, monkeypatch):
    with Project.find(main.path).open() as store:
        sessions, ledger = Sessions(store), Ledger(store)
        sessions.end(sessions.start("t", id="a").id)
        assert sessions.last().id == "a" and [it.kind for it in ledger.check()] == ["missing"]
        main.progress.write_text(ledger.text())
        ledger.update()
    assert main.ids() == ["a"] and len(main.json("session", "list")) == 1


def test_altered_repeated_and_erased_lines_are_named(main):
    for id in "abc":
        main.work(id, task=f"secret-{id}")
    main.commit()
    main.run("erase", "--session", "c", "-y")
    top, _, a, b, c = main.progress.read_text().splitlines(keepends=True)
    main.progress.write_text(top + a + a + b.replace("success", "failure") + c)
    found = json.loads(main.out("ledger", "--check", "--json", status=1))["findings"]
    assert [(it["line"], it["kind"]) for it in found] == [
        (3, "repeated"),
        (4, "altered"),
        (5, "leftover"),
    ]
    main.progress.write_text(top)
    main.run("ledger")
    main.git("restore", ".")
    assert [it["session_id"] for it in main.json("session", "list")] == ["a", "b"]
    assert "secret-c" not in main.out("log", "--json")


@pytest.mark.parametrize("is_committed", [False, True])
def test_overwritten_text_is_shown_and_brought_back(main, is_committed):
    main.append("precious\n\nand more\n")
    main.work("a")
    main.run("note", "go on", "--kind", "next")
    before = main.progress.read_text()
    with main.manager() as state, state.session("t", id="b", quiet=True):
        main.progress.write_text("# Progress\n\nall new\n" if is_committed else "all new\n")
        if is_committed:
            main.commit()
    main.run("prune")
    assert "ledger --restore" in main.out("brief")
    assert "  precious\n  and more\n" in main.out("ledger", "--overwritten")
    main.run("ledger", "--restore")
    assert main.progress.read_text().startswith(before + "all new\n") and main.ids() == ["a", "b"]
    assert "ledger --restore" not in main.out("brief") and "go on" in main.out("brief")
    assert main.json("ledger", "--overwritten") == []
    main.run("ledger", "--restore", status=1)


@pytest.mark.parametrize("is_seen_first", [False, True])
def test_text_overwritten_around_the_making_of_a_branch_is_brought_back(main, is_seen_first):
    main.run("note", "go on", "--kind", "next")
    main.progress.write_text("all new\n")
    if is_seen_first:
        main.run("ledger")
    main.git("switch", "-qc", "feature")
    assert "ledger --restore" in main.out("brief")
    main.run("ledger", "--restore")
    assert "go on" in main.out("brief")


def test_what_a_sibling_branch_has_was_not_overwritten(main):
    main.git("switch", "-qc", "one")
    main.run("note", "only there")
    main.commit()
    main.git("switch", "-qc", "two", "main")
    assert main.json("ledger", "--overwritten") == []


def test_overwritten_text_comes_back_outside_a_project_too(ledger, progress, work):
    progress.write_text("top\nprecious\nend\n")
    work("a")
    progress.write_text("top\nend\n")
    work("b")
    assert ledger.restore().lines == ["precious"]
    assert progress.read_text().startswith("top\nprecious\nend\n") and ledger.check() == []


def test_an_import_joins_the_branchs_file(main, tmp_path):
    (old := tmp_path / "old.md").write_text("text\n[2020-01-02 03:04:05] Session x: T [m] -> ok\n")
    assert main.out("import", old) == "Added 1 session and 1 other line."
    assert main.out("import", old) == "Added 0 sessions and 0 other lines."
    assert main.ids() == ["x"]


def test_two_clones_share_a_store_on_a_server(main, postgresql, monkeypatch):
    monkeypatch.setenv("EVENTSTORE_URL", postgresql.location())
    clone = main.clone("clone")
    main.work("a", phase="a")
    clone.work("b", phase="b")
    assert (main.ids(), main.keys()) == (["a"], {"phase": "a"})
    assert (clone.ids(), clone.keys()) == (["b"], {"phase": "b"})
    assert len(clone.json("session", "list")) == 2
