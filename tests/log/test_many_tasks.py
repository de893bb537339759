"""A task that waits holds no thread, and tasks share commits."""

import asyncio
import subprocess
import sys
import threading

import pytest

from eventstore import NewEvent, VersionConflictError
from eventstore.toolkit import Aio, Condition, append_if, stepwise
from eventstore_projections import StateManager, WorkQueue

MOST_THREADS = 32


def run_counting_threads(main):
    """The result, and the most threads that were added at any turn of the loop."""
    before, most = threading.active_count(), 0

    async def watch():
        nonlocal most
        task = asyncio.create_task(main())
        while not task.done():
            most = max(most, threading.active_count() - before)
            await asyncio.wait([task], timeout=0.002)
        return task.result()

    return asyncio.run(asyncio.wait_for(watch(), 120)), most


def test_a_thousand_appends_share_commits_and_threads(store):
    async def main():
        appends = (store.aio.append(f"s{n}", "T", n, expected_version=0) for n in range(1000))
        return await asyncio.gather(*appends)

    events, threads = run_counting_threads(main)
    assert [event.data for event in events] == list(range(1000))
    assert threads <= MOST_THREADS
    assert store.metrics().commits < 500


def test_subscribers_are_woken_by_their_own_streams(store):
    async def first_of(stream):
        return (await anext(aiter(store.aio.subscribe(stream)))).data

    async def main():
        waiting = [asyncio.create_task(first_of(f"s{n}")) for n in range(1100)]
        await store.aio.append("s7", "T", 7)
        assert await waiting[7] == 7
        assert sum(task.done() for task in waiting) == 1
        await store.aio.append_many(NewEvent(f"s{n}", "T", n) for n in range(1100))
        return await asyncio.gather(*waiting)

    found, threads = run_counting_threads(main)
    assert found == list(range(1100))
    assert threads <= MOST_THREADS


def test_tasks_that_wait_for_results_do_not_keep_out_the_worker(store):
    queue = WorkQueue(store, "q")
    tickets = store.atomically(lambda: [queue.submit(str(n)) for n in range(1100)])

    def work():
        while job := queue.claim(timeout=0):
            job.complete(int(job.key))

    async def main():
        waiting = asyncio.gather(*(ticket.aio.result() for ticket in tickets))
        await asyncio.sleep(0.2)
        await store.aio.atomically(work)
        return await waiting

    results, threads = run_counting_threads(main)
    assert results == list(range(1100))
    assert threads <= MOST_THREADS


def test_conditions_see_the_earlier_appends_of_their_own_commit(store):
    class Door:
        @stepwise
        def close(self, number):
            is_open = Condition("door", version=0, unless_types=["Closed"])
            return append_if(store, [NewEvent("door", "Closed", number)], is_open)

    async def main():
        await store.aio.append("door", "Knocked")
        attempts = (Aio(Door()).close(n) for n in range(50))
        return await asyncio.gather(*attempts, return_exceptions=True)

    assert sum(isinstance(each, VersionConflictError) for each in asyncio.run(main())) == 49
    assert store.version("door") == 2


@pytest.mark.parametrize("call", ["subscribe()", "wait(0)"])
def test_a_daemon_thread_that_waits_lets_the_program_exit(store, call):
    program = f"""
import asyncio, eventstore, sys, threading, time
store = eventstore.open(sys.argv[1])
threading.Thread(target=lambda: asyncio.run(store.aio.{call}), daemon=True).start()
time.sleep(0.3)
"""
    done = subprocess.run(
        [sys.executable, "-c", program, store.location], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_keys_episodes_and_jobs_share_commits_and_hold_no_thread(store):
    state, queue = StateManager(store), WorkQueue(store, "q")

    async def all_at_once(calls):
        before = store.metrics().commits
        results = await asyncio.gather(*calls)
        assert store.metrics().commits - before < len(results) / 4
        return results

    async def main():
        await all_at_once(state.aio.save_state(f"k{n}", n) for n in range(200))
        await all_at_once(state.aio.record_episode(n) for n in range(200))
        tickets = await all_at_once(queue.aio.submit(f"k{n}", n) for n in range(200))
        jobs = store.atomically(lambda: [queue.claim() for _ in tickets])
        await all_at_once(job.aio.complete(job.payload) for job in jobs)
        return [ticket.result() for ticket in tickets]

    assert asyncio.run(main()) == [*range(200)]
    assert [state.load_state(f"k{n}") for n in range(200)] == [*range(200)]
