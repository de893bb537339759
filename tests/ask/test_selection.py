"""One selection serves search, messages, export and erase."""

import io
import json
import os
import subprocess

import pytest

import eventstore
from eventstore import stream_name
from eventstore.toolkit import REMOVALS_STREAM
from eventstore_projections import Episodes, Keys, search
from eventstore_projections.kinds import Selection, select
from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from support.cli import run, spawn
from support.graphs import chat, say
from support.platforms import posix

ANA = [
    *("--threads", "ana:", "-n", "user:ana", "--memory", "users/ana", "--episodes", "user=ana"),
    *("--conversation", "ana", "--stream", "orders-ana"),
]


@pytest.fixture
def people(store):
    memories = EventLogMemoryStore(store)
    for user in ("ana", "anabel"):
        secret = f"secret of {user}."
        for number in (1, 2):
            say(chat(EventLogSaver(store)), secret, f"{user}:{number}")
        Keys(store).save("email", secret, f"user:{user}:contact")
        memories.put(("users", user), "deleted", {"text": secret})
        memories.delete(("users", user), "deleted")
        Episodes(store).record({"user": user, "text": secret})
        item = {"role": "user", "content": secret}
        store.append(stream_name("conversation", user), "$ItemAdded", item)
        store.append(f"orders-{user}", "Placed", secret)


def rows(path, *words):
    return [*map(json.loads, run(path, *words, "--json").stdout.splitlines())]


def test_search_and_messages_take_it(people, path):
    hits = rows(path, "search", "secret of", *ANA)
    assert hits == rows(path, "search", "secret of ana.")
    assert len({hit["kind"] for hit in hits}) == 6
    assert {row["name"] for row in rows(path, "messages", *ANA)} == {"ana", "ana:1", "ana:2"}
    repeated = rows(
        path, "messages", "--thread", "ana:1", "--thread", "anabel:2", "--thread", "ana:1"
    )
    assert [row["name"] for row in repeated] == ["ana:1"] * 2 + ["anabel:2"] * 2


def test_an_extract_has_all_of_one_person_and_nothing_of_another(people, store, path, tmp_path):
    with (file := tmp_path / "ana.jsonl").open("wb") as output:
        assert spawn(path, "export", *ANA, stdout=output).wait() == 0
    assert b"anabel" not in file.read_bytes()
    run(copy := tmp_path / "copy", "import", file)
    assert "extract" in run(copy, "verify", "--fingerprint", store.fingerprint()).stdout
    with eventstore.open(copy, readonly=True) as extract:
        assert [*search(extract, "secret of ana.")] == [*search(store, "secret of ana.")]
        assert [*search(extract, "anabel")] == []
    assert run(path, "export", "--thread", "nobody", status=1).stdout == ""


def test_python_exports_the_same_extract(people, store, path, tmp_path):
    hers = select(store, memory="users/ana", conversation="ana", episodes={"user": "ana"})
    report = hers.export(store, file := io.BytesIO())
    words = ["--memory", "users/ana", "--conversation", "ana", "--episodes", "user=ana"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    written, said = spawn(path, "export", *words, **pipes).communicate()
    assert (report.events, written) == (4, file.getvalue())
    assert b"an extract: 4 events" in said
    assert Selection().export(store, io.BytesIO()).events == 0


@pytest.mark.parametrize("name", ["thread", "threads", "namespace", "conversation", "stream"])
def test_a_list_of_names_is_refused_and_not_taken_for_one_name(store, name):
    with pytest.raises(eventstore.InvalidInputError):
        select(store, **{name: ["ana:1", "ana:2"]})


def test_erasing_is_one_question_and_one_removal(people, store, path):
    others, head = [*search(store, "anabel")], store.head
    listed = run(path, "erase", *ANA, "--dry-run").stdout
    assert "would erase" in listed and "$memory/users/ana/deleted" in listed
    assert "anabel" not in listed and store.head == head
    assert run(path, "erase", *ANA, input="y\n").stdout.count("Erase them?") == 1
    assert (store.head, store.version(REMOVALS_STREAM)) == (head + 1, 1)
    assert [*search(store, "secret of ana.")] == [] and [*search(store, "anabel")] == others


def test_a_dry_run_says_what_would_stay(people, store, path):
    EventLogMemoryStore(store).put(("users",), "ana", {"text": "keyed by her name"})
    last = run(path, "erase", "--memory", "users/ana", "--dry-run").stdout.splitlines()[-1]
    assert last.startswith("It would leave the memory") and last.endswith("$memory/users/ana")


def test_an_option_that_names_nothing_is_said(people, store, path):
    done = run(path, "erase", "--threads", "ana:", "-n", "usr:ana", "orders-ana", "--yes")
    assert done.stderr == 'Nothing matches --namespace "usr:ana".\n'
    assert store.streams("orders") == ["orders-anabel"]
    assert "every thread" in run(path, "erase", "--threads", "", "--yes", status=2).stderr
    run(path, "erase", "--yes", status=2)


@posix
@pytest.mark.parametrize(
    ("words", "answer", "is_kept"), [([], b"n\n", True), ([], b"y\n", False), (["-y"], b"", False)]
)
def test_deleting_a_thread_asks_on_a_terminal(store, path, words, answer, is_kept):
    say(chat(EventLogSaver(store)), "hello")
    keyboard, terminal = os.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with spawn(path, "thread", "delete", "t", *words, **pipes) as process:
        os.write(keyboard, answer)
        question = process.communicate(timeout=60)[1]
    os.close(keyboard)
    os.close(terminal)
    assert (b"for good?" in question) == bool(answer)
    assert (bool(store.streams("$thread/")), process.returncode) == (is_kept, is_kept)
