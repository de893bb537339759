"""Puts that overlap share their commits, and each still returns with its thread pruned."""

import asyncio

import pytest
from langgraph.graph import MessagesState

import eventstore
from eventstore import CorruptionError
from eventstore.backends import LOG
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.langgraph._keep_last import KeepLast
from support.audit import change, table
from support.graphs import TranscriptState, chat, config, conversation, delta_state, say, texts


def kept(saver, thread_id):
    return len(saver.threads.history(thread_id))


@pytest.mark.parametrize("backend_name", ["lmdb", "postgresql"])
def test_many_conversations_share_commits(location):
    async def converse(thread_id):
        for text in "ab":
            await graph.ainvoke({"messages": [("user", text)]}, config(thread_id))
            assert kept(saver, thread_id) == 2

    async def main():
        await asyncio.gather(*(converse(str(n)) for n in range(50)))

    with eventstore.open(location) as store:
        graph = chat(saver := EventLogSaver(store, keep_last=2))
        asyncio.run(main())
        assert all(texts(graph, str(n)) == conversation(*"ab") for n in range(50))
        assert store.metrics().commits < 50 * 6  # which is the number of checkpoints
        assert store.verify().ok


@pytest.mark.parametrize("state", [MessagesState, delta_state(5), TranscriptState])
def test_a_put_among_others_keeps_what_one_alone_does(store, state):
    graph = chat(saver := EventLogSaver(store, keep_last=2), state)
    for turn in range(8):
        say(graph, turn, "alone")
        with KeepLast.of(store, 2).putting():
            say(graph, turn, "among")
        assert kept(saver, "among") == kept(saver, "alone")
    assert texts(graph, "among") == conversation(*range(8))


def test_one_commit_prunes_for_all_that_wait(saver):
    store, graph, keep_last = saver.store, chat(saver), KeepLast.of(saver.store, 1)
    for thread_id in "abc":
        say(graph, "hello", thread_id)
    waiting = [keep_last.prune_with_others(stream) for stream in store.streams("$thread/")]
    for steps in waiting:
        next(steps)
    before = store.metrics().commits
    assert [[*steps] for steps in waiting] == [[]] * 3
    assert store.metrics().commits == before + 1
    assert [kept(saver, thread_id) for thread_id in "abc"] == [1, 1, 1]


def test_a_damaged_thread_does_not_stop_the_others(path):
    with eventstore.open(path) as store:
        say(chat(EventLogSaver(store)), "hello", "damaged")
        key, record = min(table(store, LOG).items())
        change(store, LOG, [(key, record[:-1] + bytes([record[-1] ^ 1]))])
        graph, keep_last = chat(saver := EventLogSaver(store, keep_last=1)), KeepLast.of(store, 1)
        next(damaged := keep_last.prune_with_others("$thread/damaged"))
        with keep_last.putting():
            say(graph, "hello", "sound")
        assert kept(saver, "sound") == 1
        with pytest.raises(CorruptionError):
            next(damaged)
