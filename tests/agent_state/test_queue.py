import asyncio
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore import InvalidInputError, InvalidValueError, LeaseLostError
from eventstore_projections import (
    JobFailedError,
    Retention,
    StateError,
    WorkQueue,
    built_in_projections,
)
from support.cli import run_json

KEY = "ci:42:lint,test"


@pytest.fixture
def queue(store):
    return WorkQueue(store, "ci")


def test_submissions_join_while_a_job_waits_or_runs_and_not_after(queue):
    tickets = [queue.submit(KEY, "first"), queue.submit(KEY, "ignored")]
    job = queue.claim()
    tickets.append(queue.submit(KEY, "ignored"))
    assert (job.key, job.payload, job.attempt) == (KEY, "first", 1)
    assert queue.claim(timeout=0) is None
    job.complete({"ok": True})
    again = queue.submit(KEY, "second")
    queue.claim().complete("other")
    assert [ticket.joined for ticket in [*tickets, again]] == [False, True, True, False]
    assert [ticket.result() for ticket in tickets] == [{"ok": True}] * 3
    assert again.result() == "other"
    assert queue.ticket(tickets[1].id).result() == {"ok": True}


def test_every_ticket_gets_the_failure(queue):
    tickets = [queue.submit(KEY), queue.submit(KEY)]
    queue.claim().fail(KeyError("gone"))
    for ticket in tickets:
        with pytest.raises(JobFailedError, match="KeyError: 'gone'") as raised:
            ticket.result()
    assert pickle.loads(pickle.dumps(raised.value)).key == KEY
    assert queue.claim(timeout=0) is None


def test_timeouts(queue):
    assert queue.claim(timeout=0.05) is None
    with pytest.raises(TimeoutError):
        queue.submit(KEY).result(timeout=0.05)


def test_a_stalled_job_goes_first_and_its_old_worker_is_refused(queue, clock):
    ticket = queue.submit("a")
    queue.submit("b")
    slow = queue.claim(lease=30)
    clock.advance(31)
    rescue = queue.claim()
    assert (rescue.key, rescue.attempt) == ("a", 2)
    for act in (slow.extend, slow.complete, lambda: slow.fail("no")):
        with pytest.raises(LeaseLostError):
            act()
    rescue.complete(2)
    with pytest.raises(LeaseLostError):
        rescue.complete(3)
    assert ticket.result() == 2


def test_extending_keeps_a_job(queue, clock):
    queue.submit(KEY)
    job = queue.claim(lease=30)
    clock.advance(20)
    job.extend()
    clock.advance(20)
    assert queue.claim(timeout=0) is None
    job.extend(1)
    clock.advance(2)
    assert queue.claim(timeout=0).id == job.id


def test_a_job_kept_alive_outlasts_its_lease(queue):
    queue.submit(KEY)
    job = queue.claim(lease=1)
    with job.kept_alive():
        assert queue.claim(timeout=1.5) is None
    job.complete()


@pytest.mark.parametrize("noticed_by", ["worker", "ticket", "submission"])
def test_attempts_are_limited(store, clock, noticed_by):
    queue = WorkQueue(store, "ci", max_attempts=2)
    ticket = queue.submit(KEY)
    for attempt in (1, 2):
        assert queue.claim(timeout=0).attempt == attempt
        clock.advance(31)
    if noticed_by == "worker":
        assert queue.claim(timeout=0) is None
        assert next(queue.jobs()).state == "failed"
    elif noticed_by == "submission":
        assert not queue.submit(KEY).joined
    with pytest.raises(JobFailedError, match="attempts: 2"):
        ticket.result(timeout=0)


def test_a_waiting_ticket_wakes_when_the_last_lease_runs_out(store):
    queue = WorkQueue(store, "ci", max_attempts=1)
    ticket = queue.submit(KEY)
    queue.claim(lease=0.2)
    with pytest.raises(JobFailedError):
        ticket.result()


