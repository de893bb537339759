"""Calls that run at once, in tasks and threads."""

import asyncio
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from itertools import count

import pytest

import eventstore
from eventstore_projections import DivergenceError, Recordings, StateError, recorded

pytestmark = pytest.mark.filterwarnings("error")


class World:
    def __init__(self):
        self.ran, self.delays, self.failing, self.numbers = [], {}, set(), count()

    def _result(self, name):
        self.ran.append(name)
        if name in self.failing:
            self.failing.remove(name)
            raise OSError(name)
        return f"{name} {next(self.numbers)}"

    @recorded(raises=OSError)
    async def ask(self, name):
        await asyncio.sleep(self.delays.get(name, 0))
        return self._result(name)

    @recorded
    async def stream(self, name):
        yield self._result(name)
        await asyncio.sleep(self.delays.get(name, 0))
        yield "."

    @recorded(raises=OSError)
    def do(self, name):
        time.sleep(self.delays.get(name, 0))
        return self._result(name)


@pytest.fixture
def world():
    return World()


def run(block, program):
    with block:
        return asyncio.run(program())


def test_alike_calls_of_tasks_get_their_own_results_whichever_begins_first(recordings, world):
    async def chain(name, head_start):
        await asyncio.sleep(head_start)
        return await world.ask(name), await world.ask("now"), world.do("dice")

    async def program(*delays):
        async with (recordings.aio.replay if world.ran else recordings.aio.record)("r"):
            return await asyncio.gather(*map(chain, "abc", delays))

    first = asyncio.run(program(0.04, 0.02, 0))
    assert asyncio.run(program(0, 0.02, 0.04)) == first and len(world.ran) == 9


def test_results_come_in_the_order_in_which_they_came(recordings, world):
    world.delays = {"a": 0.06, "b": 0.0, "c": 0.03}

    async def program():
        tasks = [asyncio.create_task(world.ask(name)) for name in "abc"]
        results = [await next_one for next_one in asyncio.as_completed(tasks)]
        return await world.ask(" ".join(results))

    first = run(recordings.record("r"), program)
    assert run(recordings.replay("r"), program) == run(recordings.record("r"), program) == first
    assert len(world.ran) == 4


def test_that_order_holds_where_results_are_read_in_threads(postgresql, world):
    async def program():
        tasks = [asyncio.create_task(world.ask(str(n))) for n in range(40)]
        return [await next_one for next_one in asyncio.as_completed(tasks)]

    with eventstore.open(postgresql.location()) as store:
        first = run(Recordings(store).record("r"), program)
        for _ in range(4):
            assert run(Recordings(store).replay("r"), program) == first


def test_a_replay_with_fewer_workers_gives_up_that_order(recordings, world, impatient):
    world.delays = {"a": 0.03}
    with recordings.record("r"), ThreadPoolExecutor(2) as pool:
        first = [*pool.map(world.do, "ab")]
    with recordings.replay("r"):
        assert [*map(world.do, "ab")] == first


def test_a_call_that_timed_out_times_out_again(recordings, world):
    world.delays = {"slow": 60}

    async def program():
        with suppress(TimeoutError):
            return await asyncio.wait_for(world.ask("slow"), 0.05)
        return await world.ask("fallback")

    first = run(recordings.record("r"), program)
    world.delays = {}
    assert run(recordings.replay("r"), program) == run(recordings.record("r"), program) == first
    assert world.ran == ["fallback"]
    assert [call.status for call in recordings.get("r").calls] == ["cancelled", "returned"]


def test_streams_end_in_the_order_in_which_they_ended(recordings, world):
    async def program():
        read, one_is_read = [], asyncio.Event()

        async def reader(name):
            async for _ in world.stream(name):
                if name == "a" and is_live:
                    await one_is_read.wait()
            read.append(name)
            one_is_read.set()

        await asyncio.gather(*map(reader, "ab"))
        return read, await world.ask(" ".join(read))

    is_live = True
    first = run(recordings.record("r"), program)
    is_live = False
    assert run(recordings.replay("r"), program) == run(recordings.record("r"), program) == first
    assert first[0] == ["b", "a"] and len(world.ran) == 3


def test_a_fork_from_the_middle_of_a_stream_replays(recordings, world):
    async def program():
        echoes = [await world.ask(item) async for item in world.stream("a")]
        return await asyncio.gather(*map(world.ask, echoes))

    run(recordings.record("r"), program)
    first = run(recordings.fork("r", "f", before=2), program)
    assert run(recordings.replay("f"), program) == first


