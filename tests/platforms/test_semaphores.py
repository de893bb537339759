"""LMDB as macOS builds it. ``.ci/platforms`` builds it so on Linux."""

import ctypes
import os
import struct
import sys

import pytest

import eventstore
from eventstore._os import native
from support.faults.children import fresh
from support.platforms import posix

pytestmark = [posix, pytest.mark.timeout(120, method="thread")]


@pytest.fixture
def lock_file(store, path):
    store.append("first", "T")
    (file,) = path.rglob("lock.mdb")
    if not fresh(_name_in, file).startswith("/MDBr"):
        (pytest.fail if os.environ.get("LMDB_HAS_SEMAPHORES") else pytest.skip)("no semaphores")
    return file


def _name_in(file):  # in another process, since closing the file would drop our locks
    with open(file, "rb") as opened:
        return opened.read(40)[8:].partition(b"\0")[0].decode("latin-1")


def _die_holding_the_readers(file):
    libc = ctypes.CDLL(None)
    libc.sem_open.restype = ctypes.c_void_p
    assert libc.sem_trywait(ctypes.c_void_p(libc.sem_open(_name_in(file).encode(), 0))) == 0


def test_a_process_that_died_as_it_took_a_slot_holds_nobody_up(store, peer, lock_file):
    fresh(_die_holding_the_readers, lock_file)
    assert peer().ask("append", "user") == [2]
    fresh(_die_holding_the_readers, lock_file)
    assert store._log.read(lambda _: store._log.backend._environment.read().id()) > 0  # a 2nd slot


def _forget_the_last_commit(file):
    with open(file, "r+b") as opened:
        (last,) = struct.unpack_from("Q", opened.read(48), 40)
        opened.seek(40)
        opened.write(struct.pack("Q", last - 1))


def test_the_commit_of_a_writer_that_died_before_it_told_of_it_stands(store, peer, lock_file):
    peer().ask("append", "untold")
    fresh(_forget_the_last_commit, lock_file)
    assert store.append("next", "T").offset == 3


def test_a_lock_file_that_came_from_a_mac_is_made_anew(path, peer):
    eventstore.open(path).close()
    with next(path.rglob("lock.mdb")).open("r+b") as file:
        file.write(bytes(8) + b"/MDBrelsewhere\0")
    with eventstore.open(path) as store:
        for offset, other in enumerate([peer(), peer()], 1):
            assert (
                store.append("user", "T").offset + 1 == other.ask("append", "user")[0] == 2 * offset
            )


@pytest.mark.parametrize(("error", "synced"), [(None, []), ("ENOTSUP", ["fsync"]), ("EIO", None)])
def test_a_sync_on_macos_asks_the_drive_to_flush(tmp_path, monkeypatch, error, synced):
    import errno
    import fcntl

    def control(_, command):
        calls.append(command)
        if error:
            raise OSError(getattr(errno, error), error)

    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        if synced is None:
            with pytest.raises(OSError, match="EIO"):
                native.sync(tmp_path)
        else:
            native.sync(tmp_path)
    assert calls == [51, *(synced or [])]
