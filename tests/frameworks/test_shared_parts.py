import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventstore.toolkit import Aio
from eventstore_projections import read_messages
from eventstore_projections._conversations.conversation import Conversation
from eventstore_projections._conversations.revisions import Item, Revision, items_of, revise


def add(store, stream, *keys):
    items = [Item(key, key) for key in keys]
    return revise(store, stream, lambda current: Revision(None, current.unseen(items)))


@pytest.mark.parametrize(
    "write", [add, lambda store, stream, item: Aio(Conversation(store, stream)).add([item])]
)
def test_writes_hold_no_thread_while_they_wait_and_share_a_commit(store, write):
    is_locked, may_go_on = threading.Event(), threading.Event()

    async def main():
        writes = [asyncio.create_task(write(store, f"$claude/p/{n}", "a")) for n in range(100)]
        for _ in range(3):  # behind them in the workers' queue
            assert await asyncio.wait_for(store.aio.head, 20) == 0
        assert threading.active_count() < threads + 20
        may_go_on.set()
        await asyncio.gather(*writes)

    threads = threading.active_count()
    with ThreadPoolExecutor() as pool:
        pool.submit(store.atomically, lambda: (is_locked.set(), may_go_on.wait(30)))
        is_locked.wait()
        asyncio.run(main())
    times = [event.time for event in store.read(types="$ItemAdded")]
    assert len(times) == 100 and len(set(times)) < 20  # a commit's events have one time


def test_a_write_reads_no_earlier_item_unless_it_repeats_one(store, monkeypatch):
    asyncio.run(add(store, "$claude/p/s", "a", "b"))
    scans, read = [], store.read
    monkeypatch.setattr(store, "read", lambda *a, **k: scans.append(a) or read(*a, **k))
    asyncio.run(add(store, "$claude/p/s", "c"))
    assert scans == []
    asyncio.run(add(store, "$claude/p/s", "c", "d"))
    assert len(scans) == 1
    assert [event.data for event in items_of(store, "$claude/p/s")] == [*"dcba"]


def test_writes_go_on_after_a_record_is_erased(store):
    async def main():
        for keys in ("ab", "bc", "cd"):
            await add(store, "$claude/p/s", *keys)
            store.erase(offsets=[store.last("$claude/p/s").offset])

    asyncio.run(main())
    assert [event.data for event in items_of(store, "$claude/p/s")] == [*"dcba"]


EVENT = {"author": "guide", "invocation_id": "i", "actions": {}}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Yes"}]},
            [("assistant", "Yes", False, 1)],
        ),
        (
            {"role": "user", "parts": [{"function_response": {"response": {"error": "no"}}}]},
            [("tool", '{"error": "no"}', True, 0)],
        ),
        (EVENT, []),
        (EVENT | {"error_code": "SAFETY"}, [("assistant", "SAFETY", True, 0)]),
        (EVENT | {"input_transcription": {"text": "Hello"}}, [("user", "Hello", False, 0)]),
        (
            {"kind": "request", "parts": [{"part_kind": "retry-feedback", "content": "Again"}]},
            [("user", "Again", True, 0)],
        ),
        ({"kind": "request", "parts": [{"part_kind": "model-settings-delta"}]}, []),
        ({"kind": "request", "parts": ["bolt", "nut"]}, []),
        (
            {"type": "assistant", "isApiErrorMessage": True, "message": {"content": "Overloaded"}},
            [("assistant", "Overloaded", True, 0)],
        ),
    ],
)
def test_the_rarer_shapes(value, expected):
    found = read_messages(value)
    assert [(it.role, it.text, it.is_error, len(it.blocks)) for it in found] == expected


NAMES = "content parts role text thought function_call function_response response args tool_name"
WORDS = "user model text tool-call tool-return user-prompt retry-prompt speech text-content"
JUNK = st.recursive(
    st.sampled_from([None, 1, b"\xff", *WORDS.split()]),
    lambda junk: (
        st.lists(junk, max_size=2)
        | st.dictionaries(st.sampled_from(NAMES.split()), junk, max_size=3)
    ),
    max_leaves=6,
)


@given(JUNK, JUNK, st.sampled_from(WORDS.split()))
def test_data_that_only_looks_like_a_message_raises_nothing(one, other, word):
    part = {"part_kind": word, "content": one, "tool_name": other, "args": other}
    for value in (
        EVENT | {"content": one, "actions": other, "usage_metadata": other},
        {"role": "model", "parts": [one, {"function_call": other, "function_response": one}]},
        {"kind": "request", "parts": [part]},
        {"kind": "response", "parts": [part], "usage": {"input_tokens": other}},
        {"type": "user", "message": {"content": one, "role": other}},
    ):
        assert all(isinstance(message.text, str) for message in read_messages(value))