def test_a_stream_that_timed_out_times_out_again(recordings, world):
    world.delays = {"slow": 60}

    async def program():
        read = []
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                async for item in world.stream("slow"):
                    read.append(item)
                    timeout.reschedule(asyncio.get_running_loop().time() + 0.01)
        return read, await world.ask("fallback")

    first = run(recordings.record("r"), program)
    assert run(recordings.replay("r"), program) == run(recordings.record("r"), program) == first
    assert first[0] == ["slow 0"] and world.ran == ["slow", "fallback"]


@pytest.mark.parametrize("is_handled", [True, False])
def test_a_call_that_timed_out_as_its_result_was_committed(recordings, world, is_handled):
    """If the program went on without the result, it does so again. Otherwise it now gets it."""
    timeouts = []

    @recorded(once=True)
    async def pay():
        timeouts[-1].reschedule(0)
        return world._result("paid")

    async def program():
        try:
            async with asyncio.timeout(0.05 if timeouts and is_handled else None) as timeout:
                timeouts.append(timeout)
                return await pay()
        except TimeoutError:
            if not is_handled:
                raise
        return await world.ask("fallback")

    with suppress(TimeoutError):
        run(recordings.record("r"), program)
    assert recordings.get("r").calls[0].result == "paid 0"
    fork = recordings.fork("r", "f", before=3 if is_handled else 2)
    blocks = recordings.record("r"), recordings.replay("r"), fork
    results = {run(block, program) for block in blocks}
    assert results == {"fallback 1" if is_handled else "paid 0"}
    assert world.ran.count("paid") == 1


def test_alike_calls_on_two_objects_at_once_are_warned_of(recordings, world):
    async def program(other, name):
        await asyncio.gather(world.ask("a"), other.ask(name))

    run(recordings.record("one object"), lambda: program(world, "a"))
    run(recordings.record("other arguments"), lambda: program(World(), "b"))
    with pytest.warns(RuntimeWarning, match="tells them apart"):
        run(recordings.record("r"), lambda: program(World(), "a"))


def test_a_cancelled_call_that_is_not_cancelled_again_is_run(recordings, world, impatient):
    async def program(timeout):
        with suppress(TimeoutError):
            await asyncio.wait_for(world.ask("slow"), timeout)
        await world.ask("next")

    world.delays = {"slow": 60}
    run(recordings.record("r"), lambda: program(0.02))
    world.delays = {}
    with pytest.raises(DivergenceError, match="cancelled"):
        run(recordings.replay("r"), lambda: program(60))
    run(recordings.record("r"), lambda: program(60))
    assert world.ran == ["next", "slow"]


@pytest.mark.parametrize("seed", range(12))
def test_trees_of_tasks_resume_after_failures_anywhere(recordings, world, seed):
    rng = random.Random(seed)

    async def branch(name):
        await asyncio.sleep(rng.random() / 500)
        first = await world.ask(name)
        if len(name) == 3:
            return first, await world.ask(f"after {first}")
        kinds = [branch, nested]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(kinds[n % 2](f"{name}{n}")) for n in range(3)]
        return first, [task.result() for task in tasks]

    nested = recorded(branch)
    names = ["t", *(f"t{a}{b}" for a in range(3) for b in ("", 0, 1, 2))]
    world.delays = {name: rng.random() / 200 for name in names}
    world.failing = {*rng.sample(names, 3)}
    result = None
    for _ in range(4):
        calls = [call for it in recordings.list() for call in it.calls]
        finished = {it.arguments["name"] for it in calls if it.status == "returned"}
        world.ran.clear()
        with suppress(OSError, ExceptionGroup):
            result = run(recordings.record("r"), lambda: branch("t"))
        assert finished.isdisjoint(world.ran)
    assert result and run(recordings.replay("r"), lambda: branch("t")) == result


@pytest.mark.parametrize("mode", ["record", "replay"])
def test_a_changed_call_among_others_is_named_and_not_run(recordings, world, mode, impatient):
    async def program(*names):
        await asyncio.gather(*map(world.ask, names))

    run(recordings.record("r"), lambda: program("one", "two", "three"))
    with pytest.raises(DivergenceError, match="was 'two', and is 'too'") as caught:
        run(getattr(recordings, mode)("r"), lambda: program("one", "too", "three"))
    assert caught.value.number == 2 and len(world.ran) == 3


