"""What a call costs on a distant server. MongoDB may take twice PostgreSQL's round trips."""

import contextlib
import random
import re
from functools import partial

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph

import eventstore
from eventstore.backends.server import view
from eventstore_projections import (
    Keys,
    Recordings,
    Retention,
    Sessions,
    StateManager,
    WorkQueue,
    recorded,
)
from eventstore_projections.langgraph import EventLogMemoryStore, EventLogSaver
from eventstore_projections.threads import Threads
from support.proxy import Proxy

# A connection's set-up, and MongoDB's watch over the server, are no part of a call.
_BESIDE = re.compile(rb"pg_backend_pid|SCRAM|^p...|^\0\0\0|topologyVersion|helloOk|sasl", re.S)


def round_trips_since(proxy, before):
    return sum(not _BESIDE.search(request) for request in proxy.requests[before:])


@pytest.fixture
def location(server, proxy):
    quiet = "&heartbeatFrequencyMS=600000" if server.scheme == "mongodb" else ""
    return proxy.route(server.location()) + quiet


@pytest.fixture
def store(location):
    with eventstore.open(location) as opened:
        yield opened
        assert opened.verify().ok


@pytest.fixture
def other(location, store):
    """As another process: it shares no connection and no cache."""
    with eventstore.open(f"{location}&pool_size=7") as opened:
        yield opened


@pytest.fixture
def at_most(server, proxy):
    @contextlib.contextmanager
    def counting(round_trips):
        before = len(proxy.requests)
        yield
        count = round_trips_since(proxy, before)
        assert 0 < count <= round_trips * (2 if server.scheme == "mongodb" else 1)

    return counting


def chat(saver):
    graph = StateGraph(MessagesState)
    graph.add_node("answer", lambda state: {"messages": [("ai", "An answer. " * 40)]})
    return graph.add_edge(START, "answer").compile(checkpointer=saver)


def talk(graph, thread, turns=1):
    config = {"configurable": {"thread_id": thread}}
    for _ in range(turns):
        graph.invoke({"messages": [("user", "A question? " * 20)]}, config)
    return config


@pytest.mark.parametrize(("keep_last", "round_trips"), [(None, 8), (2, 12)])
def test_a_turn(store, at_most, keep_last, round_trips):
    graph = chat(EventLogSaver(store, keep_last=keep_last))
    talk(graph, "t", 3)
    for _ in range(12):
        with at_most(round_trips):
            talk(graph, "t")


def test_reading_a_thread(store, other, at_most):
    graph, elsewhere = chat(EventLogSaver(store)), chat(EventLogSaver(other))
    config = talk(graph, "t", 20)
    with at_most(2):
        assert len(graph.get_state(config).values["messages"]) == 40
    for reader in (graph, elsewhere):
        with at_most(8):
            assert len(list(reader.get_state_history(config))) == 60
    with at_most(2):
        assert len(elsewhere.get_state(config).values["messages"]) == 40


@pytest.mark.parametrize("count", [22, 70])
def test_listing_threads(store, other, at_most, count):
    graph = chat(EventLogSaver(store))
    for n in range(count):
        talk(graph, f"t{n}")
    with at_most(6):
        assert [thread.checkpoints for thread in Threads(other).list()] == [3] * count


def test_saving_and_loading(store, other, at_most):
    state, elsewhere = StateManager(store), StateManager(other)
    for n in range(3):
        state.save_state("plain", n)
    state.save_state("brief", 2, ttl=60)
    with at_most(2):
        state.save_state("plain", 2)
    for key, round_trips in (("plain", 1), ("brief", 2)):  # a deadline needs the server's time
        with at_most(round_trips):
            assert elsewhere.load_state(key) == 2


@pytest.mark.parametrize("worker", ["store", "other"])
def test_a_claim(store, at_most, request, worker):
    queue, taking = WorkQueue(store, "q"), WorkQueue(request.getfixturevalue(worker), "q")
    for n in range(12):
        queue.submit(f"job {n}", n)
        with at_most(6) if n else contextlib.nullcontext():
            job = taking.claim(timeout=0)
        assert job.payload == n
        job.complete()


def test_a_session(store, at_most, tmp_path):
    for n in range(4):
        counting = at_most(20) if n else contextlib.nullcontext()
        with counting, Sessions(store).run("task", directory=tmp_path, quiet=True):
            pass
    assert (tmp_path / "PROGRESS.md").read_text().count("task") == 4


@pytest.mark.parametrize("count", [300, 900])
def test_many_keys(store, other, at_most, count):
    keys, points = Keys(store), []
    for version in range(2):
        store.atomically(
            lambda: store.append_many(
                eventstore.NewEvent(f"$key/default/k{n}", "$StateSaved", [version, f"{n} " * 300])  # noqa: B023
                for n in range(count)
            )
        )
        points.append(store.head)
    with at_most(20):
        assert len(Keys(other).restore(points[0])) == count
    if count > 300:  # the first to meet so many new events stores its indexes of them
        Retention().prune(store)
    with at_most(20):
        assert Retention(keep_versions=1).prune(store)["superseded"].events == 2 * count
    assert keys.load("k7") == [0, "7 " * 300]
    with at_most(20):
        assert Keys(other).erase_namespace("default").events == count


