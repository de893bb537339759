"""The cases that other savers' users reported, and the saver's options."""

import os
import pickle
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict
from uuid import uuid4

import pytest
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite
from langgraph.graph import END, START, MessagesState, StateGraph

from eventstore import ConflictError, InvalidInputError, LimitError, VersionConflictError
from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from support.audit import all_bytes
from support.graphs import chain, chat, config, conversation, delta_state, reply, say, texts


def put(saver, where, values=None, id=None, **metadata):
    versions = dict.fromkeys(values or {}, 1)
    checkpoint = empty_checkpoint() | {"channel_values": values or {}, "channel_versions": versions}
    return saver.put(where, checkpoint | ({"id": id} if id else {}), metadata, versions)


def test_an_unchanged_megabyte_is_stored_once(saver):
    builder = StateGraph(TypedDict("State", {"document": str, "n": int}))
    builder.add_node("count", lambda state: {"n": state["n"] + 1}).add_edge(START, "count")
    builder.add_conditional_edges("count", lambda state: END if state["n"] == 100 else "count")
    document = random.Random(0).randbytes(500_000).hex()
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"document": document, "n": 0}, config() | {"recursion_limit": 200})
    assert saver.store.size_bytes < 2_000_000
    usage = saver.threads.usage("t")
    assert 1_000_000 < usage.channels["document"] < 1_001_000
    assert usage.unshared_bytes > 100_000_000


def test_a_chat_grows_with_its_length(saver):
    graph, rng, sizes = chat(saver), random.Random(0), []
    for _ in range(2):
        for _ in range(40):
            say(graph, rng.randbytes(500).hex())
        sizes.append(saver.store.size_bytes)
    assert sizes[1] < 2.2 * sizes[0] and sizes[1] < 1_000_000


def test_a_paused_listing_blocks_no_put(saver):
    where = put(saver, put(saver, config()))
    listing = saver.list(config())
    next(listing)
    put(saver, where)
    assert len([*listing]) == 1
    assert len([*saver.list(None)]) == 3


TALKER = """
import sys
from support.audit import all_bytes
from support.graphs import chat, say
from eventstore_projections.langgraph import EventLogSaver

with EventLogSaver.from_conn_string(sys.argv[1]) as saver:
    for turn in range(10):
        say(chat(saver), turn, sys.argv[2])
"""


def test_four_processes_and_two_savers_share_a_store(store, path):
    command, folder = [sys.executable, "-c", TALKER, path], Path(__file__).parents[1]
    children = [subprocess.Popen([*command, name], cwd=folder) for name in "abcd"]
    graphs = [chat(EventLogSaver(store)) for _ in range(2)]
    for turn in range(10):
        say(graphs[turn % 2], turn, "e")
    assert [child.wait() for child in children] == [0] * 4
    assert [texts(graphs[0], name) for name in "abcde"] == [conversation(*range(10))] * 5


def test_the_latest_is_not_decided_by_the_clock(saver, monkeypatch):
    from langgraph.checkpoint.base import id as ids

    graph = chat(saver)
    say(graph, "before")
    real = ids.time.time_ns
    monkeypatch.setattr(ids.time, "time_ns", lambda: real() - 60 * 10**9)
    monkeypatch.setattr(ids, "_last_v6_timestamp", None)
    say(restarted := chat(EventLogSaver(saver.store)), "after")
    assert texts(restarted) == conversation("before", "after")
    history = [found.config for found in saver.list(config())]
    assert (
        history[0]["configurable"]["checkpoint_id"] < history[-1]["configurable"]["checkpoint_id"]
    )
    assert [found.config for found in saver.list(config(), before=history[2])] == history[3:]


def test_odd_names_and_values_collide_with_nothing(saver):
    names = ["x" * 3000, "x" * 2999 + "y", "a", "a\0", "a\0b", "a/b", "a%2Fb", "", "$log/removals"]
    for name in names:
        put(saver, config(name, checkpoint_ns="n\0s"), {"v\0": [name + "\0"]})
    for name in names:
        (found,) = saver.list(config(name))
        assert found.checkpoint["channel_values"] == {"v\0": [name + "\0"]}
    assert [found.config["configurable"]["thread_id"] for found in saver.list(None)] == names[::-1]
    with pytest.raises(LimitError, match="thread id"):
        put(saver, config("x" * 5000))


def test_a_number_or_a_uuid_names_the_thread_of_its_text(saver):
    for name in (7, uuid4()):
        put(saver, config(name), {"n": 1})
        assert saver.get(config(str(name)))["channel_values"] == {"n": 1}


