"""The ways in which a program on plain LMDB loses a write, hangs or crashes."""

import asyncio
import contextlib
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import eventstore
from eventstore import NewEvent
from eventstore.backends.lmdb import environment as _environment
from eventstore_projections import StateManager
from support.faults.children import Child, DiedError, forked, fresh

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")

MIB = 1 << 20


def assert_holds(store, told):
    assert told
    assert list(store.events_at(event.offset for event in told)) == told


@contextlib.contextmanager
def writing(store, threads=1):
    """Threads append until the block ends, or the store is closed. Yields what they were told."""
    told, is_over = [], threading.Event()

    def write():
        with contextlib.suppress(eventstore.StoreClosedError):
            while not is_over.is_set():
                told.append(store.append("background", "T", len(told)))

    with ThreadPoolExecutor(threads) as pool:
        writers = [pool.submit(write) for _ in range(threads)]
        try:
            while len(told) < threads and not writers[0].done():
                time.sleep(0.001)
            yield told
        finally:
            is_over.set()
    for writer in writers:
        writer.result()


def in_one_view(store, work):
    """No public call stays in a read transaction while it runs its caller's code."""
    return store._log.read(lambda _: work())


def append_to(path, count):
    with eventstore.open(path) as store:
        return [store.append("other", "T", n).offset for n in range(count)]


# Closing and opening


def test_closing_under_load(path):
    for _ in range(20):
        store = eventstore.open(path)
        with writing(store, threads=6) as told:
            store.close()
        with eventstore.open(path, readonly=True) as reopened:
            assert_holds(reopened, told)
            assert reopened.head == max(event.offset for event in told)


def test_a_transaction_that_lmdb_dropped_is_not_acknowledged(store):
    def work():
        store.append("lost", "T")
        store._log.backend._environment.lmdb.close()  # which the rwlock exists to prevent

    with pytest.raises(eventstore.StorageError):
        store.atomically(work)
    assert store.append("next", "T").offset == 1


def test_opening_twice_and_through_a_link_while_a_thread_writes(store, path, tmp_path):
    (tmp_path / "link").symlink_to(path)
    with writing(store) as told:
        for location in [path, tmp_path / "link"] * 5:
            with eventstore.open(location) as again:
                told.append(again.append("again", "T"))
    assert_holds(store, told)


# Copying an open store

APPENDING = """
import sys, eventstore
store = eventstore.open(sys.argv[1])
print("about to append", flush=True)
store.append("other", "T")
"""


def test_writers_still_take_turns_after_a_copytree(store, path, tmp_path):
    """A process that finds none of LMDB's locks held resets them, and so would not wait."""

    def hold():
        held = store.append("held", "T")
        shutil.copytree(path, tmp_path / "copy")
        other = subprocess.Popen([sys.executable, "-c", APPENDING, path], stdout=subprocess.PIPE)
        processes.enter_context(other)
        assert other.stdout.readline() == b"about to append\n"
        with contextlib.suppress(subprocess.TimeoutExpired):
            other.wait(1)
        assert other.returncode is None, "the other writer did not wait"
        return held, other

    with contextlib.ExitStack() as processes:
        held, other = store.atomically(hold)
        assert other.wait(60) == 0
    assert_holds(store, [held])
    assert [event.stream for event in store.read()] == ["held", "other"]


def churn(path):
    with eventstore.open(path) as store:
        store.erase("kept")
        for _ in range(30):
            store.append("other", "T", os.urandom(4000))


@linux
def test_a_reader_keeps_its_view_after_a_copytree(store, path, tmp_path):
    """The other process looks for dead readers as it opens, and then reuses pages."""
    events = store.append_many(NewEvent("kept", "T", n) for n in range(200))

    def read():
        fresh(churn, path)
        with contextlib.suppress(eventstore.EventStoreError):
            return list(store.read()) == events

    def copy_and_read():
        assert store.head == 200
        shutil.copytree(path, tmp_path / "copy")
        return in_one_view(store, read)

    has_kept_it = False
    with contextlib.suppress(DiedError):
        has_kept_it = forked(copy_and_read)
    assert has_kept_it, "the reader lost its view"


def test_a_write_at_the_last_moment_of_a_compaction_is_kept(store, monkeypatch):
    """That is when it has copied all, and moves the new generation into the folder."""
    rename, may_write = os.rename, multiprocessing.Event()

    def write():
        may_write.wait()
        return store.append("late", "T")

    def slowly(*arguments):
        may_write.set()
        time.sleep(0.5)
        return rename(*arguments)

    store.append("early", "T")
    with Child(write) as writer:
        monkeypatch.setattr(os, "rename", slowly)
        store.compact()
        event = writer.result()
    assert store.last("late") == event, "the late write is lost"