def test_a_new_call_waits_for_a_task_that_pauses_between_its_calls(recordings, world, impatient):
    async def slow():
        await asyncio.sleep(0.3)
        await world.ask("late")

    async def quick(names):
        for name in names:
            await world.ask(name)

    async def program(names):
        await asyncio.gather(slow(), quick(names))

    run(recordings.record("r"), lambda: program("a"))
    run(recordings.record("r"), lambda: program("ab"))
    assert world.ran == ["a", "late", "b"]


@pytest.mark.parametrize("with_context", [False, True])
def test_a_pools_calls_are_recorded_resumed_and_replayed(recordings, world, with_context):
    names = [f"item {n}" for n in range(20)]
    world.delays = {name: random.Random(name).random() / 200 for name in names}
    world.failing = {"item 7"}

    def work(name):
        return world.do(world.do(name))

    def submit(pool, name):
        return pool.submit(*([copy_context().run] if with_context else []), work, name)

    def program():
        with ThreadPoolExecutor(4) as pool:
            futures = [submit(pool, name) for name in names]
        return [future.result() for future in futures]

    with pytest.raises(OSError), recordings.record("r"):
        program()
    with recordings.record("r"):
        first = program()
    with recordings.replay("r"):
        assert program() == first
    assert len(world.ran) == 41


def test_the_threads_of_a_recorded_call_are_not_missed_when_it_is_replayed(recordings, world):
    @recorded
    def outer():
        with ThreadPoolExecutor(2) as pool:
            return [*pool.map(world.do, "ab")]

    world.failing = {"b"}
    with pytest.raises(OSError), recordings.record("r"):
        outer()
    with recordings.record("r"):
        first = outer()
    with recordings.replay("r"):
        assert outer() == first
    assert sorted(world.ran) == [*"abb"]


def test_each_thread_and_task_has_its_own_recording(recordings, world):
    barrier = threading.Barrier(3)

    def in_a_thread(id):
        with recordings.record(id):
            barrier.wait()
            world.do(id)

    async def in_a_task(id):
        async with recordings.aio.record(id):
            await asyncio.to_thread(world.do, id)

    async def tasks():
        await asyncio.gather(*map(in_a_task, "cd"))
        await world.ask("in none")

    threads = [threading.Thread(target=in_a_thread, args=id) for id in "ab"]
    [thread.start() for thread in threads]
    barrier.wait()
    asyncio.run(tasks())
    [thread.join() for thread in threads]
    found = {it.id: [call.arguments["name"] for call in it.calls] for it in recordings.list()}
    assert found == {id: [id] for id in "abcd"}


def test_a_worker_whose_recording_cannot_be_known_is_not_passed_over(recordings, world):
    async def program(block):
        async with block("r"):
            await asyncio.get_running_loop().run_in_executor(None, world.do, "a")

    with pytest.warns(RuntimeWarning, match="asyncio.to_thread"):
        asyncio.run(program(recordings.aio.record))
    with pytest.raises(StateError, match=r"asyncio\.to_thread"):
        asyncio.run(program(recordings.aio.replay))
    assert world.ran == ["a"]


def test_a_task_that_outlives_its_block_is_refused(recordings, world):
    async def program():
        async with recordings.aio.record("r"):
            late = asyncio.Event()

            async def straggle():
                await late.wait()
                await world.ask("late")

            task = asyncio.create_task(straggle())
        late.set()
        await task

    with pytest.raises(StateError, match="has ended"):
        asyncio.run(program())
    assert world.ran == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_cannot_write_its_parents_recording(recordings, world):
    with recordings.record("r"):
        if not (pid := os.fork()):
            try:
                world.do("child")
            except StateError:
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        world.do("parent")
    assert len(recordings.get("r").calls) == 1


def test_many_tasks_share_commits_and_hold_no_threads(recordings, store, world):
    async def program():
        before, commits = threading.active_count(), store.metrics().commits
        results = await asyncio.gather(*(world.ask(str(n)) for n in range(500)))
        assert threading.active_count() < before + 5
        assert store.metrics().commits < commits + 250
        return results

    assert run(recordings.record("r"), program) == run(recordings.replay("r"), program)
