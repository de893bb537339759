import asyncio
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from eventstore import InvalidInputError
from eventstore.toolkit import is_alive, this_process
from eventstore_projections import Sessions, StateError, StateManager
from eventstore_projections._kit.lease import Lease
from eventstore_projections._sessions import sessions as _sessions
from eventstore_projections._sessions.kind import spent_session_events


def test_a_block_is_a_session_and_its_writes_are_attributed(store, keys, progress, capsys):
    with StateManager(store) as state:
        with state.session("Add retries", metadata={"model": "m"}) as session:
            state.save_state("here", 1)
            with ThreadPoolExecutor() as pool:
                pool.submit(state.save_state, "thread", 1).result()
            session.update(turns=3)
            assert Sessions(store).get(session.id).status == "running"
        state.save_state("after", 1)
    assert re.fullmatch("[0-9a-f]{12}", session.id)
    assert [keys.get(k).session for k in ("here", "thread", "after")] == [*[session.id] * 2, None]
    assert (session.result, session.metadata) == ("success", {"model": "m", "turns": 3})
    stamp = f"{session.ended_at:%Y-%m-%d %H:%M:%S}"
    line = f"[{stamp}] Session {session.id}: Add retries [normal] -> success\n"
    assert progress.read_text() == line
    assert capsys.readouterr() == ("", "Phase: none\nLast session: none\nFeatures: none\n")


@pytest.mark.parametrize(
    ("error", "result"),
    [
        (ValueError(), "failure"),
        (KeyboardInterrupt(), "failure"),
        (SystemExit(3), "failure"),
        (SystemExit(0), "success"),
    ],
)
def test_an_exception_passes_through(sessions, progress, error, result):
    with pytest.raises(type(error)), sessions.run("t"):
        raise error
    assert progress.read_text().endswith(f"-> {result}\n")


def test_only_the_class_of_an_exception_is_stored(store, sessions):
    with pytest.raises(OSError), sessions.run("t", id="s"):
        raise OSError("password=walrus")
    assert sessions.get("s").error == "OSError"
    assert "walrus" not in repr([*store.read()])


def test_the_block_may_choose_the_result_or_end_early(sessions, progress):
    with sessions.run("t") as session:
        session.result = "blocked"
    with sessions.run("t") as session:
        session.end("gave up")
    assert re.findall("-> (.*)", progress.read_text()) == ["blocked", "gave up"]


def test_update_continue_and_delete(sessions, ledger):
    sessions.start("first", id="a", metadata={"x": 1})
    sessions.end("a", "blocked")
    with pytest.raises(StateError, match="ended already"):
        sessions.end("a")
    sessions.update("a", task="second", metadata={"y": 2})
    with sessions.run(id="a") as session:
        assert (session.task, session.metadata) == ("second", {"x": 1, "y": 2})
        with pytest.raises(StateError, match="is running"):
            sessions.resume("a")
    sessions.delete("a")
    assert (sessions.get("a"), sessions.list(), sessions.last()) == (None, [], None)
    assert re.findall("a: (.*)", ledger.text()) == [
        "first [normal] -> blocked",
        "second [normal] -> success",
    ]
    assert sessions.start("anew", id="a").metadata == {}


@pytest.mark.parametrize(
    "options",
    [
        {"task": 3},
        {"task": None},
        {"mode": ""},
        {"id": ""},
        {"id": "a\0"},
        {"id": "taken"},
        {"metadata": [1]},
        {"metadata": {"a": object()}},
    ],
)
def test_bad_input_changes_nothing(store, sessions, folder, options):
    sessions.start("t", id="taken")
    head = store.head
    with pytest.raises(InvalidInputError), sessions.run(**{"task": "t"} | options):
        pass
    assert (store.head, os.listdir(folder)) == (head, [])


def test_the_summary_is_compact_and_inert(sessions, keys, work, capsys):
    keys.save("phase", "\x1b[2Jbuild", "agent")
    keys.save("features", {f"f{n:03}": {"status": "done"} for n in range(100)}, "agent")
    work("a")
    for n in range(20):
        sessions.start("long\n" * 1000, id=f"open{n}")
    with sessions.run("t"):
        pass
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == r"Phase: \u001b[2Jbuild"
    assert lines[1].startswith("Last session: a: task a [normal] -> success")
    assert lines[2].startswith("Features: f000 (done), ") and lines[2].endswith("and 88 more")
    assert len(lines) == 9 and max(map(len, lines)) < 250
    assert "open19" in lines[-1]


