"""Processes that all have the pid 1, each in a namespace of its own."""

import itertools
import os
import sys
from functools import partial

import pytest

import eventstore
from eventstore import NewEvent
from eventstore._log import group_commit
from eventstore.backends.lmdb.environment import Environment
from support.faults import histories
from support.faults.children import Spawned, fresh
from support.platforms import linux

MIB = 1 << 20
pytestmark = [linux, pytest.mark.timeout(120, method="thread")]


@pytest.fixture
def twins(store, peer, sandbox):
    """The first has its pid to itself as it opens the store, and the others are guests."""
    store.append_many(NewEvent("kept", "T", n) for n in range(200))
    twins = [peer(prefix=sandbox) for _ in range(3)]
    assert [twin.ask("who")["pid"] for twin in twins] == [1, 1, 1]
    return twins


def test_each_sees_what_the_others_wrote(store, path, twins):
    for twin in twins * 2:
        assert twin.ask("append", "user") == [store.head]
        assert store.append("host", "T").hash == twin.ask("hashes")[-1]
    assert {file.name for file in path.glob("*/*")} == {"data.mdb", "lock.mdb"}
    twins[1].ask("compact")
    assert [twin.ask("append", "user") for twin in twins] == [[213], [214], [215]]


@pytest.mark.parametrize(("reading", "writing"), [(0, 1), (1, 0), (1, 2)])
def test_a_reader_keeps_its_view_while_a_twin_writes_and_closes(store, twins, reading, writing):
    reader, writer = twins[reading], twins[writing]
    assert reader.ask("enter_read") == "inside"
    view = [event.hash for event in store.read()]
    store.erase("kept")
    writer.ask("append", "other", 30, 4000)
    writer.ask("close")
    for _ in range(30):
        store.append("other", "T", os.urandom(4000))
    assert reader.ask("hashes") == view


@pytest.mark.parametrize(("writing", "reading"), [(0, 1), (1, 0), (1, 2)])
def test_a_writer_holds_up_no_reader_and_its_death_no_writer(twins, writing, reading):
    assert twins[writing].ask("enter_write") == "inside"
    assert len(twins[reading].ask("hashes")) == 200
    twins[writing].kill()
    assert twins[reading].ask("append", "user") == [201]


@pytest.mark.parametrize("writer", ["a guest", "a new process with its pid"])
def test_a_killed_reader_does_not_make_the_file_grow(store, twins, peer, sandbox, writer):
    assert twins[0].ask("enter_read") == "inside"
    twins[0].kill()
    (twins[1] if writer == "a guest" else peer(prefix=sandbox)).ask("append", "user", 400)
    assert store.size_bytes < MIB


def _die_after_a_commit(path):
    store = eventstore.open(path)
    store.append("user", "T")
    Environment.pad = lambda _: os._exit(0)  # which comes just after a commit that deletes
    print('"erasing"', flush=True)
    store.erase("kept")


def test_the_commit_of_a_guest_that_died_before_it_told_of_it_stands(store, path, twins, sandbox):
    with Spawned(_die_after_a_commit, path, prefix=sandbox) as guest:
        assert guest.hear() == "erasing"
        with pytest.raises(AssertionError, match="status 0"):
            guest.hear()
    assert store.append("user", "T").offset == 203
    assert store.version("kept") == 0


def _interrupt_at_every_point(path):
    def watch(frame, event, argument):
        if event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    group_commit._RECHECK_SECONDS = 0.01
    store = eventstore.open(path)
    for point in itertools.count():
        store.append("user", "T")
        points = itertools.count()
        try:
            sys.setprofile(watch)
            store.last("user")
            store.append("user", "T")
        except KeyboardInterrupt:
            continue
        finally:
            sys.setprofile(None)
        if next(points) <= point:
            break
    return point, store.head


@pytest.mark.slow
def test_ctrl_c_at_any_point_leaves_a_guest_and_the_others_at_work(store, path, twins, sandbox):
    points, head = fresh(_interrupt_at_every_point, path, prefix=sandbox)
    assert points > 100
    assert twins[0].ask("append", "user") == [head + 1]
    assert store.size_bytes < MIB


HIDING_PROC = ("--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh")


@pytest.mark.parametrize("more", [(), ("--mount-proc",), HIDING_PROC], ids=["host", "own", "none"])
def test_no_session_is_taken_for_dead_whatever_proc_shows(store, peer, sandbox, tmp_path, more):
    not_as_the_first = ("sh", "-c", '"$@"; exit', "sh")
    agents = [peer(prefix=(*sandbox, *more, *words)) for words in ((), not_as_the_first)]
    for number, agent in enumerate(agents):
        assert agent.ask("enter_session", f"s{number}", str(tmp_path)) == "inside"
    assert peer(prefix=(*sandbox, *more)).ask("recover") == []
    assert peer().ask("recover") == []


@pytest.mark.slow
def test_all_were_told_of_one_order(tmp_path, sandbox):
    in_sandbox = partial(Spawned, prefix=sandbox)
    calls, events, _ = histories.record(tmp_path, 2, kills=24, child_type=in_sandbox)
    histories.check(calls, events)
    assert {call.outcome for call in calls} >= {"done", "refused", "unknown", "read"}
