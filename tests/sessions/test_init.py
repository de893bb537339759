import json
import os
import shutil
from contextlib import chdir

import pytest

import eventstore
from eventstore_projections import ConfigError, Keys, Ledger, Project, StateManager
from support.repositories import Tree


def files(tree):
    found = (path for path in tree.path.rglob("*") if path.is_file() and path.name != "lock.mdb")
    return {path: path.read_bytes() for path in found}


def test_it_says_what_it_did_and_can_be_run_again(bare):
    said = bare.out("init")
    assert "Wrote eventstore.toml." in said and str(bare.path / ".git" / "eventstore") in said
    before = files(bare)
    assert len(bare.out("init").splitlines()) == 1 and files(bare) == before
    bare.work("a", phase="one")
    bare.commit()
    tracked = [".gitattributes", "PROGRESS.md", "STATE.json", "eventstore.toml"]
    assert bare.git("ls-files").split() == tracked


def test_the_store_survives_a_clean_and_the_removal_of_a_worktree(main):
    other = main.worktree("other")
    other.work("a")
    other.run("set", "k", "1")
    main.git("worktree", "remove", "--force", other.path)
    main.git("clean", "-ffdx")
    assert main.out("get", "k") == "1"
    assert [(it["session_id"], it["branch"]) for it in main.json("session", "list")] == [
        ("a", "other")
    ]


def test_a_clean_before_the_first_commit_loses_nothing(bare):
    bare.run("init")
    bare.work("a", phase="one")
    bare.git("clean", "-fdx")
    bare.run("init")
    assert (bare.ids(), bare.keys()) == (["a"], {"phase": "one"})


def test_a_subfolder_has_the_same_store_and_ledger(main):
    (below := Tree(main.path / "src" / "deep")).path.mkdir(parents=True)
    below.run("run", "--task", "t", "--id", "a", "true")
    below.work("b", phase="one")
    with below.manager({"data_dir": "data/state"}) as state:
        state.save_state("k", 1)
    assert (main.ids(), main.keys(), main.out("get", "k")) == (["a", "b"], {"phase": "one"}, "1")
    assert not os.listdir(below.path)


def test_it_adopts_the_store_and_the_files(bare):
    bare.progress.write_text("# Mine\n")
    bare.work("old", phase="one")
    bare.set("later", 1)  # not in the file yet
    bare.run("set", "k", "1")
    bare.commit("with the store, by mistake")
    said = bare.out("init")
    assert "Moved the store" in said and "Git has a copy" in said
    bare.commit()
    assert "data" not in bare.git("ls-files")
    with eventstore.open(bare.path / "data" / "state", readonly=True) as store:
        assert Keys(store).load("k") == 1
    bare.git("clean", "-fdx")
    assert bare.keys() == {"phase": "one", "later": 1} and bare.ids() == ["old"]
    assert bare.progress.read_text().startswith("# Mine\n") and bare.out("get", "k") == "1"
    assert [it["session_id"] for it in bare.json("session", "list")] == ["old"]
    assert [it["session"] for it in bare.json("history", "phase", "-n", "agent")] == ["old"]


def test_a_store_is_not_moved_under_a_running_session(bare):
    with bare.manager() as state, state.session("t", quiet=True, directory=None):
        assert "is running" in bare.run("init", status=1).stderr
    assert not (bare.path / "eventstore.toml").exists()


def test_a_branch_from_before_init_keeps_to_itself(bare):
    bare.commit()
    bare.git("branch", "old")
    bare.run("init")
    bare.work("on-main", phase="main")
    bare.commit()
    bare.git("switch", "-q", "old")
    bare.work("on-old", phase="old")
    assert bare.ids() == ["on-old"] and not (bare.path / "data").exists()
    bare.commit()
    bare.git("switch", "-q", "main")
    assert (bare.ids(), bare.keys()) == (["on-main"], {"phase": "main"})


