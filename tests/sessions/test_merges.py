import json
import random
import re
import subprocess
from collections import Counter

import pytest

from eventstore_projections import prepare_merge

A = "[2026-01-01 00:00:00] Session a: t [m] -> ok\n"
B = "[2026-01-02 00:00:00] Session b: t [m] -> ok\n"
C = "[2026-01-03 00:00:00] Note 0000000c: text\n"


@pytest.fixture
def merged(plain_git, folder):
    """What git makes of three versions, once they are prepared."""

    def merged(name, *sides):
        paths = [folder / side for side in ("base", "ours", "theirs")]
        for path, side in zip(paths, sides, strict=True):
            text = side if isinstance(side, str | bytes) else json.dumps(side)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        prepare_merge(*paths, name)
        done = subprocess.run(["git", "merge-file", "ours", "base", "theirs"], cwd=folder)
        text = paths[1].read_bytes().decode()
        assert bool(done.returncode) == ("<<<<<<<" in text)
        return text

    return merged


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("", A, B, A + B),
        ("x\n", "x\n" + A + B, "x\n" + B + C, "x\n" + A + B + C),
        ("x\n", "x\np\n" + A + B, "x\np\n" + A + C, "x\np\n" + A + B + C),
        ("x\n", "x\n\n# 1\n\nok\n", "x\n\n# 2\n\nok\n", "x\n\n# 1\n\nok\n\n# 2\n\nok\n"),
        ("- [ ] a\n- [ ] b\n", "- [x] a\n- [ ] b\n", "- [ ] a\n- [x] b\n", "- [x] a\n- [x] b\n"),
        ("x\ny\n", "x\n" + A, "x\n" + B, "x\n" + A + B),
        (A + B, B + C, A + B + "z", B + C + "z\n"),
        ("x\n", "x\np\n" + A, "x\np\n\nq\n", "x\np\n" + A + "\nq\n"),
        ("x\n\n", "x\n1\n", "x\n2\n", "x\n1\n2\n"),
        ("x\r\n", "x\r\n1\r\n", "x\n2\n", "x\r\n1\r\n2\r\n"),
    ],
)
def test_lines_merge(merged, base, ours, theirs, expected):
    assert merged("PROGRESS.md", base, ours, theirs) == expected


@pytest.mark.parametrize("theirs", ["Status: two\n", ""])
def test_one_line_changed_in_two_ways_is_a_conflict(merged, theirs):
    text = merged("PROGRESS.md", "Status: 0\nx\n", "Status: one\nx\n" + A, theirs + "x\n" + B)
    assert text == f"<<<<<<< ours\nStatus: one\n=======\n{theirs}>>>>>>> theirs\nx\n{A}{B}"


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ("", {"a": 1}, {"b": 2}, {"a": 1, "b": 2}),
        ({}, {"f": {"a": 1}}, {"f": {"b": 2}}, {"f": {"a": 1, "b": 2}}),
        ({"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 1}, {"a": 2}),
        ({"a": 1}, {"a": 2}, {"a": 2}, {"a": 2}),
        ({"l": [1]}, {"l": [1, 2]}, {"l": [0, 1, 3]}, {"l": [0, 1, 2, 3]}),
        (
            {"l": []},
            {"l": [{"id": 1, "a": 1}, {"id": 2}]},
            {"l": [{"id": 3}, {"id": 1, "b": 2}]},
            {"l": [{"id": 1, "a": 1, "b": 2}, {"id": 2}, {"id": 3}]},
        ),
        (
            {"l": [{"id": 1}]},
            {"l": [{"id": 1}, {"id": 1, "a": 1}]},
            {"l": [{"id": 1}, {"id": 1, "a": 2}]},
            {"l": [{"id": 1}, {"id": 1, "a": 1}, {"id": 1, "a": 2}]},
        ),
        ({"a": 1, "_eventstore": 1}, {"a": 1, "_eventstore": 2}, {"a": 3}, {"a": 3}),
        (
            {"last_updated": "0", "last_session": "0"},
            {"last_updated": "2", "last_session": "0"},
            {"last_updated": "1", "last_session": "1"},
            {"last_updated": "2", "last_session": "1"},
        ),
    ],
)
def test_fields_merge(merged, base, ours, theirs, expected):
    assert json.loads(merged("a/STATE.json", base, ours, theirs)) == expected