def test_bad_input_changes_nothing(store, queue):
    ticket = queue.submit(KEY)
    job = queue.claim()
    head = store.head
    for act in (
        lambda: queue.submit(KEY, object()),
        lambda: queue.submit(42),
        lambda: queue.claim(lease=0),
        lambda: queue.claim(timeout=-1),
        lambda: queue.jobs("done"),
        lambda: WorkQueue(store, "ci", max_attempts=0),
    ):
        with pytest.raises(InvalidInputError):
            act()
    with pytest.raises(InvalidValueError):
        job.complete(object())
    with pytest.raises(StateError, match="no job"):
        WorkQueue(store, "other").ticket(ticket.id)
    assert store.head == head
    job.complete(1)
    assert ticket.result() == 1


def test_erasing_a_key_ends_its_tickets_and_its_lease_and_spares_the_rest(store, queue):
    ticket = queue.submit("a")
    queue.submit("b")
    job = queue.claim()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ticket.result, 30)
        time.sleep(0.05)
        store.erase("$job/ci/a")
        assert "erased" in str(waiting.exception())
    with pytest.raises(LeaseLostError):
        job.complete()
    assert queue.claim(timeout=0).key == "b"


def test_jobs_are_listed_from_a_read_only_store(store, path, clock):
    asker, worker = (WorkQueue(store, "ci", actor=name) for name in ("planner", "runner"))
    for key in "abcde":
        asker.submit(key, key.upper())
    worker.submit("a")
    worker.claim().complete(1)
    worker.claim().fail("broken")
    worker.claim(lease=300)
    worker.claim(lease=0.001)
    others = ["ci/a", "ci\0", "x" * 4096, "x" * 4095, ""]
    for name in others:
        WorkQueue(store, name).submit("a")
    with eventstore.open(path, readonly=True) as reader:
        assert WorkQueue.names(reader) == sorted(["ci", *others])
        queue = WorkQueue(reader, "ci")
        assert [(j.payload, j.state, j.asked_by, j.run_by, j.result) for j in queue.jobs()] == [
            ("E", "waiting", ["planner"], [], None),
            ("D", "stalled", ["planner"], ["runner"], None),
            ("C", "running", ["planner"], ["runner"], None),
            ("B", "failed", ["planner"], ["runner"], None),
            ("A", "completed", ["planner", "runner"], ["runner"], 1),
        ]
        assert [job.error for job in queue.jobs("failed")] == ["broken"]
        assert [job.key for job in queue.jobs(limit=2, data=False)] == ["e", "d"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["a", "b", "c", "claim", "finish", "stall"]), max_size=40))
def test_it_behaves_as_a_list_of_open_jobs(steps):
    with eventstore.open() as store:
        queue = WorkQueue(store, "q", max_attempts=100)
        queue._claims.snapshot_every = 3
        oldest_first, running = [], []
        for step in steps:
            if step == "claim":
                free = [key for key in oldest_first if key not in [job.key for job in running]]
                job = queue.claim(timeout=0)
                assert (job and job.key) == next(iter(free), None)
                running += [job] if job else []
            elif step == "finish" and running:
                oldest_first.remove(running[0].key)
                running.pop(0).complete()
            elif step == "stall" and running:
                running.pop().extend(1e-6)
            elif len(step) == 1:
                assert queue.submit(step).joined == (step in oldest_first)
                oldest_first += [step] * (step not in oldest_first)


def test_rival_workers_take_each_job_once(queue):
    def work():
        done = []
        while (job := queue.claim()).payload != "stop":
            done.append(job.payload)
            job.complete(job.payload * 2)
        return done

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work) for _ in range(4)]
        tickets = [queue.submit(str(n), n) for n in range(80)]
        for n in range(4):
            queue.submit(f"stop {n}", "stop")
    assert sorted(n for worker in workers for n in worker.result()) == list(range(80))
    assert [ticket.result() for ticket in tickets] == [2 * n for n in range(80)]


def test_waiting_sleeps_rather_than_looks_again(store, queue, monkeypatch):
    looks = []
    project = store.project
    monkeypatch.setattr(store, "project", lambda fold: looks.append(1) or project(fold))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(queue.claim, timeout=0.5)
        for _ in range(5):
            store.append("elsewhere", "Noise")
    assert (waiting.result(), len(looks) <= 2) == (None, True)