def test_a_project_outside_git_can_move_into_it(plain_git, folder):
    tree = Tree(folder)
    assert "no git repository" in tree.out("init")
    tree.work("a", phase="one")
    tree.git("init", "-qb", "main")
    tree.commit()
    assert ".eventstore/" not in tree.git("ls-files") and tree.keys() == {"phase": "one"}
    assert "Moved the store" in tree.out("init")
    tree.git("clean", "-fdx")
    assert tree.json("session", "show", "a")["result"] == "success"


@pytest.mark.parametrize("where", ["../elsewhere", "inside", "${STORE_DIR}/x"])
def test_the_store_can_be_put_elsewhere(bare, where, tmp_path, monkeypatch):
    monkeypatch.setenv("STORE_DIR", str(tmp_path))
    said = bare.out("--store", where, "init")
    assert ("git clean" in said) == (where == "inside")
    bare.commit()
    bare.worktree("other").run("set", "k", "1")
    assert bare.out("get", "k") == "1" and "mdb" not in bare.git("ls-files")
    assert not (bare.path / ".git" / "eventstore").exists()
    assert "says otherwise" in bare.run("--store", "third", "init", status=2).stderr


def test_the_environment_may_name_the_store(main, tmp_path, monkeypatch):
    main.work("a", phase="one")
    monkeypatch.setenv("EVENTSTORE_URL", str(tmp_path / "sandbox"))
    main.work("b", phase="two")
    monkeypatch.delenv("EVENTSTORE_URL")
    assert [it["session_id"] for it in main.json("session", "list")] == ["a", "b"]
    assert main.keys() == {"phase": "two"}


def test_another_store_is_left_to_itself(main, store, tmp_path):
    main.work("a", phase="one")
    before = main.progress.read_bytes()
    (old := tmp_path / "old.md").write_text("theirs\n")
    main.run("--store", store.location, "set", "phase", "2", "-n", "agent")
    main.run("--store", store.location, "import", old)
    assert main.out("--store", store.location, "get", "phase", "-n", "agent") == "2"
    assert main.out("--store", store.location, "ledger", "--stdout") == "theirs"
    assert (main.keys(), main.progress.read_bytes()) == ({"phase": "one"}, before)


def test_projects_in_folders_of_one_repository(bare):
    one, two = (Tree(bare.path / name) for name in ("one [a]", "twö"))
    for tree in one, two:
        tree.path.mkdir()
        tree.run("init", "--dir", "docs")
    one.work("a")
    assert (Tree(one.path / "docs").ids(), two.json("session", "list")) == (["a"], [])
    assert one.git("check-attr", "merge", "docs/STATE.json").endswith("eventstore")
    assert Project.find(bare.path) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("store = ", "not TOML"),
        ("stor = 'x'", "only store and ledger"),
        ("store = 3", "in quotes"),
        ("ledger = '..'", "within the project"),
        ("<<<<<<< HEAD\n", "line 1: has a merge-conflict"),
        ("store = '${UNSET_DIR}/x'", "UNSET_DIR"),
        ("store = 'other://${HOME}'", "no variable in it"),
    ],
)
def test_broken_settings_are_named_and_nothing_changes(main, text, cause, store):
    (main.path / "eventstore.toml").write_text(text)
    before = files(main)
    for words in ["status"], ["brief"], ["note", "x"], ["set", "k", "1"], ["init"]:
        message = main.run(*words, status=2).stderr
        assert "eventstore.toml" in message and cause in message
    with pytest.raises(ConfigError):
        main.manager()
    main.hook("SessionStart", status=1)
    assert files(main) == before
    main.run("--store", store.location, "set", "k", "1")


def test_a_password_is_not_written_to_the_settings(bare):
    message = bare.run("--store", "postgresql://u:sesame@/db", "init", status=2).stderr
    assert "no password" in message and os.listdir(bare.path) == [".git"]


