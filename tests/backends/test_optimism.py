"""What is read without a snapshot, or written without the lock, is as right as any other."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import eventstore
from eventstore import NewEvent, VersionConflictError
from eventstore.backends.server.clock import Clock
from eventstore.toolkit import read_each, read_together
from eventstore_projections.langgraph import EventLogSaver
from eventstore_projections.threads._index import ThreadIndex
from support.graphs import chat, config, say
from support.proxy import Proxy


@pytest.fixture
def proxy(postgresql):
    with Proxy(postgresql) as relay:
        yield relay


@pytest.fixture
def stores(postgresql, proxy):
    """One that has written alone for a while, and another that shares nothing with it."""
    location = postgresql.location()
    with eventstore.open(proxy.route(location)) as lone, eventstore.open(location) as other:
        for n in range(3):
            lone.append("s", "T", n)
        yield lone, other
        assert other.verify().ok


def test_a_lone_writer_notices_another(stores):
    lone, other = stores
    other.append("s", "T", "other")
    with pytest.raises(VersionConflictError):
        lone.append("s", "T", "lost", expected_version=3)
    assert [lone.append("s", "T", n).version for n in range(3)] == [5, 6, 7]
    other.append("s", "T", "other")
    assert lone.append("s", "T", "refused by what it remembers", expected_version=8).version == 9


def test_a_piece_that_another_has_erased_is_put_again(stores):
    (lone, other), value = stores, [f"{n} " * 200 for n in range(50)]
    for _ in range(3):
        lone.append("s", "T", value)
    other.erase("s")
    assert lone.append("s", "T", value).version == 1
    assert other.last("s").data == value


@pytest.mark.parametrize("message", ["request", "reply"])
def test_a_commit_that_is_cut_happens_once(stores, proxy, message):
    lone, other = stores
    proxy.lose(message)
    event = lone.append("s", "T", "once")
    assert proxy.cuts == 1 and list(other.read(after=3)) == [event]


def test_a_commit_that_arrives_after_it_was_given_up_does_nothing(stores, proxy, postgresql):
    lone, other = stores
    proxy.lose("request")
    lone.append("s", "T", "once")
    late = next(it for it in reversed(proxy.requests) if b"pg_sleep" in it)
    with postgresql.connect() as connection:
        connection.execute(late[5:-1])
    assert [event.data for event in other.read(after=3)] == ["once"]


def test_an_event_is_stamped_between_the_times_read_around_it(stores):
    lone, other = stores
    for _ in range(50):
        before = other.now()
        assert before < lone.append("s", "T").time <= other.now()


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_clock_that_has_jumped_stamps_nothing(stores, monkeypatch, hours):
    (lone, other), estimate = stores, Clock.latest_possible
    monkeypatch.setattr(Clock, "latest_possible", lambda it: estimate(it) + timedelta(hours=hours))
    before = other.now()
    assert before < lone.append("s", "T").time <= other.now()


def test_reads_that_a_commit_comes_between_see_one_moment(stores):
    (lone, other), runs = stores, []

    def read_both():
        runs.append(first := lone.version("a"))
        other.append_many([NewEvent("a", "T"), NewEvent("b", "T")])
        return first, lone.version("b")

    assert read_together(lone, read_both) == (1, 1)
    assert runs == [0, 1]


def test_work_for_many_items_gives_what_it_would_for_each(server):
    def every_other(name):
        """Each step depends on the one before, for longer than the passes last."""
        found, at = [], None
        while event := store.last(name, at):
            found.append(event.data)
            at = max(event.offset - 6, 0)
        return found

    with eventstore.open(server.location()) as store:
        store.append_many(NewEvent(f"s{n % 5}", "T", [n] * n) for n in range(700))
        names = [f"s{n}" for n in range(6)]
        assert list(read_each(store, every_other, names)) == [*map(every_other, names)]


def test_a_history_can_be_listed_while_its_thread_runs(server, monkeypatch):
    load = ThreadIndex.load

    def load_after_a_write(*args):
        task = f"task {store.head}"  # by which the read has fixed its moment
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(saver.put_writes, latest, [("messages", "late")], task).result()
        return load(*args)

    with eventstore.open(server.location()) as store:
        say(graph := chat(saver := EventLogSaver(store)), "one")
        latest = graph.get_state(config()).config
        for asked in (config(), None):
            history = [*saver.list(asked)]
            monkeypatch.setattr(ThreadIndex, "load", load_after_a_write)
            assert [*saver.list(asked)] == history != [*saver.list(asked)]


def test_a_history_never_holds_what_took_the_offsets_of_an_abandoned_write(store):
    def put_and_give_up():
        saver.put_writes(history_start.config, [("messages", "abandoned")], "task")
        saver.get_tuple(config())
        raise KeyboardInterrupt

    say(chat(saver := EventLogSaver(store)), "one")
    *_, history_start = saver.list(config())
    next(history := saver.list(config()))
    with pytest.raises(KeyboardInterrupt):
        store.atomically(put_and_give_up)
    saver.put_writes(config("other", checkpoint_id="c"), [("messages", "foreign")], "task")
    assert [*history][-1] == history_start
