"""Telling commits apart, and restoring no more and no less than was meant."""

import shutil
from datetime import timedelta

import pytest

import eventstore
from eventstore import HistoryPrunedError, InvalidInputError, NewEvent
from eventstore.toolkit import commit_of
from eventstore_projections import Keys
from support.cli import run
from support.platforms import posix


def transfer(store):
    keys = Keys(store)
    keys.save("a", 100)
    keys.save("b", 0)
    store.atomically(lambda: (keys.save("a", 40), keys.save("b", 60)))
    return keys


def test_every_backend_tells_its_commits_apart(location):
    with eventstore.open(location) as store:
        transfer(store)
        store.append_many([NewEvent("s", "T")] * 3)
        store.erase("s")
        found = [[*commit_of(store, offset)] for offset in range(store.head + 1)]
        assert found == [[0], [1], [2], *[[3, 4]] * 2, *[[5, 6, 7]] * 3, [8]]
        assert Keys(store).as_dict(at=store.time_at(3)) == {"a": 40, "b": 60}


def test_the_command_does_not_restore_half_a_commit_unasked(store):
    keys = transfer(store)
    refusal = run(store.location, "restore", 3, status=2).stderr
    assert "Give 2 for before it, or 4 for after it" in refusal
    run(store.location, "restore", 2, "--until", 3, status=2)
    assert store.head == 4
    run(store.location, "restore", 3, "--partial")
    assert keys.as_dict() == {"a": 40, "b": 0}


def test_an_offset_that_splits_no_keys_is_restored(store):
    keys = Keys(store)
    store.atomically(lambda: (keys.save("a", 1), store.append("audit", "Saved")))
    keys.save("a", 2)
    run(store.location, "restore", 1)
    assert keys.load("a") == 1


def test_until_leaves_later_work_on_other_keys(store):
    keys = transfer(store)
    keys.save("c", "good work")
    assert [*keys.preview_restore(2, until=4)] == [("default", "a"), ("default", "b")]
    assert len([*keys.preview_restore(2)]) == 3
    run(store.location, "restore", 2, "--until", 4)
    assert keys.as_dict() == {"a": 100, "b": 0, "c": "good work"}
    assert [*keys.preview_restore(2, until=4)] == []
    with pytest.raises(InvalidInputError):
        keys.restore(4, until=2)


def test_a_preview_is_refused_where_the_restore_is(store):
    keys = Keys(store)
    for key, value in zip("aabbab", range(6), strict=True):
        keys.save(key, value)
    store.prune(lambda _: [1, 2], reason="test")
    for call in (keys.preview_restore, keys.restore):
        for point, until in ((3, None), (0, 2), (1, 3), (4, 5)):
            with pytest.raises(HistoryPrunedError):
                call(point, until=until)
    assert [change.value for change in keys.restore(3, until=4)] == [2]


@posix
def test_opening_a_store_that_was_made_again_gives_the_new_one(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for path in (old, new):
        with eventstore.open(path) as store:
            store.append("s", path.name)
    with eventstore.open(old, readonly=True):
        shutil.rmtree(next(old.glob("log-*")))
        shutil.copytree(new, old, dirs_exist_ok=True)
        with eventstore.open(old, readonly=True) as store:
            assert store.last("s").type == "new"


def test_commits_are_told_apart_after_the_clock_is_set_back(store, monkeypatch):
    earlier = store.append("s", "T").time - timedelta(hours=1)
    monkeypatch.setattr(type(store._log.backend), "now", lambda _: earlier)
    transfer(store)
    assert [[*commit_of(store, n)] for n in range(1, 6)] == [[1], [2], [3], [4, 5], [4, 5]]
