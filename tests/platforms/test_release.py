"""A process of version 0.1, taken from the history, shares a store with processes of today."""

import io
import itertools
import os
import subprocess
import tarfile

import pytest

from support.faults import histories
from support.faults.children import TESTS, Spawned
from support.platforms import linux

RELEASE = "03ded43"
pytestmark = [linux, pytest.mark.timeout(120, method="thread")]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The variables that make a process one of that version."""
    command = ["git", "archive", RELEASE, "eventstore", "projections"]
    done = subprocess.run(command, cwd=TESTS.parent, capture_output=True)
    if done.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(folder / "projections")])}


def test_they_write_and_compact_in_turn(store, peer, release, tmp_path):
    old = peer(**release)
    assert "release" in old.ask("who")["source"]
    for compact in (store.compact, lambda: old.ask("compact")):
        assert old.ask("append", "old") == [store.head]
        compact()
        assert store.append("new", "T").hash == old.ask("hashes")[-1]
    new = peer()
    for id, agent in (("old", old), ("new", new)):
        assert agent.ask("enter_session", id, str(tmp_path)) == "inside"
    assert old.ask("recover") == new.ask("recover") == []
    new.kill()
    assert old.ask("recover") == ["new"]


def test_the_release_keeps_its_view_beside_a_guest_with_its_pid(store, peer, release, sandbox):
    old, guest = peer(prefix=sandbox, **release), peer(prefix=sandbox)
    old.ask("append", "kept", 100)
    view = guest.ask("hashes")
    assert old.ask("enter_read") == "inside"
    store.erase("kept")
    guest.ask("append", "other", 30, 4000)
    assert old.ask("hashes") == view


def test_the_release_is_refused_where_its_pid_is_taken(store, peer, release, sandbox, capfd):
    peer(prefix=sandbox)
    with pytest.raises(AssertionError, match="status 1"):
        peer(prefix=sandbox, **release)
    assert "must share their process ids" in capfd.readouterr().err


@pytest.mark.slow
def test_all_were_told_of_one_order(tmp_path, release):
    versions = itertools.cycle([release, {}])
    calls, events, _ = histories.record(
        tmp_path, 3, kills=12, child_type=lambda *call: Spawned(*call, **next(versions))
    )
    histories.check(calls, events)
    assert {call.outcome for call in calls} >= {"done", "refused", "unknown", "read"}
