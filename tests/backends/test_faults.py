"""Lost connections, stalled clients and killed servers."""

import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

import eventstore
from eventstore import StorageError, VersionConflictError
from eventstore.backends import open_backend
from support.proxy import Proxy
from support.servers import Mongo, Postgres, running

forks = multiprocessing.get_context("fork")

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork")]


def data_of(store):
    return [event.data for event in store.read("s")]


def lose_outcome(server, proxy, message):
    """MongoDB's driver asks a second time by itself."""
    proxy.lose(*[message] * (2 if server.scheme == "mongodb" else 1))


@pytest.mark.parametrize(("message", "runs"), [("request", 2), ("reply", 1)])
def test_a_commit_that_is_cut_happens_once(server, proxy, message, runs):
    events = []
    with eventstore.open(proxy.route(server.location()) + "&stall_timeout=1") as store:
        lose_outcome(server, proxy, message)
        store.atomically(lambda: events.append(store.append("s", "T", "once")))
        assert proxy.cuts and len(events) == runs
        assert list(store.read()) == events[-1:]


def test_an_event_that_is_erased_before_its_commit_is_settled_stays_erased(server, proxy):
    location = server.location()

    def lose_reply_and_go_down():
        threading.Thread(target=erase_and_come_up).start()
        proxy.on_commit, proxy.is_down = lambda: None, True
        return "reply"

    def erase_and_come_up():
        other.wait(0, 30)
        other.erase("s")
        proxy.is_down = False

    with eventstore.open(proxy.route(location)) as store, eventstore.open(location) as other:
        proxy.on_commit = lose_reply_and_go_down
        assert store.append("s", "T", "secret").offset == 1
        assert (data_of(store), store.head) == ([], 2)


def test_users_code_never_sees_a_lost_connection(server, proxy):
    runs, caught = itertools.count(1), []

    def work():
        store.append("s", "T", run := next(runs))
        if run == 1:
            proxy.cut_all()
        try:
            other.atomically(lambda: other.append("s", "T", (store.streams(), run)))
        except Exception as error:
            caught.append(error)

    location = proxy.route(server.location()) + "&stall_timeout=1"
    with eventstore.open(location) as store, eventstore.open(server.location()) as other:
        store.atomically(work)
        last_run = 2 if server.scheme == "postgresql" else next(runs) - 1  # MongoDB may resume
        assert (data_of(store), data_of(other), caught) == ([last_run], [(["s"], last_run)], [])


def test_giving_up_says_whether_the_write_may_have_happened(server, proxy):
    def lose_reply_and_go_down():
        proxy.on_commit, proxy.is_down = lambda: None, True
        return "reply"

    quick = "&serverSelectionTimeoutMS=700" if server.scheme == "mongodb" else ""
    with eventstore.open(f"{proxy.route(server.location())}&retry_timeout=0.2{quick}") as store:
        proxy.on_commit = lose_reply_and_go_down
        with pytest.raises(StorageError, match="unknown whether the write was committed"):
            store.append("s", "T", 1, id="first")
        with pytest.raises(StorageError, match=r"Gave up.*Check the server, and retry\.$"):
            store.append("s", "T", 2)
        proxy.is_down = False
        wait_for(lambda: store.append("s", "T", 1, id="first"))
        assert data_of(store) == [1]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with contextlib.suppress(StorageError):
            if condition():
                return
        time.sleep(0.02)
    pytest.fail("it never happened")


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_a_stalled_or_killed_writer_loses_the_lock(server, fate):
    runs = itertools.count()

    def stall():
        store.append("s", "T", "child")
        assert "child" in data_of(store)
        if not next(runs):
            os.kill(os.getpid(), fate)

    with eventstore.open(server.location() + "&stall_timeout=1") as store:
        child = forks.Process(target=store.atomically, args=[stall])
        child.start()
        try:
            os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            started = time.monotonic()
            store.append("s", "T", "parent")
            assert time.monotonic() - started < 30  # sooner than MongoDB would see to it
        finally:
            os.kill(child.pid, signal.SIGCONT)
            child.join()
        assert data_of(store) == (["parent", "child"] if fate == signal.SIGSTOP else ["parent"])


def test_a_child_forked_within_a_transaction_leaves_it_alone(server):
    def work():
        store.append("s", "T", "parent")
        child = forks.Process(target=lambda: os._exit(10 + store.head))
        child.start()
        child.join()
        return child.exitcode

    with eventstore.open(server.location()) as store:
        assert store.atomically(work) == 10
        assert data_of(store) == ["parent"]


def test_a_commit_elsewhere_ends_a_wait_even_after_the_listener_was_cut(server, proxy):
    location, is_done = server.location(), threading.Event()

    def write():
        while not is_done.wait(0.1):
            store.append("s", "T")

    with (
        eventstore.open(location) as store,
        contextlib.closing(open_backend(proxy.route(location), readonly=True)) as backend,
    ):
        writer = threading.Thread(target=write)
        writer.start()
        started = time.monotonic()
        for _ in range(2):
            for _ in range(5):
                backend.wait(2**60, 30)
            proxy.cut_all()
        is_done.set()
        writer.join()
        assert time.monotonic() - started < 30
        backend.wait(2**60, 0.5)
        backend.wait(2**60, 0.5)
        started = time.monotonic()
        backend.wait(2**60, 0.3)
        assert time.monotonic() - started >= 0.3


