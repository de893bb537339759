"""What is particular to a store in a SQLite file."""

import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path, PureWindowsPath

import pytest

import eventstore
from eventstore.backends.sqlite import storage
from eventstore_projections import Project, StateManager
from support.cli import COMMAND, run
from support.faults.children import Child, forked
from support.platforms import posix

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a é #%20" / "state.db"


@pytest.fixture
def url(file):
    return f"sqlite:///{file}"


@pytest.fixture
def store(url):
    with eventstore.open(url) as opened:
        yield opened
        assert opened.closed or opened.verify().ok


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@posix
def test_it_is_one_private_file_once_closed(store, file, url):
    store.append("s", "T")
    assert store.location == url
    assert {path.stat().st_mode & 0o077 for path in file.parent.iterdir()} == {0}
    size = store.size_bytes
    store.close()
    assert list(file.parent.iterdir()) == [file]
    assert file.stat().st_size == size


def test_a_program_that_never_closes_leaves_one_file_too(url, file):
    python("import eventstore, sys; s = eventstore.open(sys.argv[1]); s.append('s', 'T')", url)
    assert list(file.parent.iterdir()) == [file]
    eventstore.open(url).append("s", "T")
    with eventstore.open(url) as store:
        assert store.head == 2


def test_a_relative_path_is_fixed_at_opening_and_an_empty_file_is_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("state.db").touch()
    with pytest.raises(eventstore.StoreNotFoundError):
        eventstore.open("sqlite:///state.db", readonly=True)
    with StateManager({"data_dir": "sqlite:///state.db"}) as state:
        monkeypatch.chdir("/")
        state.save_state("k", 1)
        assert state.store.location == f"sqlite:///{tmp_path / 'state.db'}"


