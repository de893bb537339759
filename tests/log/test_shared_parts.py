"""What exists once for all: the cache, the scheduler, the process's hooks and the errors."""

import asyncio
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path

import pytest

import eventstore
import eventstore_projections
from eventstore.toolkit import Aio, background_task, cache_section
from eventstore_projections import WorkQueue

SOURCES = [
    file
    for package in (eventstore, eventstore_projections)
    for file in Path(package.__file__).parent.rglob("*.py")
]


def test_a_full_cache_drops_only_what_was_used_longest_ago():
    with eventstore.open(cache_bytes=100_000) as store:
        one, other = cache_section(store), cache_section(store)
        one.put("in use", "kept", 1000)
        for n in range(1000):
            other.put(n, n, 1000)
            assert one.get("in use") == "kept"
            assert store.metrics().cache_bytes <= 100_000
        assert (other.get(0), other.get(950), one.get(950)) == (None, 950, None)
        other.put("too large", 0, 100_001)
        assert other.get(950) == 950
        other.clear()
        assert one.get("in use") == "kept"
        assert store.metrics().cache_bytes < 2000


class Counter:
    def __init__(self, work=lambda: None):
        self.calls, self._work = threading.Semaphore(0), work

    def count(self):
        self.calls.release()
        self._work()


def test_a_task_repeats_though_it_fails_or_another_is_stuck(store):
    released = threading.Event()
    stuck, failing = Counter(released.wait), Counter(lambda: 1 / 0)
    background_task(store, stuck.count, 0).run_if_due()
    background_task(store, failing.count, 0.001).repeat()
    assert all(failing.calls.acquire(timeout=20) for _ in range(3))
    released.set()


def test_closing_lets_a_sweep_end_and_starts_no_other(path):
    with eventstore.open(path) as store:
        slow = Counter(lambda: (time.sleep(0.1), store.append("swept", "T")))
        task = background_task(store, slow.count, 3600)
        task.run_if_due()
        task.run_if_due()
    with eventstore.open(path) as store:
        assert store.head == 1


def test_leases_that_are_kept_alive_take_no_thread_each(store):
    queue, before = WorkQueue(store, "q"), threading.active_count()

    def hold(count):
        queue.submit(str(count))
        with queue.claim(lease=3600).kept_alive():
            return hold(count - 1) if count else threading.active_count()

    assert hold(50) <= before + 1


def test_a_task_goes_on_after_the_main_thread_has_ended(path):
    program = f"""
import threading, eventstore
from eventstore.toolkit import background_task
store, done = eventstore.open({str(path)!r}), threading.Event()
background_task(store, done.set, 0.2).repeat()
threading.Thread(target=lambda: print(done.wait(20))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"


def test_async_with_enters_in_a_thread_and_shares_context_variables():
    name, threads = ContextVar("name", default="outside"), []

    class Room:
        @contextmanager
        def visit(self):
            threads.append(threading.current_thread())
            token = name.set("inside")
            try:
                yield "key"
            except KeyError:
                pass
            finally:
                name.reset(token)

    async def main():
        async with Aio(Room()).visit() as key:
            seen = [key, name.get()]
            raise KeyError
        return [*seen, name.get()]

    assert asyncio.run(main()) == ["key", "inside", "outside"]
    assert threads != [threading.current_thread()]


@pytest.mark.parametrize("call", ["register_at_fork", "Thread(", "os.replace(", "flock"])
def test_only_the_os_folder_calls(call):
    pattern = re.compile(rf"\b(os|threading|fcntl)\.{re.escape(call.removeprefix('os.'))}")
    assert {file.parent.name for file in SOURCES if pattern.search(file.read_text())} == {"_os"}


def test_every_error_that_can_reach_a_user_is_exported():
    exported = set()
    for name in ("eventstore", "eventstore_projections", "eventstore_projections.threads"):
        exported.update(import_module(name).__all__)
    classes = (re.findall(r"^class ([A-Z]\w*)\(.*Error\b", f.read_text(), re.M) for f in SOURCES)
    assert {name for found in classes for name in found} <= exported