def test_asyncio_and_a_cancelled_claim_takes_nothing(queue):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(queue.aio.claim(), 0.05)
        ticket = await queue.aio.submit(KEY, 1)
        result = asyncio.create_task(ticket.aio.result())
        await asyncio.sleep(0.3)
        job = await queue.aio.claim(timeout=0)
        await job.aio.complete("done")
        assert await result == "done"

    asyncio.run(main())


OPEN = """
import sys, time, eventstore
from eventstore_projections import WorkQueue
queue = WorkQueue(eventstore.open(sys.argv[1]), "ci")
"""
ASKER = f"""{OPEN}
ticket = queue.submit({KEY!r}, "payload")
print("submitted", flush=True)
print(ticket.result(timeout=120))
"""
DOOMED_WORKER = f"""{OPEN}
with queue.claim(lease=1).kept_alive():
    print("working", flush=True)
    time.sleep(120)
"""


def test_twenty_processes_get_the_one_result_though_a_worker_is_killed(store, path, queue):
    processes = [
        subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE, text=True)
        for code in [DOOMED_WORKER] + [ASKER] * 20
    ]
    doomed, *askers = processes
    try:
        assert [p.stdout.readline() for p in processes] == ["working\n"] + ["submitted\n"] * 20
        doomed.kill()
        job = queue.claim(timeout=60)
        job.complete(f"result of {job.payload}")
        assert [asker.stdout.read() for asker in askers] == ["result of payload\n"] * 20
    finally:
        for process in processes:
            process.kill()
            process.communicate()

    def pids(*types):
        return [int(event.meta["actor"].rpartition(":")[2]) for event in store.read(types=types)]

    assert sorted(pids("$JobSubmitted", "$JobJoined")) == sorted(asker.pid for asker in askers)
    assert pids("$JobClaimed") == [doomed.pid, os.getpid()]
    assert pids("$JobCompleted") == [os.getpid()]
    (record,) = queue.jobs()
    assert (len(record.asked_by), len(record.run_by)) == (20, 2)


def test_a_lease_whose_job_was_erased_does_not_keep_workers_awake(store, queue, monkeypatch):
    ticket = queue.submit(KEY)
    queue.claim(lease=0.001)
    store.erase(offsets=[ticket.id])
    looks = []
    project = store.project
    monkeypatch.setattr(store, "project", lambda fold: looks.append(1) or project(fold))
    assert queue.claim(timeout=0.2) is None
    assert len(looks) <= 3


def test_ended_jobs_are_pruned_and_the_others_go_on(store, path, queue, clock):
    old = queue.submit("again")
    queue.claim().complete("old")
    queue.submit("failed")
    queue.claim().fail("no")
    running, job = queue.submit("again"), queue.claim(lease=3600)
    waiting = queue.submit("waiting")
    assert run_json(path, "prune", "--jobs-older-than", "1h")["jobs"]["events"] == 0
    assert run_json(path, "prune", "--jobs-older-than", 0, "--dry-run")["jobs"]["events"] == 6
    clock.advance(100)
    assert Retention(jobs_older_than=50).prune(store)["jobs"].events == 6
    assert [(it.key, it.state) for it in queue.jobs()] == [
        ("waiting", "waiting"),
        ("again", "running"),
    ]
    with pytest.raises(StateError, match="pruned"):
        old.result(timeout=0)
    job.complete("new")
    assert not queue.submit("failed").joined
    queue.claim(timeout=0).complete("next")
    assert (running.result(0), waiting.result(0)) == ("new", "next")
    assert (queue.claim(timeout=0).key, queue.claim(timeout=0)) == ("failed", None)
    assert store.verify(projections=built_in_projections(store)).ok


def test_a_job_that_was_open_at_a_checkpoint_is_pruned_only_after_it(store, queue):
    first, checkpoint = queue.submit(KEY), store.checkpoint()
    queue.claim().complete("first")
    queue.submit(KEY)
    queue.claim().complete("second")
    queue.submit(KEY)
    Retention(jobs_older_than=0).prune(store)
    assert [job.state for job in queue.jobs()] == ["waiting", "completed"]
    assert first.result(timeout=0) == "first"
    store.delete_checkpoint(checkpoint)
    Retention(jobs_older_than=0).prune(store)
    assert [job.state for job in queue.jobs()] == ["waiting"]
