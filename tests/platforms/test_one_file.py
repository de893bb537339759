"""A SQLite store, plain and with a key, in several processes. Nothing here needs a fork."""

import os

import pytest

import eventstore
from support.faults.places import KEY

pytestmark = pytest.mark.timeout(120, method="thread")


@pytest.fixture(params=[None, KEY], ids=["plain", "with_key"])
def key(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("EVENTSTORE_KEY", request.param)
    return request.param


@pytest.fixture
def file(tmp_path):
    return tmp_path / "Zoë's 状態" / "my store.db"


@pytest.fixture
def path(file, key):
    return f"sqlite:///{file}"


def test_a_killed_writer_leaves_no_lock_and_compaction_no_erased_byte(store, file, key, peer):
    def holds_secret():
        return any(secret in path.read_bytes() for path in (file, file.with_suffix(".db-wal")))

    store.append("secret", "T", secret := os.urandom(100))
    idle, writer = peer(), peer()
    assert writer.ask("enter_write") == "inside"
    assert store.head == 1
    writer.kill()
    assert idle.ask("append", "kept") == [2]
    assert holds_secret() == (key is None)
    store.erase("secret")
    store.compact()
    assert not holds_secret()
    assert idle.ask("append", "kept") == [store.head]
    assert idle.ask("hashes") == [event.hash for event in store.read()]


def test_a_log_moves_to_a_folder_and_back_and_takes_another_key(store, tmp_path):
    store.append("s", "T", os.urandom(50_000))
    store.backup(tmp_path / "folder", plain=True)
    with eventstore.open(tmp_path / "folder", key=False) as folder:
        folder.backup(moved := f"sqlite:///{tmp_path / 'moved.db'}", key=KEY)
    eventstore.change_key(moved, new_key := "a7" * 32, key=KEY)
    with eventstore.open(moved, key=new_key) as reopened:
        assert reopened.fingerprint() == store.fingerprint()
        assert reopened.verify().ok