def test_without_the_git_program_all_but_merging_works(bare, monkeypatch, tmp_path):
    commit = bare.commit()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        assert "Could not run `git config`" in bare.out("init")
        bare.work("a", phase="one")
        assert "git is not on the PATH" in bare.out("brief")
    session = bare.json("session", "show", "a")
    assert (session["branch"], session["commit_after"]) == ("main", commit)


def test_a_store_that_cannot_be_made_names_the_way_out(main):
    (main.path / "eventstore.toml").write_text(f"store = '{'x' * 300}/store'")
    assert "sandbox" in main.run("note", "x", status=1).stderr
    assert "Last session: none" in main.out("brief")


def test_a_store_that_cannot_be_written_answers_only_for_its_own_branch(main, monkeypatch):
    main.set("phase", "other")
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: ".git" not in str(path) and access(path, mode)
    )
    assert "sandbox" in main.run("note", "x", status=1).stderr
    assert main.out("get", "phase", "-n", "agent") == '"other"'
    main.git("reset", "--hard")
    assert "sandbox" in main.run("get", "phase", "-n", "agent", status=1).stderr
    assert "other" not in main.out("brief").replace("others", "")


def test_a_moved_repository_keeps_its_history(bare, tmp_path):
    bare.run("init")
    bare.work("a", phase="one")
    moved = Tree(shutil.move(bare.path, tmp_path / "moved"))
    assert [it["session"] for it in moved.json("history", "phase", "-n", "agent")] == ["a"]


@pytest.mark.parametrize(
    ("host", "name"), [("claude", ".claude/settings.json"), ("codex", ".codex/hooks.json")]
)
def test_hooks_are_merged_into_the_settings(bare, host, name):
    theirs = {"matcher": "startup", "hooks": [{"type": "command", "command": "echo é"}]}
    (path := bare.path / name).parent.mkdir()
    path.write_text(json.dumps({"model": "m", "hooks": {"SessionStart": [theirs]}}), "utf-8-sig")
    for _ in range(2):
        bare.run("init", "--hooks", host)
    ours = {"type": "command", "command": "eventstore hook"}
    assert json.loads(path.read_bytes()) == {
        "model": "m",
        "hooks": {
            "SessionStart": [theirs, {"hooks": [ours]}],
            "SessionEnd": [{"hooks": [ours | {"timeout": 3}]}],
            "Stop": [{"hooks": [ours]}],
            **({"StopFailure": [{"hooks": [ours]}]} if host == "claude" else {}),
        },
    }


@pytest.mark.parametrize("text", ["{", "[]", '{"hooks": {"SessionEnd": 3}}'])
def test_broken_hook_settings_stop_init_before_it_begins(bare, text):
    (bare.path / ".claude").mkdir()
    (bare.path / ".claude" / "settings.json").write_text(text)
    before = files(bare)
    assert "settings.json" in bare.run("init", "--hooks", "claude", status=2).stderr
    assert files(bare) == before


def test_a_program_finds_the_project_however_it_opens_the_store(main):
    other = main.worktree("other")
    main.set("phase", "main")
    with chdir(other.path), eventstore.open(Project.find().location) as store:
        Keys(store).save("phase", "other", "agent")
        assert Ledger(store).directory == other.path
        assert StateManager(store).load_state("phase", namespace="agent") == "other"
    assert (main.keys(), other.keys()) == ({"phase": "main"}, {"phase": "other"})


def test_a_store_named_in_another_worktree_is_where_it_was_asked_for(bare):
    bare.commit()
    (deep := bare.worktree("deep/down")).run("--store", "../kept", "init")
    assert Project.find(deep.path).location == str(deep.path.parent / "kept")


def test_files_that_git_ignores_survive_a_clean(bare):
    (bare.path / ".gitignore").write_text("STATE.json\nPROGRESS.md\n")
    bare.run("init")
    bare.work("a", phase="one")
    bare.commit()
    bare.git("clean", "-fdx")
    bare.run("ledger")
    assert (bare.ids(), bare.keys()) == (["a"], {"phase": "one"})
