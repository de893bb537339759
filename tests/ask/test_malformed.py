"""Events that a program appended by hand to our streams do not stop an audit."""

import pytest

from eventstore import StorageError
from eventstore_projections import Keys, Recordings, messages, recorded, search
from eventstore_projections._conversations.conversation import Conversation
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads import _content
from support.cli import run
from support.graphs import chat, say

SAID = ["asked", "chatted", "kept", "one", "re: one", "re: two", "two"]


@recorded
def ask(chat):
    return len(chat)


@pytest.fixture
def audited(store):
    say(chat(EventLogSaver(store)), "one")
    say(chat(EventLogSaver(store)), "two", "u")
    with Recordings(store).record("r"):
        ask([("user", "asked")])
    Conversation(store, "$conversation/c").add([{"role": "user", "content": "chatted"}])
    Keys(store).save("k", [("user", "kept")])
    return store


def texts(store, unreadable):
    with pytest.warns(RuntimeWarning, match="is malformed"):
        return sorted(row.text for row in messages(store, on_unreadable=unreadable.append))


@pytest.mark.parametrize(
    ("stream", "type", "data", "meta"),
    [
        ("$thread/t", "$ThreadStep", {"a": "walrus"}, {}),
        ("$thread/t", "$ThreadStep", ["walrus"], {"id": "z", "metadata": {}}),
        ("$thread/t", "$ThreadWrites", ["walrus"], {}),
        ("$thread/new", "$ThreadWrites", "walrus", {}),
        ("$recording/r", "$CallReturned", 1, {"a": "walrus"}),
        ("$worktree/w", "$ProgressSeen", 1, {"a": "walrus"}),
    ],
)
def test_a_malformed_event_is_counted_and_the_rest_is_answered(audited, stream, type, data, meta):
    odd, unlisted, unsearched = audited.append(stream, type, data, meta=meta), [], []
    assert texts(audited, unlisted) == SAID
    with pytest.warns(RuntimeWarning, match=f"offset {odd.offset} gave"):
        hits = [*search(audited, "walrus", on_unreadable=unsearched.append)]
    assert [hit.offset for hit in hits] == [odd.offset]
    assert unlisted == unsearched == [stream]


def test_a_stream_that_makes_no_sense_counts_whole(audited):
    Conversation(audited, "$conversation/b").add([{"role": "user", "content": "lost"}])
    audited.append("$conversation/b", "$ItemPopped", ["no offset"])
    assert texts(audited, unreadable := []) == SAID
    assert unreadable == ["$conversation/b"] * 2


def test_an_event_of_another_type_in_a_thread_is_searched(audited):
    note = audited.append("$thread/t", "Noted", {"text": "walrus"})
    assert [(it.offset, it.path) for it in search(audited, "walrus")] == [(note.offset, ("text",))]


@pytest.mark.filterwarnings("default::RuntimeWarning")
@pytest.mark.parametrize("words", [["messages"], ["search", "re: one"]])
def test_the_commands_say_the_stream_and_the_error(audited, path, words):
    audited.append("$thread/t", "$ThreadStep", 5)
    done = run(path, *words)
    assert "re: one" in done.stdout
    counted, warned = done.stderr.splitlines()
    assert "Could not read 1 value " in counted and "1 of the threads" in counted
    assert "'$thread/t' is malformed" in warned and "Error(" in warned


def test_trouble_with_the_store_is_not_taken_for_a_malformed_event(audited, monkeypatch):
    def fail(value):
        raise StorageError("The disk is gone.")

    monkeypatch.setattr(_content, "readable", fail)
    with pytest.raises(StorageError):
        list(search(audited, "one"))
