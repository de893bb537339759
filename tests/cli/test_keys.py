import json
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from eventstore_projections import Episodes, Keys
from eventstore_tools._points import parse_duration, parse_point
from support.cli import run, run_json, spawn
from support.platforms import posix

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b\u202e[bold]\r\nline"


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_set_get_delete_and_restore(location):
    run(location, "set", "k", '{"a": [1]}', "-n", "n")
    checkpoint = run(location, "checkpoint").stdout.strip()
    run(location, "set", "k", "-", "-n", "n", input=b"\xef\xbb\xbf2\r\n")
    run(location, "set", "minus", "-1")
    assert run_json(location, "get", "k", "-n", "n") == 2
    assert run_json(location, "get", "k", "-n", "n", "--at", checkpoint) == {"a": [1]}
    assert run_json(location, "show") == {"default": {"minus": -1}, "n": {"k": 2}}
    run(location, "delete", "k", "-n", "n")
    assert "no key 'k'" in run(location, "get", "k", "-n", "n", status=1).stderr
    run(location, "delete", "k", "-n", "n", status=1)
    assert "To undo this: eventstore restore 5" in run(location, "restore", checkpoint).stdout
    assert run_json(location, "show") == {"n": {"k": {"a": [1]}}}
    assert run_json(location, "show", "-n", "n", "--at", 3) == {"k": 2}
    assert [c["checkpoint_id"] for c in run_json(location, "checkpoint", "list")] == [checkpoint]
    run(location, "checkpoint", "delete", checkpoint)
    run(location, "checkpoint", "delete", checkpoint, status=1)


@pytest.mark.parametrize(
    "words", ["get k", "show", "log", "history k", "diff 0", "replay", "stats", "delete k", "prune"]
)
def test_only_a_write_creates_a_store(path, words):
    assert "There is no store" in run(path, *words.split(), status=1).stderr
    assert not path.exists()


@pytest.mark.parametrize(
    "words",
    [
        ["set", "k", "not json"],
        ["set", "k", '{"a": 1, "a": 2}'],
        ["set", "k" * 5000, "1"],
        ["set", "k", "1", "--ttl", "soon"],
        ["get", "k", "--at", "99"],
        ["get", "k", "--at", "yesterday"],
        ["get"],
        ["log", "--meta", "actor"],
        ["log", "--follow", "--reverse"],
        ["restore", "checkpoint-none"],
        ["checkpoint", "--id", "2026-01-01"],
        ["erase"],
        ["nothing"],
    ],
    ids=lambda words: " ".join(words)[:30],
)
def test_bad_input_is_one_line_and_changes_nothing(store, words):
    result = run(store.location, *words, status=2)
    assert (result.stdout, result.stderr.count("\n"), store.head) == ("", 1, 0)


def test_get_imports_no_kind_and_no_reader_of_messages(store, path, monkeypatch):
    Keys(store).save("k", 1)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    value, imported = spawn(path, "get", "k", text=True, **pipes).communicate()
    assert value == "1\n" and "_keys.table" in imported
    assert "_kit.kind" not in imported and "_kit.messages" not in imported