# Forks


def test_forks_while_other_threads_write_wait_and_open(store, tmp_path):
    def open_another():
        time.sleep(0.005)
        eventstore.open(tmp_path / "another").close()

    def meanwhile():
        while not is_over.is_set():
            store.atomically(open_another)
            store.wait(store.head, timeout=0.01)

    def run():
        with writing(store, threads=2) as told, ThreadPoolExecutor() as pool:
            busy = pool.submit(meanwhile)
            for _ in range(20):
                told.append(forked(store.append, "child", "T"))
            is_over.set()
            busy.result()
        return told

    is_over = threading.Event()
    told = forked(run, timeout_seconds=60)
    assert_holds(store, told)
    assert store.head == len(told)  # no child repeated a write that it inherited


def test_a_child_forked_inside_a_transaction_has_no_part_in_it(store):
    def in_child():
        with pytest.raises(eventstore.StoreClosedError):
            store.append("child", "T")

    def work():
        store.append("before", "T")
        forked(in_child)
        store.append("after", "T")

    store.atomically(work)
    assert store.streams() == ["after", "before"]


def test_ctrl_c_while_a_fork_waits(store):
    """Python forks all the same, so the child inherits another thread's transaction."""

    def hold():
        store.append("held", "T")
        is_inside.set()
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        is_done.wait()

    def in_child():
        with pytest.raises(eventstore.StoreClosedError):
            store.last("held")

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with ThreadPoolExecutor() as pool:
            pool.submit(store.atomically, hold)
            is_inside.wait()
            try:
                forked(in_child)
            finally:
                is_done.set()
        return store.append("after", "T").offset

    is_inside, is_done = threading.Event(), threading.Event()
    assert forked(run) == 2


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_while_a_thread_writes(store, path, method):
    code = f"import eventstore; eventstore.open({str(path)!r}).append('other', 'T')"
    with writing(store) as told, multiprocessing.get_context(method).Pool(2) as pool:
        pool.starmap(exec, [(code, {})] * 10)
    assert_holds(store, told)
    assert store.version("other") == 10


# Readers


def read_at_once(store, readers, meanwhile):
    everyone = threading.Barrier(readers + 1)

    def read():
        everyone.wait(60)
        everyone.wait(60)
        return store.head

    with ThreadPoolExecutor(readers) as pool:
        heads = [pool.submit(in_one_view, store, read) for _ in range(readers)]
        everyone.wait(60)
        try:
            meanwhile()
        finally:
            everyone.wait(60)
    return [head.result() for head in heads]


def test_200_readers_at_once(store):
    store.append("user", "T")
    assert read_at_once(store, 200, lambda: store.append("user", "T")) == [1] * 200


def kill_readers(store, threads):
    """This process has the files open meanwhile, so that nothing resets the table of readers."""

    def read():
        has_reopened.wait()
        read_at_once(store, threads, lambda: os.kill(os.getpid(), signal.SIGKILL))

    has_reopened = multiprocessing.Event()
    with Child(read) as child, pytest.raises(DiedError, match="SIGKILL"):
        store.append("user", "T")
        has_reopened.set()
        child.result()


def test_a_killed_reader_does_not_make_the_file_grow(store):
    kill_readers(store, threads=1)
    for n in range(600):
        store.append("user", "T", n)
    assert store.size_bytes < 6 * MIB  # they are looked for every 128 commits


def test_killed_readers_that_have_every_slot_are_cleared(path, monkeypatch):
    monkeypatch.setattr(_environment, "_MAX_READERS", 8)
    with eventstore.open(path) as store:
        kill_readers(store, threads=8)
        assert store.head == 1


def test_readers_wait_for_a_slot(path, monkeypatch):
    monkeypatch.setattr(_environment, "_MAX_READERS", 4)
    with eventstore.open(path) as store, ThreadPoolExecutor(12) as pool:
        reads = [pool.submit(in_one_view, store, lambda: time.sleep(0.05)) for _ in range(12)]
        assert [read.result() for read in reads] == [None] * 12


def test_a_reader_that_gets_no_slot_gives_up(path, monkeypatch):
    def read_in_vain():
        started = time.monotonic()
        with pytest.raises(eventstore.StorageError, match="too many readers"):
            store.last("user")
        assert 1 < time.monotonic() - started < 30

    monkeypatch.setattr(_environment, "_MAX_READERS", 4)
    with eventstore.open(path) as store:
        event = store.append("user", "T")
        assert read_at_once(store, 4, read_in_vain) == [1] * 4
        assert store.last("user") == event


def test_a_paused_iterator_pins_no_space(store):
    store.append_many(NewEvent("user", "T", n) for n in range(100))
    paused = store.read()
    next(paused)
    for n in range(300):
        store.append("user", "T", n)
    assert store.size_bytes < MIB
    assert len(list(paused)) == 99