def test_metadata_of_any_key_type_and_size_is_kept_and_matched(saver):
    metadata = {"it's": 1, "a.b": {"c": [1]}, "large": "x" * 100_000, "run_id": uuid4()}
    put(saver, config(), **metadata)
    put(saver, config(), its=1, a={"b": {"c": [1]}})
    for key, value in metadata.items():
        assert [found.metadata for found in saver.list(None, filter={key: value})] == [metadata]
    saver.delete_for_runs([metadata["run_id"]])
    assert len([*saver.list(None)]) == 1


def test_writes_may_come_early_and_again(saver):
    early = config(checkpoint_ns="", checkpoint_id="c")
    saver.put_writes(early, [("x", "second task")], "a", "~2")
    saver.put_writes(early, [("x", "first"), ("__error__", "old")], "b", "~1")
    assert saver.get_tuple(config()) is None
    put(saver, config(), id="c")
    saver.put_writes(early, [("x", "ignored"), ("__error__", "new")], "b", "~1")
    expected = [("b", "__error__", "new"), ("b", "x", "first"), ("a", "x", "second task")]
    assert saver.get_tuple(config()).pending_writes == expected


def test_writes_are_stored_whether_or_not_the_checkpoint_beside_them_is(saver):
    where = put(saver, config())

    def step(n):
        if n % 2 == 0:
            saver.put_writes(where, [("x", n)], f"{n:03}")
            assert (f"{n:03}", "x", n) in saver.get_tuple(where).pending_writes
        elif n % 3:
            put(saver, where)
        else:
            with pytest.raises(ConflictError):
                put(saver, config(checkpoint_id="unknown"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(120)))
    assert len([*saver.store.read(types="$ThreadWrites")]) == 60


def test_a_late_put_does_not_bring_a_deleted_thread_back(saver):
    last = put(saver, config(), {"secret": 1})
    EventLogSaver(saver.store).delete_thread("t")
    with pytest.raises(ConflictError, match="deleted"):
        put(saver, last, {"secret": 1})
    assert saver.store.streams("$thread/") == []
    say(graph := chat(saver), "fresh")
    with pytest.raises(ConflictError):
        put(saver, last, {"secret": 1})
    assert texts(graph) == conversation("fresh")


def test_of_two_overlapping_runs_one_is_refused_but_a_fork_is_not(store):
    saver = EventLogSaver(store, detect_conflicts=True)
    started, overtaken = threading.Event(), threading.Event()

    def slow(state):
        started.set()
        assert overtaken.wait(30)
        return reply(state)

    say(graph := chat(saver), "first")
    past = graph.get_state(config()).config
    with ThreadPoolExecutor() as pool:
        run = pool.submit(say, chain(saver, MessagesState, reply=slow), "slow")
        assert started.wait(30)
        say(graph, "quick")
        overtaken.set()
        with pytest.raises(VersionConflictError):
            run.result()
    assert texts(graph)[-1] == "re: quick"
    for durability in ("sync", "exit"):
        say(graph, durability, past, durability)
        assert texts(graph) == conversation("first", durability)
    graph.update_state(past, {"messages": [("user", "edit")]})
    assert texts(graph) == [*conversation("first"), "edit"]
    graph.invoke(None, list(graph.get_state_history(config()))[-2].config)
    assert texts(graph) == conversation("first")


def test_a_redacted_key_is_not_in_the_files(store, path):
    where = config(api_key="sk-secret", user="visible-ana") | {"metadata": {"api_key": "sk-other"}}
    say(chat(saver := EventLogSaver(store, redact=["api_key"])), "hello", where)
    assert saver.get_tuple(config()).metadata["user"] == "visible-ana"
    assert b"visible-ana" in all_bytes(path)
    assert b"sk-secret" not in all_bytes(path) and b"sk-other" not in all_bytes(path)


@pytest.mark.parametrize("state", [MessagesState, delta_state(2)])
def test_an_encrypting_serializer_leaves_nothing_in_plain(store, path, state):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=os.urandom(16))
    for turn in range(3):
        say(graph := chat(EventLogSaver(store, serde=serde), state), f"classified {turn}")
    assert texts(graph) == conversation(*(f"classified {turn}" for turn in range(3)))
    assert not any("classified" in repr(event) for event in store.read())
    assert b"classified" not in all_bytes(path)
    assert graph.checkpointer.threads.state("t").values["messages"][0].startswith("<msgpack+aes")