def test_times_are_the_servers(server):

    program = (
        "import datetime, sys, time\n"
        "class Wrong(datetime.datetime):\n"
        "    now = classmethod(lambda cls, tz=None: cls(2001, 1, 1, tzinfo=tz))\n"
        "import eventstore, eventstore.backends.server.backend\n"
        "import eventstore.backends.server.postgres, eventstore.backends.server.mongo\n"
        "for name, module in list(sys.modules.items()):\n"
        "    if name.startswith('eventstore.backends') and hasattr(module, 'datetime'):\n"
        "        module.datetime = Wrong\n"
        "time.time = lambda: 1e9\n"
        "store = eventstore.open(sys.argv[1])\n"
        "store.append('s', 'T', store.now())\n"
    )
    subprocess.run([sys.executable, "-c", program, location := server.location()], check=True)
    with eventstore.open(location) as store:
        event = store.last("s")
    assert datetime.now(UTC) - timedelta(minutes=5) < event.data <= event.time <= datetime.now(UTC)


def test_a_connection_that_was_made_while_mongodb_started_is_not_kept(mongodb):
    """The moment is too short to hit, so the connections are marked as their handshake would."""
    with eventstore.open(mongodb.location() + "&retry_timeout=20") as store:
        store.append("s", "T")
        (server,) = store._log.backend._database.driver.client._topology._servers.values()
        assert server.pool.conns
        for connection in server.pool.conns:
            connection.supports_sessions = False
        assert store.append("s", "T").version == 2


def write_until(location, name, is_over, results):
    acknowledged = []
    with eventstore.open(location) as store:
        while not is_over.value:
            acknowledged.append(store.append(name, "T", len(acknowledged)))
            time.sleep(0.01)
    results.put((name, [(event.offset, event.hash) for event in acknowledged]))


def follow_to_the_end(location, results):
    with eventstore.open(location, readonly=True) as store:
        events = itertools.takewhile(lambda event: event.stream != "end", store.subscribe())
        results.put(("subscriber", [(event.offset, event.hash) for event in events]))


@pytest.mark.parametrize("kind", [Postgres, Mongo])
def test_eight_writers_and_a_subscriber_through_cuts_and_a_crash(kind):
    names, rng = [f"writer-{n}" for n in range(8)], random.Random(0)
    is_over, results = forks.RawValue("b"), forks.Queue()
    with running(kind()) as server, Proxy(server) as proxy:
        location = server.location()
        routed = proxy.route(location) + "&stall_timeout=1&retry_timeout=120"
        with eventstore.open(location + "&retry_timeout=120") as store:
            jobs = [(write_until, [routed, name, is_over, results]) for name in names]
            jobs.append((follow_to_the_end, [routed, results]))
            children = [forks.Process(target=job, args=arguments) for job, arguments in jobs]
            try:
                for child in children:
                    child.start()
                wait_for(lambda: len(store.streams()) == len(names))
                proxy.on_commit = lambda: rng.choices([None, "request", "reply"], [15, 1, 4])[0]
                wait_for(lambda: proxy.cuts >= 20)
                server.kill()
                server.start()
                cuts, versions = proxy.cuts, {name: store.version(name) for name in names}
                wait_for(lambda: proxy.cuts >= cuts + 20)
                wait_for(lambda: all(store.version(name) > versions[name] for name in names))
                is_over.value = True
                seen = dict(results.get(timeout=120) for _ in names)
                head = store.append("end", "T").offset - 1
                seen.update([results.get(timeout=120)])
            finally:
                for child in filter(forks.Process.is_alive, children):
                    child.kill()
                    child.join()
            log = [(event.offset, event.hash) for event in store.read(until=head)]
            assert seen.pop("subscriber") == log
            assert sorted(itertools.chain(*seen.values())) == log
            for name in names:
                assert [event.data for event in store.read(name)] == list(range(len(seen[name])))
            assert store.verify().ok


def count_in_bursts(store, seed, returned, results):
    """After each pause another process may have written, and within a burst this one is alone."""
    rng, counted, stale = random.Random(seed), [], 0
    while len(counted) < 10:
        at_least, last = returned.value, store.last("$own/count")
        stale += last.data[0] < at_least
        with contextlib.suppress(VersionConflictError):
            value = [last.data[0] + 1, *last.data[1:]]
            store.append("$own/count", "T", value, expected_version=last.version)
            counted.append(value[0])
            returned.value = value[0]
        if rng.random() < 0.2:
            store.prune(lambda _: [*store.offsets("$own/count")][:-1])
            store.erase(offsets=[store.append("$own/other", "T", last.data).offset])
            time.sleep(rng.uniform(0, 0.1))
    store.close()
    results.put((counted, stale))


@pytest.mark.slow
def test_forked_writers_lose_no_update_through_cuts_and_removals(server, proxy):
    rng, returned, results = random.Random(0), forks.RawValue("i"), forks.Queue()
    with eventstore.open(proxy.route(server.location()) + "&stall_timeout=1") as store:
        for _ in range(3):  # so that each child inherits what a lone writer remembers
            store.append("$own/count", "T", [0, *(f"{n} " * 200 for n in range(20))])
        proxy.on_commit = lambda: rng.choices([None, "request", "reply"], [40, 1, 5])[0]
        children = [
            forks.Process(target=count_in_bursts, args=[store, seed, returned, results])
            for seed in range(3)
        ]
        try:
            for child in children:
                child.start()
            counted, stale = zip(*[results.get(timeout=120) for _ in children], strict=True)
        finally:
            for child in filter(forks.Process.is_alive, children):
                child.kill()
                child.join()
        assert sorted(itertools.chain(*counted)) == [*range(1, 31)] and not any(stale)
        assert proxy.cuts and store.last("$own/count").data[0] == 30
        assert store.verify().ok
