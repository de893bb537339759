"""eventstore recording, and the commands that select one."""

import json

import pytest

from eventstore_projections import Recordings, recorded
from support.cli import run, run_json


@recorded
def ask(messages):
    if messages[-1]["content"] == "fail":
        raise OSError("no \x1b[31manswer")
    return {"role": "assistant", "content": messages[-1]["content"].upper()}


def chat(*questions):
    said = []
    for question in questions:
        said.append({"role": "user", "content": question})
        said.append(ask(said))


@pytest.fixture(autouse=True)
def two(recordings):
    with pytest.raises(OSError), recordings.record("a"):
        chat("hello", "fail")
    with recordings.fork("a", "b\x1b", before=2):
        chat("hello", "bye")


def test_list(path):
    lines = [line.split() for line in run(path, "recording", "list").stdout.splitlines()]
    assert [line[:3] for line in lines[1:]] == [
        [r"b\u001b", "completed", "2"],
        ["a", "failed", "2"],
    ]
    assert lines[1][-3:] == ["a", "before", "2"]
    (found,) = run_json(path, "recording", "list", "a")
    assert (found["calls"], found["error"]) == (2, "OSError: no \x1b[31manswer")
    assert len(run_json(path, "recording", "list", "--limit", 1)) == 1


def test_show(path):
    text = run(path, "recording", "show", "a").stdout
    assert "a: failed after 2 calls" in text and "HELLO" in text and "\x1b" not in text
    text = run(path, "recording", "show", "a", 2).stdout
    assert "+ .messages[2]" in text and ".messages[0]" not in text and "OSError" in text
    calls = run_json(path, "recording", "show", "a")["calls"]
    assert [call["status"] for call in calls] == ["returned", "failed"]
    assert len(run_json(path, "recording", "show", "a", 2)["arguments"]["messages"]) == 3
    assert "no call 3" in run(path, "recording", "show", "a", 3, status=1).stderr
    assert "no recording 'c'" in run(path, "recording", "show", "c", status=1).stderr


def test_diff(path, recordings):
    text = run(path, "recording", "diff", "a", "b\x1b").stdout
    assert "They part at call 2, ask: its arguments differ." in text and "\x1b" not in text
    assert '.messages[2].content: "fail" → "bye"' in text
    assert "a: failed" in text and "BYE" in text
    found = run_json(path, "recording", "diff", "a", "b\x1b")
    assert found["parting"]["changes"][0]["path"] == ["messages", 2, "content"]
    assert [it["status"] for it in found["recordings"]] == ["failed", "completed"]
    assert "the same" in run(path, "recording", "diff", "a", "a").stdout
    with recordings.record("empty"):
        pass
    assert "only a has it" in run(path, "recording", "diff", "empty", "a").stdout


def test_the_selection(path, tmp_path):
    rows = run(path, "messages", "--recording", "a", "--json").stdout.splitlines()
    assert [json.loads(row)["text"] for row in rows] == ["hello", "HELLO", "fail"]
    run(path, "search", "bye", "--recording", "a", status=1)
    (file := tmp_path / "a.jsonl").write_text(run(path, "export", "--recording", "a").stdout)
    erased = run(path, "erase", "--recording", "a", "--yes")
    assert "its fork" in erased.output and "\x1b" not in erased.output
    assert "a removed recording" in run(path, "recording", "list").stdout
    extracted = Recordings.from_extract(file)
    with extracted.store, pytest.raises(Exception, match="OSError: no"), extracted.replay("a"):
        chat("hello", "fail")