def saved_keys(store, count):
    for version in range(2):
        store.append_many(
            eventstore.NewEvent(f"$key/default/k{n}", "$StateSaved", [version, f"{n} " * 600])
            for n in range(count)
        )


def saved_threads(store, count):
    saver = EventLogSaver(store)
    for n in range(count):
        config = {"configurable": {"thread_id": f"t{n}", "checkpoint_ns": ""}}
        for step in range(2):
            config = saver.put(config, empty_checkpoint(), {"step": step}, {})


def saved_recordings(store, count):
    store.append_many(
        eventstore.NewEvent(f"$recording/r{n}", type)
        for n in range(count)
        for type in ("$RecordingBegan", "$RecordingEnded")
    )


def saved_memories(store, count):
    for n in range(count):
        EventLogMemoryStore(store).put(("users", str(n)), "name", {"n": n})


def saved_jobs(store, count):
    queue = WorkQueue(store, "q")
    for n in range(count):
        queue.submit(f"job {n}")
        queue.claim().complete()


def saved_conversations(store, count):
    roots = ("$conversation", "$claude/project", "$adk/app/user", "$adk-user/app")
    names = [f"{root}/c{n}" for root in roots for n in range(count)]
    store.append_many(eventstore.NewEvent(name, "T") for name in 2 * names)


def pruned(**limits):
    return lambda store: sum(it.events for it in Retention(limits=limits).prune(store).values())


def listed(items):
    return lambda store: len([*items(store)])


IDLE = 1e-6
MANY = {  # how to fill a store, what to do with it, and that call's answer for each thing
    "diff": (saved_keys, listed(lambda store: Keys(store).diff(store.head // 2)), 1),
    "preview": (saved_keys, listed(lambda store: Keys(store).preview_restore(store.head // 2)), 1),
    "list recordings": (saved_recordings, listed(lambda store: Recordings(store).list()), 1),
    "idle recordings": (saved_recordings, pruned(recordings_idle_for=IDLE), 2),
    "list checkpoints": (saved_threads, listed(lambda store: EventLogSaver(store).list(None)), 2),
    "old checkpoints": (saved_threads, pruned(keep_thread_checkpoints=1), 1),
    "idle threads": (saved_threads, pruned(threads_idle_for=IDLE), 2),
    "idle memories": (saved_memories, pruned(memories_idle_for=IDLE), 1),
    "ended jobs": (saved_jobs, pruned(jobs_older_than=IDLE), 3),
    "idle conversations": (saved_conversations, pruned(conversations_idle_for=IDLE), 7),
}


@pytest.mark.parametrize("case", MANY)
def test_round_trips_do_not_follow_the_number_of_things(server, proxy, tmp_path, case):
    fill, call, each = MANY[case]
    made = {}
    for count in (6, 30):
        with eventstore.open(tmp_path / str(count)) as local:
            local.atomically(partial(fill, local, count))
            local.backup(location := server.location())
        with eventstore.open(proxy.route(location)) as store:
            before = len(proxy.requests)
            assert call(store) == each * count
            made[count] = round_trips_since(proxy, before)
    assert made[30] - made[6] < 12  # the pages of a long read, or a search by time, may add a few


def test_sweeping_the_pieces_of_many_streams(store, at_most, monkeypatch):
    monkeypatch.setattr(view, "_FIRST_KEYS_PAGE", 12)  # which only the first stream fills
    rng, names = random.Random(0), [f"$own/s{n}" for n in range(40)]
    sizes = dict.fromkeys(names, 3000) | {names[0]: 100_000}
    for _ in range(2):
        store.append_many(eventstore.NewEvent(it, "T", rng.randbytes(sizes[it])) for it in names)
    store.prune(lambda _: range(1, len(names) + 1))
    with at_most(20):
        store._orphans._sweep()
    usage = store.usage()
    assert all(sizes[it] < usage[it].stored_bytes < 1.5 * sizes[it] for it in names)


def test_a_lone_writer_appends_in_one_round_trip(postgresql):
    with Proxy(postgresql) as proxy, eventstore.open(proxy.route(postgresql.location())) as store:
        for n in range(10):
            before = len(proxy.requests)
            store.append("s", "T", [f"{each} " * 100 for each in range(n + 5)])
        assert len(proxy.requests) == before + 1


def test_a_recorded_call(store, server, at_most):
    recordings = Recordings(store, lease=3600)
    ask = recorded(name="ask")(lambda said: {"content": f"Answer {len(said)}. " * 40})

    def turns(said, count):
        for _ in range(count):
            said.append(ask(said))

    with recordings.record("r"):
        turns(said := [], 40)
        with at_most(10 * (3 if server.scheme == "mongodb" else 2)):
            turns(said, 10)
    with at_most(6), recordings.replay("r"):
        turns([], 50)
