"""Several processes on one store, with kills and compaction. Nothing here needs a fork."""

import os
import subprocess
import sys

import pytest

import eventstore
from eventstore import NewEvent
from eventstore.backends.lmdb import folder
from eventstore_projections import Sessions
from support.faults import histories
from support.faults.children import Spawned
from support.platforms import windows

MIB = 1 << 20
pytestmark = pytest.mark.timeout(120, method="thread")  # a hang within LMDB is deaf to signals


def hashes(store):
    return [event.hash for event in store.read()]


def test_a_killed_writer_leaves_no_lock_behind(store, peer):
    store.append("first", "T")
    writer = peer()
    assert writer.ask("enter_write") == "inside"
    assert store.head == 1  # it holds up no reader
    writer.kill()
    assert store.append("next", "T").offset == 2


def test_a_killed_reader_does_not_make_the_file_grow(store, peer):
    store.append("first", "T")
    reader = peer(readonly=True)
    assert reader.ask("enter_read") == "inside"
    reader.kill()
    for n in range(500):
        store.append("user", "T", n)
    assert store.size_bytes < 5 * MIB


def test_compaction_deletes_the_old_files_though_an_idle_process_had_them_open(store, path, peer):
    secret = os.urandom(100)
    store.append_many([NewEvent("secret", "T", secret), NewEvent("bulk", "T", os.urandom(MIB))])
    idle = peer()
    idle.ask("append", "kept")
    assert secret in next(path.rglob("data.mdb")).read_bytes()
    store.erase("secret")
    store.erase("bulk")
    assert store.compact().freed_bytes >= MIB
    (data,) = path.rglob("data.mdb")
    assert secret not in data.read_bytes()
    assert idle.ask("append", "kept") == [store.head]
    assert idle.ask("hashes") == hashes(store)


@windows
def test_old_files_that_cannot_be_deleted_are_reported_and_go_next_time(store, path, monkeypatch):
    monkeypatch.setattr(folder, "_DISCARD_SECONDS", 0.1)
    event = store.append("kept", "T")
    with next(path.rglob("data.mdb")).open("rb"):
        with pytest.raises(eventstore.StorageError, match="may hold what was erased"):
            store.compact()
        assert store.last("kept") == event
    store.compact()
    assert len(list(path.rglob("data.mdb"))) == 1


@pytest.mark.parametrize("step", ["adopt", "point_to"])
def test_a_killed_compaction_loses_nothing(store, path, peer, step):
    events = store.append_many(NewEvent("user", "T", n) for n in range(50))
    compactor = peer()
    assert compactor.ask("enter_compaction", step) == "inside"
    compactor.kill()
    events.append(store.append("user", "T"))
    store.compact()
    assert list(store.read()) == events
    assert len(os.listdir(path)) == 2


def test_others_follow_as_the_map_grows(store, peer):
    store.append("first", "T")
    reader, writer = peer(readonly=True), peer()
    writer.ask("append", "early")
    for _ in range(4):
        store.append("big", "T", os.urandom(17 * MIB))  # the first map has 64
    assert writer.ask("append", "late") == [7]
    assert reader.ask("hashes") == hashes(store)


def test_reopening_does_not_make_the_file_longer(path):
    lengths = set()
    for _ in range(4):
        with eventstore.open(path) as store:
            store.append("user", "T")
            assert store.size_bytes < MIB
        lengths.add(next(path.rglob("data.mdb")).stat().st_size)
    assert max(lengths) <= 64 * MIB


def test_a_file_that_is_cut_short_is_damage_and_is_left_as_it_is(path):
    with eventstore.open(path) as store:
        store.append("user", "T", os.urandom(MIB))
    os.truncate(data := next(path.rglob("data.mdb")), MIB // 2)
    with pytest.raises(eventstore.CorruptionError, match="cut off"):
        eventstore.open(path)
    assert data.stat().st_size == MIB // 2


UNCLOSED = """
import eventstore
dropped, kept = eventstore.open(None), eventstore.open(None)
for store in (dropped, kept):
    print(store.append("user", "T").offset, store.location)
del dropped
"""


def test_a_temporary_store_goes_though_it_was_never_closed():
    lines = subprocess.check_output([sys.executable, "-c", UNCLOSED], text=True).splitlines()
    assert [os.path.exists(line.removeprefix("1 ")) for line in lines] == [False, False]


def test_a_session_is_taken_for_dead_only_once_its_process_is(store, peer, tmp_path):
    agent = peer()
    assert agent.ask("enter_session", "s", str(tmp_path)) == "inside"
    assert Sessions(store).recover() == []
    agent.kill()
    assert [session.id for session in Sessions(store).recover()] == ["s"]


@pytest.mark.slow
@pytest.mark.timeout(600, method="thread")  # under Wine, its 14 interpreters are slow to start
def test_all_were_told_of_one_order(tmp_path):
    calls, events, _ = histories.record(tmp_path, 1, kills=10, child_type=Spawned)
    histories.check(calls, events)
    assert {call.outcome for call in calls} >= {"done", "refused", "unknown", "read"}