def test_a_session_without_a_process_is_never_interrupted(store, monkeypatch):
    sessions = Sessions(store, lease=0.001)
    sessions.start("t", id="a")
    time.sleep(0.01)
    assert (sessions.recover(), sessions.get("a").status) == ([], "open")


@pytest.mark.parametrize(("host", "interrupted"), [({"host": "other"}, ["a"]), ({}, [])])
def test_the_lease_decides_only_for_another_machine(store, monkeypatch, host, interrupted):
    monkeypatch.setattr(_sessions, "this_process", lambda: this_process() | host)
    monkeypatch.setattr(Lease, "extend", lambda self: None)
    sessions = Sessions(store, lease=0.05)
    with sessions.run("t", id="a"):
        time.sleep(0.1)
        assert [session.id for session in sessions.recover()] == interrupted
    assert sessions.get("a").result == ("interrupted" if interrupted else "success")


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="needs start times")
def test_a_pid_that_is_used_again_is_not_the_same_process():
    assert is_alive(this_process()) is True
    assert is_alive(this_process() | {"started": 1}) is False


def test_spent_renewals_are_pruned_and_the_ledger_stays(store, ledger, progress, work):
    work("z")
    with Sessions(store, lease=0.03).run("t", id="a"):
        while store.version("$session/a") < 4:
            time.sleep(0.01)
    before = progress.read_bytes()
    assert store.prune(spent_session_events).events >= 4
    assert [event.type for event in store.read("$session/a")] == [
        "$SessionStarted",
        "$SessionEnded",
    ]
    progress.unlink()
    ledger.update()
    assert progress.read_bytes() == before


def test_a_session_reads_no_more_for_a_long_past(store, sessions, work, monkeypatch):
    def events_read(id):
        count = 0
        to_event = store._log.to_event

        def counted(*arguments):
            nonlocal count
            count += 1
            return to_event(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(store._log, "to_event", counted)
            work(id)
            sessions.summary()
        return count

    work("a")
    early = events_read("b")
    store.atomically(lambda: [sessions.end(sessions.start("t").id) for _ in range(300)])
    work("c")
    assert 0 < events_read("d") <= early + 50  # a first page of the roster is fuller


def test_each_task_may_run_a_session_of_its_own(store, sessions, keys, progress):
    async def work(state, id, both):
        async with state.aio.session("Work", id=id, quiet=True) as session:
            await both.wait()
            await state.aio.save_state(id, 1)
            await session.aio.update(turns=2)
            await both.wait()
            if id == "bad":
                raise KeyError(id)

    async def main():
        both = asyncio.Barrier(2)
        with StateManager(store) as state:
            tasks = [work(state, id, both) for id in ("good", "bad")]
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            async with sessions.aio.run(id="good", quiet=True) as again:
                again.result = "blocked"
            await state.aio.save_state("after", 1)
        return outcomes

    assert [type(outcome) for outcome in asyncio.run(main())] == [type(None), KeyError]
    assert [keys.get(key).session for key in ("good", "bad", "after")] == ["good", "bad", None]
    assert sessions.get("bad").metadata == {"turns": 2}
    assert sorted(re.findall(r"Session (\w+): .* -> (\w+)", progress.read_text())) == [
        ("bad", "failure"),
        ("good", "blocked"),
        ("good", "success"),
    ]


@pytest.mark.parametrize("moment", ["starting", "running"])
def test_a_cancelled_task_leaves_no_session_open(sessions, monkeypatch, moment):
    reached, cancelled = threading.Event(), threading.Event()
    if moment == "starting":
        monkeypatch.setattr(sessions, "recover", lambda: reached.set() or cancelled.wait(60))

    async def work():
        async with sessions.aio.run("Work", id="s", quiet=True):
            reached.set()
            await asyncio.sleep(60)

    async def main():
        task = asyncio.create_task(work())
        await asyncio.to_thread(reached.wait, 60)
        task.cancel()
        await asyncio.sleep(0)
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        return sessions.get("s").result

    assert asyncio.run(main()) == "failure"