def test_what_was_read_in_plain_or_under_an_old_key_is_encrypted_anew(store):
    say(chat(EventLogSaver(store)), "classified")
    since = store.head
    old, new = (EncryptedSerializer.from_pycryptodome_aes(key=os.urandom(16)) for _ in range(2))
    graph = chat(EventLogSaver(store, serde=old))
    for text in ("second", "third"):
        say(graph, text)
    assert not any("classified" in repr(event) for event in store.read(after=since))

    class Rotating:
        encrypt, decrypt = staticmethod(new.cipher.encrypt), staticmethod(old.cipher.decrypt)

    say(chat(EventLogSaver(store, serde=EncryptedSerializer(Rotating()))), "fourth")
    said = conversation("classified", "second", "third", "fourth")
    assert texts(chat(EventLogSaver(store, serde=new))) == said


def test_writes_do_not_share_the_fate_of_another_threads_transaction(store, saver, monkeypatch):
    monkeypatch.setattr("eventstore._log.group_commit._LINGER_SECONDS", 0.3)
    where = put(saver, config())
    store._writer._group._does_lingering_pay = True
    writer = threading.Thread(target=saver.put_writes, args=(where, [("x", 1)], "task"))

    def abandoned():
        writer.start()
        writer.join(0.1)
        put(saver, where)
        raise KeyError

    with pytest.raises(KeyError):
        store.atomically(abandoned)
    writer.join()
    assert saver.get_tuple(where).pending_writes == [("task", "x", 1)]


def test_any_serializer_is_honoured(store):
    saver = EventLogSaver(store, serde=pickle)
    values = {"tuple": (1, 2), "items": [complex(1, 2), range(3)], "numbers": [1, 2.0], "no": []}
    put(saver, config(), values)
    assert saver.get(config())["channel_values"] == values


def test_an_allowlist_copy_decodes_by_its_own_rules(store):
    from langgraph.types import RetryPolicy

    saver = EventLogSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    put(saver, config(), {"x": RetryPolicy(retry_on=())})
    allowing = saver.with_allowlist([(RetryPolicy.__module__, "RetryPolicy")])
    assert type(allowing.get(config())["channel_values"]["x"]) is RetryPolicy
    assert type(saver.get(config())["channel_values"]["x"]) is dict


def entries(*seqs):
    return [_TranscriptEntry(seq, f"m{seq}", f"text {seq}") for seq in seqs]


@pytest.mark.parametrize(
    "write",
    [
        _TranscriptWrite("a", 1, 2, entries(2)),
        _TranscriptWrite("a", 2, 4, entries(4)),
        _TranscriptWrite("a", 2, 3, [_TranscriptEntry(3, "", "no id")]),
        _TranscriptWrite("a", 2, 3, entries(3), "b", 1),
        _TranscriptWrite("b", 1, 2, entries(2)),
        _TranscriptWrite("b", 3, 4, entries(4), "a", 3),
        _TranscriptWrite("b", 0, 1, entries(1), "a", None),
    ],
)
def test_a_transcript_that_breaks_a_rule_stores_nothing(saver, write):
    first = put(saver, config(), {"log": _TranscriptWrite("a", 0, 2, entries(1, 2))})
    with pytest.raises(ValueError, match="transcript"):
        put(saver, first, {"log": write})
    assert saver.store.head == 1


def test_a_transcript_takes_a_replay_but_no_second_entry_at_one_seq(saver):
    first = put(saver, config(), {"log": _TranscriptWrite("a", 0, 2, entries(1, 2))})
    for _ in range(2):
        put(saver, first, {"log": _TranscriptWrite("a", 2, 3, entries(3))}, id="second")
    assert saver.store.head == 2
    with pytest.raises(TranscriptConflictError):
        put(saver, first, {"log": _TranscriptWrite("a", 2, 3, entries(3))})
    read = saver.get_transcript(config=config(), ref=_TranscriptRef("a", 2))
    assert read == ("a", entries(1, 2), True)
    with pytest.raises(ValueError, match="no entry 4"):
        saver.get_transcript(config=config(), ref=_TranscriptRef("a", 4))


@pytest.mark.parametrize("options", [{"keep_last": 0}, {"keep_last": "3"}, {"ttl": 0}, {"ttl": -1}])
def test_bad_options_are_refused(store, options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        EventLogSaver(store, **options)


@pytest.mark.parametrize("kind", [EventLogSaver, EventLogMemoryStore])
def test_memory_is_a_store_that_leaves_no_folder(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with kind.from_conn_string(":memory:") as opened:
        assert type(opened) is kind and opened.store.head == 0
    assert not list(tmp_path.iterdir())