def test_points_and_durations():
    assert parse_point("12") == 12
    assert parse_point("2026-01-16 14:31") == datetime(2026, 1, 16, 14, 31, tzinfo=UTC)
    assert parse_point("2026-01-16T14:31+02:00") == datetime(2026, 1, 16, 12, 31, tzinfo=UTC)
    ago = parse_point("10m ago")
    assert timedelta(minutes=10) <= datetime.now(UTC) - ago < timedelta(minutes=11)
    texts = ["90", "90s", "1.5m", "1.5 minutes", "90 secs"]
    assert {parse_duration(text) for text in texts} == {timedelta(seconds=90)}
    assert {parse_duration(text) for text in ("5ms", "-1", "1y", "", "9" * 12 + "w")} == {None}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["prune", "--versions-older-than", "6M"], "minutes or months"),
        (["prune", "--versions-older-than", "6 months"], "no fixed length"),
        (["set", "k", "3", "--ttl", "5ms "], "not a duration"),
        (["restore", "6M ago"], "minutes or months"),
        (["restore", "5ms ago"], "not a duration"),
        (["restore", "10 ago"], "needs a unit"),
        (["restore", "2026-01-16+02:00"], "nor a time"),
        (["restore", "2026-01-16 14.31"], "nor a time"),
        (["restore", "01/02/2026"], "nor a time"),
        (["log", "--since", "20260116"], "Write a time as"),
        (["log", "--until", "1768573860"], "Write a time as"),
    ],
    ids=lambda part: part[-1] if isinstance(part, list) else "",
)
def test_what_could_mean_two_things_is_refused(store, words, cause):
    Keys(store).save("k", 1), Keys(store).save("k", 2)
    assert cause in run(store.location, *words, status=2).stderr
    assert store.head == 2


def test_an_age_without_a_unit_is_said_to_be_seconds(store):
    for age, is_said in [("30", True), ("30s", False), ("0", False)]:
        said = run(store.location, "prune", "--versions-older-than", age).stderr
        assert ("read as seconds" in said) == is_said


@pytest.mark.parametrize("id", ["2026-01-16", "now", "6M ago", "1.2.3", "long ago"])
def test_a_checkpoint_whose_id_reads_as_a_time_is_still_found(store, id):
    Keys(store).save("k", 1)
    store.checkpoint(id=id)
    Keys(store).save("k", 2)
    assert run_json(store.location, "get", "k", "--at", id) == 1


@posix
@pytest.mark.parametrize(
    ("zone", "point", "note"),
    [
        ("CET-1", "2026-01-16 14:31", "2026-01-16 14:31:00 UTC"),
        ("CET-1", "2026-01-16 14:31Z", None),
        ("UTC0", "2026-01-16 14:31", None),
        ("UTC0", "2026-01-16", "2026-01-16 00:00:00 UTC"),
    ],
)
def test_a_time_that_leaves_something_open_is_spelled_out(store, monkeypatch, zone, point, note):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        printed = run(store.location, "log", "--until", point).stderr
    time.tzset()
    assert printed == ("" if note is None else f"{point!r} is read as {note}.\n")


def test_diff_names_the_events_that_it_does_not_compare(store):
    Keys(store).save("k", 1)
    for _ in range(3):
        store.append("orders", "Placed")
    Episodes(store).record({"a": 1})
    store.checkpoint()
    note = (
        "Not compared: 4 events outside the keys (3 in 'orders', 1 in episodes). "
        "See `eventstore log --after 1 --until 6`.\n"
    )
    assert run(store.location, "diff", 1).stderr == f"No key differs.\n{note}"
    assert run(store.location, "diff", 6, 1, "--json").stderr == note
    assert "4 events" in run(store.location, "diff", 0).stderr
    assert run(store.location, "diff", 1, "-n", "default").stderr == "No key of default differs.\n"
    assert run(store.location, "diff", 5).stderr == "No difference was found.\n"


def test_the_log_is_filtered(store):
    store.append("a", "X", 1, meta={"session": "s1", "actor": {"name": "planner"}})
    store.append("b", "Y", 2, meta={"session": "s1", "n": 5})
    store.append("ab", "Y", 3)
    for filters, data in [
        ([], [1, 2, 3]),
        (["-s", "a", "-s", "b"], [1, 2]),
        (["--prefix", "a", "-t", "Y"], [3]),
        (["--session", "s1", "--limit", 1], [2]),
        (["--meta", "actor.name=planner"], [1]),
        (["--meta", "n=5"], [2]),
        (["--since", store.time_at(1).isoformat(), "--until", 2], [2]),
        (["--limit", 2], [2, 3]),
        (["--limit", 2, "--reverse"], [3, 2]),
    ]:
        assert [e["data"] for e in lines(run(store.location, "log", "--json", *filters))] == data


