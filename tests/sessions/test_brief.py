import asyncio
import json
import os
import re
from types import SimpleNamespace

import pytest

from eventstore import InvalidInputError
from eventstore_projections import Brief
from eventstore_projections._sessions import notes
from support.cli import run
from support.repositories import Tree


@pytest.fixture(params=["project", "no project"])
def tree(request, folder):
    return request.getfixturevalue("main") if request.param == "project" else Tree(folder)


def test_a_note_is_an_event_and_a_line_at_once(tree):
    id = tree.out("note", "Cap the retries", "--kind", "next")
    tree.run("note", "-", "--kind", "decision", input="Use backoff,\nnot \x1b[2Jsleep\n")
    lines = tree.progress.read_text().splitlines()[-2:]
    assert re.fullmatch(rf"\[[-\d]+ [:\d]+\] Next {id}: Cap the retries", lines[0])
    assert lines[1].endswith(r": Use backoff,\nnot \u001b[2Jsleep")
    assert tree.json("note", "--list")[1]["text"] in (
        "Use backoff,\nnot \x1b[2Jsleep",
        "Cap the retries",
    )
    assert len(tree.out("log", "-t", "$NoteWritten").splitlines()) == 2
    for n in range(30):
        tree.work(f"s{n}")
    assert f"- {id}: Cap the retries" in tree.out("brief")
    tree.run("note", "--close", id)
    assert "Cap the" not in tree.out("brief") and lines[0] in tree.progress.read_text()
    assert [it["kind"] for it in tree.json("note", "--list")] == ["decision"]
    assert "No open note" in tree.run("note", "--close", id, status=1).stderr
    assert tree.json("ledger", "--check")["ok"]
    tree.run("erase", "--note", id, "-y")
    assert len(tree.out("log", "-t", "$NoteWritten").splitlines()) == 1


@pytest.mark.parametrize(
    "words", [[], [" "], ["x", "--kind", "closed"], ["x", "--list"], ["x" * 20_001]]
)
def test_a_bad_note_leaves_nothing(path, folder, words):
    run(path, "note", *words, status=2)
    assert not path.exists() and not os.listdir(folder)


def test_the_most_needed_comes_first(tree):
    tree.run("note", "a plain note")
    tree.append("somebody's text\n")
    tree.run("note", "a decision", "--kind", "decision")
    tree.work("earlier", phase="build", features={"old": "done", "new": "todo"})
    tree.work("failed", "failure")
    tree.run("session", "start", "--task", "left open")
    tree.run("note", "a step", "--kind", "next")
    brief = tree.out("brief")
    order = ["a step", "left open", "failed: ", "Phase: build", "new (todo)", "old (done)"]
    order += ["a decision", "earlier: ", "a plain note", "somebody's text"]
    assert sorted(order, key=brief.index) == order and "Left out" not in brief


def test_it_warns_of_a_task_that_keeps_failing(tree):
    for n, result in enumerate(["failure", "success", "failure", "interrupted"]):
        tree.work(f"s{n}", result, task="Fix the build")
        tree.work(f"between{n}")
    assert "times running" not in tree.out("brief")
    tree.work("third", "failure", task="Fix the build")
    assert '"Fix the build" has failed 3 times running' in tree.out("brief")
    tree.work("mended", task="Fix the build")
    assert "times running" not in tree.out("brief")


def test_long_next_steps_do_not_hide_the_failed_session(tree):
    tree.work("broken", "failure")
    for n in range(12):
        tree.run("note", f"{n} " * 300, "--kind", "next")
    assert "broken: task broken [normal] -> failure" in tree.out("brief")


@pytest.mark.parametrize(
    "paste",
    [
        lambda line: line.replace(" ", "\xa0"),
        lambda line: line.replace("] ", "]\u202f", 1),
        lambda line: f"\x1b[1;32m{line}\x1b[0m",
        lambda line: line.replace(": ", "\x1b[m\x1b[K: "),
        lambda line: f"\ufeff{line}",
    ],
)
def test_pasted_lines_read_as_clean_ones(main, paste):
    lines = [
        "[2026-01-01 00:00:00] Next 0000000a: go on",
        "[2026-01-01 00:00:01] Next 0000000b: done with",
        "[2026-01-01 00:00:02] Closed 0000000b: done",
        "[2026-01-01 00:00:04] Session b: the last [normal] -> failure",
        "[2026-01-01 00:00:03] Session a: the first [normal] -> success",
    ]
    main.append("".join(paste(line) + "\n" for line in lines))
    pasted = main.out("brief")
    assert [it["task"] for it in main.json("session", "list")] == ["the last", "the first"]
    main.progress.write_text("# Progress\n" + "\n".join(lines))
    assert Brief(None, main.path).text().strip() == pasted


def test_a_note_never_gets_the_id_of_another(ledger, monkeypatch):
    ledger.close_note(id := ledger.note("first", "next").id)
    drawn = iter([bytes.fromhex(id), b"abcd"])
    monkeypatch.setattr(notes, "os", SimpleNamespace(urandom=lambda size: next(drawn)))
    assert [ledger.note("second", "next")] == ledger.notes()


@pytest.fixture
def crowded(folder):
    lines = [f"# Top \x1b[2J\n- [ ] open box\n{'prose 日本語 ' * 200}\n"] + ["filler\n"] * 500
    for n in range(10_000):
        stamp = f"[2026-01-01 {n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}]"
        lines.append(f"{stamp} Session s{n}: task {n} [normal] -> failure\n")
        if n % 50 == 0:
            lines += [
                f"{stamp} {it} {n * 2 + k:08x}: {it} {n}\n"
                for k, it in enumerate(["Next", "Decision"])
            ]
    (folder / "PROGRESS.md").write_text("".join(lines) + "the news\n")
    features = {f"f{n}": "done" for n in range(300)} | {"last": "todo"}
    (folder / "STATE.json").write_text(json.dumps({"phase": "p" * 9000, "features": features}))
    return Brief(None)


@pytest.mark.parametrize("max_chars", [1, 2, 30, 200, 1000, 4000, 50_000])
def test_it_always_fits(crowded, max_chars):
    text = crowded.text(max_chars)
    assert 0 < len(text) <= max_chars and "\x1b" not in text
    assert max_chars < 200 or text.splitlines()[-1].startswith("Left out: ")


def test_a_crowded_ledger_shows_some_of_everything_and_counts_the_rest(crowded):
    text = asyncio.run(crowded.aio.text())
    for part in [
        "Next 0",
        "Next 9950",
        "s9999: ",
        "last (todo)",
        "Decision 9950",
        "s9998: ",
        "the news",
        "open box",
    ]:
        assert part in text
    left_out = int(re.search(r"(\d+) next steps", text.splitlines()[-1])[1])
    assert left_out + len(re.findall(r": Next \d+", text)) == 200
    with pytest.raises(InvalidInputError):
        crowded.text(0)


def test_a_real_ledger_gives_its_summary_and_its_end(real_data, main):
    text = (real_data / "progress" / "long.md").read_text()
    main.progress.write_text(text)
    brief = main.run("brief").stdout
    assert len(brief) <= 4000 and "Current status" in brief
    assert all(line in brief for line in text.splitlines()[-10:])