@pytest.mark.parametrize("theirs", [{"p": "two"}, {}, {"p": [1]}])
@pytest.mark.parametrize("base", [{"p": {"x": 0}}, {"p": None}])
def test_one_field_changed_in_two_ways_is_a_conflict(merged, base, theirs):
    text = merged("STATE.json", base | {"z": 0}, {"p": "one", "z": 0, "a": 1}, theirs | {"z": 2})
    for side, expected in enumerate([{"p": "one"}, theirs], 1):
        chosen = re.sub(r"<{7}.*?\n(.*?)={7}\n(.*?)>{7}.*?\n", rf"\{side}", text, flags=re.DOTALL)
        assert json.loads(chosen) == expected | {"z": 2, "a": 1}


def test_one_record_added_in_two_ways_is_a_conflict(merged):
    sides = [{"features": [{"name": "login", "status": it}]} for it in ("done", "todo")]
    text = merged("STATE.json", {"features": []}, *sides)
    assert text.count("login") == 1 and re.search(r'<{7}.*\n.*"done"\n={7}\n.*"todo"\n>{7}', text)


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_branches_that_changed_different_things_merge(main, how):
    main.work("base", features={"a": "todo", "b": "todo"}, phase="build")
    main.commit()
    other = main.worktree("other")
    for tree, name in (main, "a"), (other, "b"):
        tree.append(f"text {name}\n")
        tree.run("note", f"step {name}", "--kind", "next")
        tree.work(name, features={"a": "todo", "b": "todo", name: "done"}, **{name: 1})
        tree.commit()
    main.git(how, "other")
    assert main.keys() == {"features": {"a": "done", "b": "done"}, "phase": "build", "a": 1, "b": 1}
    assert (
        sorted(main.ids())
        == ["a", "b", "base"]
        == sorted(it["session_id"] for it in main.json("session", "list"))
    )
    assert sorted(re.findall(r"(?:text|step) \w", main.progress.read_text())) == [
        "step a",
        "step b",
        "text a",
        "text b",
    ]
    main.run("ledger")
    assert (
        main.json("ledger", "--check")["findings"] == [] and main.git("status", "--porcelain") == ""
    )


def diverge(one, two):
    for tree, name in (one, "one"), (two, "two"):
        tree.work(name, phase=name)
        tree.commit()


def test_a_true_conflict_is_shown_and_loses_nothing(main):
    diverge(main, main.worktree("other"))
    main.run("session", "start", "--task", "t", "--id", "during")
    main.git("merge", "other", status=1)
    conflicted = main.state_file.read_text()
    assert '<<<<<<< ours\n  "phase": "one",\n=======\n  "phase": "two",\n>>>>>>>' in conflicted
    for words in ["set", "phase", "1", "-n", "agent"], ["status"], ["session", "end"]:
        assert "merge-conflict marker" in main.run(*words, status=2).stderr
    for told in main.out("brief"), main.hook("SessionStart"):
        assert "A merge is in progress" in told and "STATE.json, line" in told
    assert "A merge is in progress" in main.run("note", "still possible").stderr
    main.run("set", "k", "1")
    assert main.state_file.read_text() == conflicted
    main.git("checkout", "--theirs", "STATE.json")
    main.commit()
    assert (main.ids(), main.keys()) == (["one", "two", "during"], {"phase": "two"})


@pytest.mark.parametrize("driver", ["not set up", "gone"])
def test_gits_own_merge_loses_nothing(main, driver):
    clone = main.clone("clone")
    if driver == "gone":
        clone.run("init")
        command = clone.git("config", "merge.eventstore.driver")
        clone.git("config", "merge.eventstore.driver", "/no" + command)
    diverge(main, clone)
    clone.git("pull", "--no-rebase", status=1)
    assert sorted(clone.ids()) == ["one", "two"]
    assert all(f'"phase": "{name}"' in clone.state_file.read_text() for name in ("one", "two"))