@posix
def test_the_log_is_followed_until_interrupted(store):
    store.append("s", "T", "before")
    with spawn(store.location, "log", "--follow", "--json", stdout=subprocess.PIPE) as follower:
        assert json.loads(follower.stdout.readline())["data"] == "before"
        store.append("s", "T", "after")
        assert json.loads(follower.stdout.readline())["data"] == "after"
        follower.send_signal(signal.SIGINT)
    assert follower.returncode == 0


def test_history_diff_and_replay_go_down_to_the_field(store, monkeypatch):
    keys, where = Keys(store), store.location
    keys.save("k", {"retry": {"attempts": 3}, "same": 1})
    monkeypatch.setenv("EVENTSTORE_SESSION", "abc")
    keys.save("k", {"retry": {"attempts": 0}, "same": 1})
    keys.restore(1)
    change = {"path": ["retry", "attempts"], "kind": "changed", "before": 3, "after": 0}
    assert run_json(where, "diff", 1, 2) == [
        {"namespace": "default", "key": "k", "changes": [change]}
    ]
    assert run_json(where, "diff", 1) == []
    _, bad, restored = run_json(where, "history", "k")
    assert (bad["session"], bad["changes"], restored["restored_from"]) == ("abc", [change], 1)
    assert run_json(where, "history", "k", "--limit", 2) == [bad, restored]
    assert lines(run(where, "replay", "--after", 1, "--until", 2, "--json"))[0]["changes"] == [
        change
    ]
    assert "by a restore to offset 1" in run(where, "history", "k").stdout
    for words in (["history", "k"], ["diff", 1, 2], ["replay"]):
        assert "~ .retry.attempts: 3 → 0" in run(where, *words).stdout
    assert "→" not in run(where, "replay", "--step", input="q").stdout


def test_a_users_fold_is_stepped_through_and_rebuilt(store, tmp_path, monkeypatch):
    (tmp_path / "my_folds.py").write_text(
        "import eventstore\n"
        "class Totals(eventstore.Projection):\n"
        "    name, streams, initial = 'totals', ['s'], dict\n"
        "    def apply(self, state, event):\n"
        "        state['sum'] = state.get('sum', 0) + event.data\n"
        "        return state\n"
    )
    monkeypatch.chdir(tmp_path)
    for stream in "sts":
        store.append(stream, "T", 2)
    words = ["replay", "--projection", "my_folds:Totals"]
    assert [e["changes"][0]["after"] for e in lines(run(store.location, *words, "--json"))] == [
        2,
        4,
    ]
    assert "Rebuilt" in run(store.location, *words, "--rebuild").stdout


def test_stored_text_stays_text(store):
    keys = Keys(store)
    keys.save(HOSTILE, {HOSTILE: 1}, HOSTILE, meta={HOSTILE: HOSTILE})
    keys.save(HOSTILE, {HOSTILE: HOSTILE + "\ud800"}, HOSTILE)
    store.append(HOSTILE, HOSTILE)
    store.checkpoint(id=HOSTILE)
    key = [HOSTILE, "-n", HOSTILE]
    for words in (
        ["get", *key],
        ["history", *key],
        ["show"],
        ["log"],
        ["diff", 1],
        ["replay"],
        ["stats"],
        ["checkpoint", "list"],
        ["restore", 0],
        ["erase", "--yes", "--key", *key],
    ):
        output = run(store.location, *words).output
        assert "\\u001b[2J" in output
        assert all(character.isprintable() for character in output.replace("\n", ""))


@pytest.mark.parametrize("url", ["postgresql://u:s3cr@t@/db", "mongodb:///db?password=s3cr@t"])
def test_a_url_in_the_wrong_place_does_not_show_its_password(path, url):
    for words in ([url], ["verify", url], ["import", url]):
        assert "s3cr" not in run(path, *words, status=2).stderr
