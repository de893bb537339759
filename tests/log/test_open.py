import json
import logging
import os
import random
import stat

import lmdb
import pytest

import eventstore
from eventstore import CorruptionError, FormatError, InvalidInputError
from support.platforms import posix


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != "lock.mdb"}


def data_file(path):
    (file,) = path.glob("*/data.mdb")
    return file


@pytest.fixture
def closed(path):
    with eventstore.open(path) as store:
        store.append_many(eventstore.NewEvent("s", "T", "x" * 200) for _ in range(200))
    return path


def test_reading_creates_and_changes_nothing(closed, tmp_path):
    with pytest.raises(eventstore.StoreNotFoundError):
        eventstore.open(tmp_path / "none", readonly=True)
    assert not (tmp_path / "none").exists()
    before = contents(closed)
    with eventstore.open(closed, readonly=True) as store:
        assert store.head == 200
        for write in (lambda: store.append("s", "T"), store.checkpoint, lambda: store.erase("s")):
            with pytest.raises(eventstore.ReadOnlyError):
                write()
    assert contents(closed) == before


def test_what_is_not_a_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "file").write_text("mine")
    lmdb.open(str(tmp_path / "theirs")).close()
    before = contents(tmp_path)
    with pytest.raises(FormatError, match="is a file"):
        eventstore.open(tmp_path / "file")
    with pytest.raises(FormatError, match="is a file"):
        eventstore.open(tmp_path / "file" / "below")
    with pytest.raises(FormatError, match="not a store"):
        eventstore.open(tmp_path / "theirs")
    for location in ("", 5, "redis://localhost"):
        with pytest.raises(InvalidInputError):
            eventstore.open(location)
    assert contents(tmp_path) == before


def test_a_newer_format_is_refused(closed):
    (closed / "eventstore.json").write_text(json.dumps({"format": 2, "generation": ["new"]}))
    with pytest.raises(FormatError, match=r"format 2.*Upgrade"):
        eventstore.open(closed)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: os.truncate(data_file(path), 0),
        lambda path: os.truncate(data_file(path), 40_960),
        lambda path: data_file(path).unlink(),
        lambda path: (path / "eventstore.json").unlink(),
        lambda path: (path / "eventstore.json").write_text(""),
    ],
)
def test_a_harmed_store_is_never_taken_for_an_empty_one(closed, harm):
    harm(closed)
    before = contents(closed)
    with pytest.raises(CorruptionError):
        eventstore.open(closed)
    assert contents(closed) == before


def test_a_healthy_file_that_lmdb_left_short_opens(closed):
    file, rng = data_file(closed), random.Random(1)
    with lmdb.open(str(file.parent), max_dbs=3, map_size=2**28, lib_version=0) as env:
        rows = env.open_db(b"rows")
        for _ in range(100):
            with env.begin(write=True, db=rows) as txn:
                keys = [b"z" + rng.randbytes(8) for _ in range(rng.randint(1, 500))]
                for key in keys:
                    txn.put(key, bytes(rng.choice([100, 5000])))
                for key in keys:
                    txn.delete(key)
            used = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
            if file.stat().st_size < used:
                break
    assert file.stat().st_size < used
    with eventstore.open(closed, readonly=True) as store:
        assert store.verify().events == 200


def test_a_flipped_bit_is_found_on_read_and_by_verify(path):
    with eventstore.open(path) as store:
        store.append_many(eventstore.NewEvent("s", "T", f"value {n}") for n in range(1, 4))
    file = data_file(path)
    file.write_bytes(file.read_bytes().replace(b"value 2", b"value 6"))
    with eventstore.open(path) as store:
        events = store.read()
        assert next(events).data == "value 1"
        with pytest.raises(CorruptionError, match="offset 2"):
            next(events)
        assert (store.verify().ok, store.verify().offset) == (False, 2)


@posix
def test_stores_on_one_folder_close_apart(closed, tmp_path):
    (tmp_path / "link").symlink_to(closed)
    reader, writer = eventstore.open(closed, readonly=True), eventstore.open(tmp_path / "link")
    writer.append("s", "T")
    writer.close()
    writer.close()
    assert reader.head == 201
    with pytest.raises(eventstore.StoreClosedError):
        writer.append("s", "T")
    reader.close()


def test_a_temporary_store_goes_when_closed():
    with eventstore.open(None) as store:
        store.append("s", "T")
    assert not os.path.exists(store.location)


@posix
def test_files_are_private(closed):
    assert {stat.S_IMODE(p.stat().st_mode) & 0o077 for p in [closed, *closed.rglob("*")]} == {0}


def test_diagnostics_reach_only_a_listener(path, caplog, capsys):
    eventstore.open(path).close()
    assert (caplog.messages, *capsys.readouterr()) == ([], "", "")
    with caplog.at_level(logging.INFO, "eventstore"):
        eventstore.open(path).close()
    assert "store_opened" in caplog.text


def test_sqlites_name_for_a_temporary_store_makes_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with eventstore.open(":memory:") as store:
        store.append("s", "T")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["${STATE_DIR}/x", "$STATE_DIR/x", "$(pwd)/x", "%APPDATA%/x"])
def test_a_new_folder_that_is_named_like_a_variable_is_warned_of(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="is not filled in") as caught:
        eventstore.open(name).close()
    assert caught[0].filename == __file__
