"""Two workers on one thread."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command, interrupt

import eventstore
from eventstore import BusyError, ConflictError
from eventstore_projections.langgraph import EventLogSaver
from support.graphs import Notes, chain, chat, config, conversation, say, texts

HOLDER = f"""
import sys, eventstore
sys.path[:0] = {sys.path!r}
from eventstore_projections.langgraph import EventLogSaver
from support.graphs import chat, say
saver = EventLogSaver(eventstore.open(sys.argv[1]))
with saver.exclusive("t", lease=float(sys.argv[2])):
    say(chat(saver), "first")
    print("holding", flush=True)
    input()
    for write in (lambda: say(chat(saver), "late"), lambda: saver.delete_thread("t")):
        try:
            write()
        except eventstore.LeaseLostError:
            print("lost", flush=True)
"""


def holder(location, lease):
    command = [sys.executable, "-c", HOLDER, str(location), str(lease)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "holding\n"
    return process


def refunding(saver, refunds):
    def approve(state):
        interrupt("Refund?")
        refunds.append(5)
        return {"notes": ["refunded"]}

    return chain(saver, Notes, approve=approve)


def test_a_double_click_refunds_once(location):
    refunds, both = [], threading.Barrier(2)

    def click(thread_id):
        with eventstore.open(location) as store:
            graph = refunding(saver := EventLogSaver(store), refunds)
            both.wait()
            with saver.exclusive(thread_id, timeout=60):
                return graph.invoke(Command(resume=True), config(thread_id))["notes"]

    with EventLogSaver.from_conn_string(location) as saver, ThreadPoolExecutor(2) as workers:
        for thread_id in map(str, range(10)):
            refunding(saver, refunds).invoke({"notes": []}, config(thread_id))
            assert list(workers.map(click, [thread_id] * 2)) == [["refunded"]] * 2
    assert len(refunds) == 10


def test_tasks_take_turns_and_other_threads_are_free(saver):
    graph = chat(saver)

    async def turn(text):
        async with saver.exclusive("t", timeout=None):
            with pytest.raises(BusyError, match="the thread 't'"), saver.exclusive("t"):
                pass
            async with saver.exclusive("other"):
                await graph.ainvoke({"messages": [("user", text)]}, config())

    async def main():
        await asyncio.gather(*map(turn, "abcde"))

    asyncio.run(main())
    assert sorted(texts(graph)) == sorted(conversation(*"abcde"))
    assert issubclass(BusyError, ConflictError)


def test_it_is_renewed_while_held_and_freed_when_its_holder_dies(saver, path):
    with holder(path, lease=2) as process:
        try:
            with pytest.raises(BusyError), saver.exclusive("t", timeout=2.5):
                pass
        finally:
            process.kill()
    with saver.exclusive("t"):
        assert texts(chat(saver)) == conversation("first")


@pytest.mark.slow
def test_a_holder_that_was_paused_and_lost_it_writes_nothing_more(location):
    with holder(location, lease=3) as process, EventLogSaver.from_conn_string(location) as saver:
        saver.store.atomically(lambda: os.kill(process.pid, signal.SIGSTOP))  # not while it writes
        try:
            with saver.exclusive("t", timeout=60):
                say(chat(saver), "second")
        finally:
            os.kill(process.pid, signal.SIGCONT)
        assert process.communicate("\n")[0] == "lost\nlost\n"
        assert texts(chat(saver)) == conversation("first", "second")


def test_a_cancelled_wait_holds_nothing(saver):
    async def wait():
        async with saver.exclusive("t", timeout=None):
            await asyncio.sleep(3600)

    async def main():
        for delay in (0, 0.001, 0.002, 0.005, 0.02):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(wait(), delay)
            async with saver.exclusive("t", timeout=20):
                pass

    asyncio.run(main())
    assert saver.store.head == 0


def test_a_compaction_does_not_free_it(saver):
    with saver.exclusive("t"):
        saver.store.compact()
        say(chat(saver), "still mine")
        with pytest.raises(BusyError), saver.exclusive("t"):
            pass