# The map


def fill_the_address_space(path):
    store, told = eventstore.open(path), []
    store.append("big", "T", os.urandom(MIB))
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 50 * MIB, resource.RLIM_INFINITY))
    with pytest.raises(eventstore.StorageError, match="ulimit -v"):
        while len(told) < 200:
            told.append(store.append("big", "T", os.urandom(MIB)).offset)
    assert store.head == told[-1]
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    size_bytes = store.size_bytes
    assert store.append("big", "T", os.urandom(MIB)).offset == told[-1] + 1
    return size_bytes


@linux
def test_a_store_grows_as_far_as_an_address_limit_lets_it(store, path):
    assert forked(fill_the_address_space, path) > 80 * MIB  # the first map has 64, and 128 is over


def test_growth_from_several_processes(path):
    def grow(name):
        with writing(store) as told:
            told += [store.append(name, "T", os.urandom(3 * MIB)) for _ in range(8)]
        return told

    with eventstore.open(path) as store, contextlib.ExitStack() as stack:
        children = [stack.enter_context(Child(grow, name)) for name in "abc"]
        assert store.head >= 0  # it now has a map of its own, which the others outgrow
        told = [event for child in children for event in child.result()]
        assert_holds(store, told)
        assert (store.head, store.verify().ok) == (len(told), True)
        assert store.size_bytes > 72 * MIB  # the first map has 64


# Permissions


def test_a_read_only_folder(path):
    def use():
        os.chdir(path)
        if os.getuid() == 0:  # whom no mode binds
            os.chroot(path)
            os.setuid(65534)
        with eventstore.open(".") as store:
            with pytest.raises(eventstore.StorageError, match="permissions"):
                store.append("user", "T")
            return store.head, store.verify().ok

    append_to(path, 3)
    entries = [path, *path.rglob("*")]
    for entry in entries:
        entry.chmod(0o555)
    try:
        assert forked(use) == (3, True)
    finally:
        for entry in entries:
            entry.chmod(0o700)


# Cancelling and exiting


def test_a_cancelled_append_happens_once_or_not_at_all(path):
    """It is cancelled before it starts, as it starts, or while it waits for the write lock."""

    async def cancel(number):
        task = asyncio.ensure_future(store.aio.append(f"s{number}", "T", number, id=str(number)))
        if number % 4:
            await asyncio.sleep([0, 0.0002, 0.02][number % 4 - 1])
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.wait_for(task, 30)  # with the lock still held

    def hold():
        is_held.set()
        may_go.wait()

    async def cancel_all():
        holder = asyncio.ensure_future(asyncio.to_thread(store.atomically, hold))
        try:
            await asyncio.to_thread(is_held.wait)
            for number in range(40):
                await cancel(number)
            assert store.head == 0
        finally:
            may_go.set()
        await holder
        await store.aio.append("afterwards", "T")

    async def retry_all():
        return [await store.aio.append(f"s{n}", "T", n, id=str(n)) for n in range(40)]

    is_held, may_go = threading.Event(), threading.Event()
    with eventstore.open(path) as store:
        asyncio.run(cancel_all())
    with eventstore.open(path) as store:
        assert store.verify().ok
        went_on = [event for event in store.read() if event.stream != "afterwards"]
        assert len(went_on) == store.head - 1
        assert all((event.stream, event.version) == (f"s{event.data}", 1) for event in went_on)
        assert all(event.data % 4 for event in went_on), "one that never started was written"
        retried = asyncio.run(retry_all())
        assert [retried[event.data] for event in went_on] == went_on
        assert store.head == 41


def test_an_append_that_is_never_awaited_is_not_dropped_in_silence(store):
    with pytest.warns(RuntimeWarning, match="aio.append was never awaited"):
        store.aio.append("user", "T")


BUFFERING = """
import sys, threading
from eventstore_projections import StateManager
persistence = {"async_writes": True, "flush_interval": 3600}
state = StateManager({"data_dir": sys.argv[1], "persistence": persistence})
def write_for_ever():
    while True:
        state.store.append("background", "T")
threading.Thread(target=write_for_ever, daemon=True).start()
state.save_state("key", "buffered")
"""


@pytest.mark.parametrize("ending", ["", "sys.exit(3)", "raise KeyboardInterrupt"])
def test_buffered_writes_survive_the_interpreters_exit(store, path, ending):
    command = [sys.executable, "-c", BUFFERING + ending, path]
    done = subprocess.run(command, capture_output=True, timeout=60)
    assert done.returncode in (0, 3, -signal.SIGINT), done.stderr
    with StateManager(store) as state:
        assert state.load_state("key") == "buffered"