def test_init_mends_a_merge_that_was_begun_without_it(main):
    clone = main.clone("clone")
    for tree, name in (main, "one"), (clone, "two"):
        tree.work(name, **{name: 1})
        tree.commit()
    clone.git("pull", "--no-rebase", status=1)
    assert "git checkout --merge" in clone.run("init", status=2).stderr
    clone.git("checkout", "--merge", "STATE.json")
    assert (sorted(clone.ids()), clone.keys()) == (["one", "two"], {"one": 1, "two": 1})


class History:
    """Random work in worktrees and clones, beside a model that knows only sets of tokens.

    A token is a session, a note or a key. A tree must show exactly those of its commit's history,
    and its own since. The store of the tree that made one must have it for good.
    """

    def __init__(self, main, seed):
        self.chance, self.count = random.Random(seed), 0
        self.trees, self.homes, self.made = [main], {main: main}, []
        self.at_commit, self.since = {main.git("rev-parse", "HEAD"): set()}, {main: set()}

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}tok"

    def expected(self, tree):
        return self.at_commit[tree.git("rev-parse", "HEAD")] | self.since[tree]

    def commit(self, tree):
        if self.since[tree]:
            tokens, self.since[tree] = self.expected(tree), set()
            self.at_commit[tree.commit()] = tokens

    def add(self, tree, *tokens):
        self.since[tree] |= set(tokens)
        self.made += [(self.homes[tree], token) for token in tokens]

    def session(self, tree):
        tree.work(id := self.name("s"), task="t", **{(key := self.name("k")): 1})
        self.add(tree, id, key)

    def note(self, tree):
        tree.run("note", text := self.name("n"), "--kind", self.chance.choice(["next", "note"]))
        self.add(tree, text)

    def branch(self, tree):
        tree.git("switch", "-qc", self.name("b")[:-3])

    def switch(self, tree):
        self.commit(tree)
        names = tree.git("branch", "--format=%(refname:short)").split()
        tree.git("switch", "-q", self.chance.choice(names), status=None)  # it may be in use

    def reset(self, tree):
        tree.git(
            "reset", "-q", "--hard", self.chance.choice(tree.git("rev-list", "-3", "HEAD").split())
        )
        self.since[tree] = set()

    def merge(self, tree):
        other = self.chance.choice([it for it in self.trees if it is not tree] or [tree])
        self.commit(tree)
        self.commit(other)
        tokens = self.expected(tree) | self.expected(other)
        tree.git("pull", "-q", "--no-rebase", other.path, "HEAD")
        self.at_commit[tree.git("rev-parse", "HEAD")] = tokens

    def copy(self, tree):
        if len(self.trees) < 4:
            is_clone, name = self.chance.random() < 0.5, self.name("t")[:-3]
            new = tree.clone(name) if is_clone else tree.worktree(name)
            new.run("init")
            self.trees.append(new)
            self.homes[new], self.since[new] = new if is_clone else self.homes[tree], set()

    def check(self, tree):
        expected, status = self.expected(tree), tree.git("status", "--porcelain")
        tree.run("ledger")
        assert set(re.findall(r"\w+tok", tree.told())) == expected
        lines = Counter(re.findall(r"\w+tok", tree.progress.read_text()))
        assert lines + Counter(tree.keys()) == Counter(expected)
        listed = {it["session_id"] for it in tree.json("session", "list")}
        assert {it for it in expected if it[0] == "s"} <= listed and not any(
            "~" in it for it in listed
        )
        assert tree.git("status", "--porcelain") == status

    def run(self, steps):
        actions = [self.session] * 3 + [self.note, self.commit, self.merge] * 2
        actions += [self.branch, self.switch, self.reset, self.copy]
        self.copy(self.trees[0])
        for _ in range(steps):
            self.chance.choice(actions)(tree := self.chance.choice(self.trees))
            if self.chance.random() < 0.3:  # often git acts twice before we look
                self.check(tree)
        for tree in self.trees:
            self.check(tree)
        logs = {home: home.out("log", "--json") for home in set(self.homes.values())}
        assert all(token in logs[home] for home, token in self.made)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_random_histories_lose_no_line_and_leak_no_state(main, seed):
    History(main, seed).run(50)