@pytest.mark.parametrize(
    "location",
    [
        "sqlite://",
        "sqlite:///",
        "sqlite://host/a.db",
        "sqlite:///:memory:",
        "sqlite:///a.db?key=hunter2",
        "sqlite:///a\0",
        Path("sqlite:///a.db"),
    ],
)
def test_a_malformed_location_is_refused(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(eventstore.InvalidInputError) as refusal:
        eventstore.open(location)
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def alter(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize("url", ["sqlite:///hunter2.db", "postgresql://me:hunter2@/nowhere"])
def test_a_url_that_went_through_a_path_of_windows_is_refused(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(eventstore.InvalidInputError) as refusal:
        eventstore.open(str(PureWindowsPath(url)))
    assert "hunter2" not in str(refusal.value)
    assert os.listdir() == []


def test_what_is_no_store_is_refused_and_left_alone(tmp_path):
    alter(tmp_path / "theirs.db", "CREATE TABLE log (line)")
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "folder").mkdir()
    (tmp_path / "new.db-staging").mkdir()
    (tmp_path / "new.db-staging/mine").touch()
    before = {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}
    causes = {"theirs.db": "another program's", "notes.txt": "not a store", "folder": "no file"}
    for name, cause in (causes | {"new.db": "in the way"}).items():
        with pytest.raises((eventstore.FormatError, eventstore.InvalidInputError), match=cause):
            eventstore.open(f"sqlite:///{tmp_path}/{name}")
    assert {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_later_format_and_altered_tables_are_refused(store, file, url):
    store.close()
    alter(file, "CREATE TRIGGER t AFTER INSERT ON log BEGIN DELETE FROM log; END")
    with pytest.raises(eventstore.CorruptionError, match="altered"):
        eventstore.open(url)
    alter(file, "PRAGMA user_version = 2")
    with pytest.raises(eventstore.FormatError, match="Upgrade"):
        eventstore.open(url)


@pytest.mark.parametrize("key", [None, "5e" * 32], ids=["plain", "encrypted"])
def test_damage_is_an_error_and_never_another_value(url, file, key):
    rng = random.Random(0)
    with eventstore.open(url, key=key) as store:
        events = [store.append(f"s{n % 7}", "T", rng.randbytes(n * 20)) for n in range(60)]
        store.compact()
    whole, found = file.read_bytes(), 0
    for _ in range(60):
        at = rng.randrange(len(whole) // 4096) * 4096 + rng.choice([0, 4, 8, rng.randrange(4080)])
        file.write_bytes(whole[:at] + rng.randbytes(4) + whole[at + 4 :])
        try:
            with eventstore.open(url, key=key, readonly=True) as store:
                is_ok = store.verify().ok
                read, lasts = [*store.read()], [*store.latest("s")]
                assert all(event in events for event in read + lasts)
                assert not is_ok or (read, lasts) == (events, sorted(events[-7:], key=stream_of))
        except (eventstore.CorruptionError, eventstore.EncryptionError, eventstore.FormatError):
            is_ok = False
        found += not is_ok
    assert found > 30


def stream_of(event):
    return event.stream


def test_compaction_leaves_no_erased_byte_in_any_file(store, file, url):
    rng, secret = random.Random(0), b"a-secret-to-erase"
    for _ in range(100):
        store.append("kept", "T", rng.randbytes(200))
        store.append(secret.decode(), "T", secret + rng.randbytes(rng.choice([9, 9000])))

    def holders():
        code = "import sys, pathlib; print(*(p.name for p in pathlib.Path(sys.argv[1]).iterdir()"
        return python(f"{code} if {secret!r} in p.read_bytes()))", file.parent).split()

    store.erase(secret.decode())
    assert holders()
    estimate, done = store.compact(dry_run=True), store.compact()
    assert holders() == []
    assert file.stat().st_size == done.after_bytes < done.before_bytes / 3
    assert estimate.freed_bytes == pytest.approx(done.freed_bytes, rel=0.1)


def test_compaction_says_so_if_a_reader_keeps_old_pages(store, monkeypatch):
    monkeypatch.setattr(storage, "_READER_WAIT_SECONDS", 0.1)
    store.append("s", "T")
    is_reading, may_end = threading.Event(), threading.Event()
    reader = threading.Thread(
        target=store._log.read, args=[lambda _: (store.head, is_reading.set(), may_end.wait())]
    )
    reader.start()
    is_reading.wait()
    try:
        with pytest.raises(eventstore.BusyError, match="still there"):
            store.compact()
    finally:
        may_end.set()
        reader.join()
    store.compact()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_copying_an_open_store_loses_no_later_write(store, file, url, tmp_path):
    """The copy drops SQLite's locks, and the next process to close would delete the WAL."""
    head = "import eventstore, sys; print(eventstore.open(sys.argv[1]).head)"
    store.append("s", "T")
    shutil.copytree(file.parent, tmp_path / "copy")
    assert python(head, url) == "1\n"
    store.append("s", "T")
    assert python(head, url) == "2\n"


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be deleted")
def test_a_deleted_store_takes_no_write_and_haunts_no_new_one(url, file):
    with eventstore.open(url) as old:
        old.append("old", "T")
        file.unlink()
        with pytest.raises(eventstore.StorageError, match="deleted"):
            old.append("old", "T")
        with eventstore.open(url) as new:
            new.append("new", "T")
            old.close()
            new.append("new", "T")
    with eventstore.open(url) as new:
        assert [event.stream for event in new.read()] == ["new", "new"]


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be deleted")
def test_no_write_goes_to_a_deleted_wal(url, file):
    with eventstore.open(url) as store:
        store.append("s", "T")
        os.unlink(f"{file}-wal")
        with pytest.raises(eventstore.StorageError, match="WAL was deleted"):
            store.append("s", "T")


def test_a_store_that_we_may_not_write_is_read_and_stays_current(url, file, monkeypatch):
    append = "import eventstore, sys; eventstore.open(sys.argv[1]).append('s', 'T')"
    python(append, url)
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    with eventstore.open(url) as store:
        assert store.head == 1
        assert list(file.parent.iterdir()) == [file]
        python(append, url)
        assert store.head == 2
        with pytest.raises(eventstore.StorageError, match="read-only"):
            store.append("s", "T")


@forks
def test_processes_that_create_it_at_once_share_one(url):
    def append():
        with eventstore.open(url) as store:
            return store.append("s", "T").offset

    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(Child(append)) for _ in range(6)]
        assert sorted(child.result() for child in children) == [1, 2, 3, 4, 5, 6]


@forks
def test_a_child_forked_within_a_transaction_leaves_it_alone(store, url):
    def in_child():
        with pytest.raises(eventstore.StoreClosedError):
            store.append("child", "T")
        with pytest.raises(eventstore.StorageError, match="forked"):
            eventstore.open(url)
        store.close()

    store.atomically(lambda: (store.append("s", "T"), forked(in_child), store.append("s", "T")))
    assert store.head == 2


def test_a_users_own_sqlite_error_passes_through_a_transaction(store):
    with pytest.raises(sqlite3.OperationalError, match="syntax"):
        store.atomically(lambda: (store.append("s", "T"), alter(":memory:", "nonsense")))
    assert store.head == 0


def test_a_project_and_its_programs_find_a_relative_file_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("sqlite:///db/state.db", "init")
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    with Project.find().open() as store:
        assert store.location == f"sqlite:///{tmp_path / 'db/state.db'}"
        assert Project.find(store=store.location) is not None
    program = f"import os, subprocess; os.chdir('/'); subprocess.run({[*COMMAND, 'set', 'k', '1']})"
    run("sqlite:///other.db", "run", "--task", "t", "--", sys.executable, "-c", program)
    assert run("sqlite:///other.db", "get", "k").stdout == "1\n"
