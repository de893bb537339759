"""Keys, and the copies of an encrypted store. ``test_sqlite_faults`` looks at every byte."""

import contextlib
import io
import os
import random
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import sqlcipher3

import eventstore
from eventstore import EncryptionError
from support.cli import COMMAND, run, run_json
from support.faults.places import KEY

OTHER_KEY = "a7" * 32


@pytest.fixture
def url(tmp_path, monkeypatch):
    """A store with one event, which is closed."""
    monkeypatch.chdir(tmp_path)
    with eventstore.open("sqlite:///state.db", key=KEY) as store:
        store.append("secret-name", "T", "secret-value")
        return store.location


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def head(location, key):
    with eventstore.open(location, readonly=True, key=key) as store:
        return store.head


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("key", "cause"),
    [(None, "is encrypted"), (OTHER_KEY, "does not open"), ("", "empty"), (7, "must be text")],
)
def test_a_wrong_or_missing_key_is_an_error_and_no_damage(url, key, cause, is_open, capfd):
    before = files()
    with eventstore.open(url, key=KEY) if is_open else contextlib.nullcontext():
        for readonly in (True, False):
            with pytest.raises(EncryptionError, match=cause) as refusal:
                eventstore.open(url, key=key, readonly=readonly)
            told = "".join(traceback.format_exception(refusal.value))
            assert KEY not in told and OTHER_KEY not in told
    assert files() == before
    assert capfd.readouterr() == ("", "")
    assert head(url, KEY) == 1


@pytest.mark.parametrize("location", ["folder", "sqlite:///plain.db", "postgresql:///nowhere"])
def test_a_key_for_what_is_not_encrypted_is_refused(url, location, monkeypatch):
    eventstore.open("sqlite:///plain.db").close()
    before = files()
    with pytest.raises(EncryptionError, match="A key was given"):
        eventstore.open(location, key=KEY)
    monkeypatch.setenv("EVENTSTORE_KEY", KEY)
    with pytest.raises(EncryptionError, match="A key was given"):
        eventstore.open(location)
    assert files() == before
    assert head("sqlite:///plain.db", False) == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["", "\n", "\r\n", " \r\n"])
def test_a_key_file_is_read_however_it_was_saved(url, encoding, end, monkeypatch):
    Path("key").write_bytes((KEY + end).encode(encoding))
    assert head(url, Path("key")) == 1
    monkeypatch.setenv("EVENTSTORE_KEY_FILE", "key")
    assert head(url, None) == 1


def test_a_doubtful_environment_makes_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variables, cause in [
        ({"EVENTSTORE_KEY": ""}, "is empty"),
        ({"EVENTSTORE_KEY_FILE": KEY}, "cannot be read"),
        ({"EVENTSTORE_KEY": KEY, "EVENTSTORE_KEY_FILE": "key"}, "Both"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(EncryptionError, match=cause) as refusal:
            for name, value in variables.items():
                patch.setenv(name, value)
            eventstore.open("sqlite:///state.db")
        assert KEY not in str(refusal.value)
    assert files() == {}


def test_the_name_of_a_key_file_is_not_taken_for_a_passphrase(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("state.key").write_text(KEY)
    with pytest.raises(EncryptionError, match="name of a file"):
        eventstore.open("sqlite:///state.db", key="state.key")
    monkeypatch.setenv("EVENTSTORE_KEY", "state.key")
    with pytest.raises(EncryptionError, match="name of a file"):
        eventstore.open("sqlite:///state.db")
    assert os.listdir() == ["state.key"]


def test_a_passphrase_is_sqlciphers_own(tmp_path):
    with eventstore.open(f"sqlite:///{tmp_path}/s.db", key="it's café") as store:
        store.append("s", "T")
    with contextlib.closing(sqlcipher3.connect(tmp_path / "s.db")) as database:
        database.execute("PRAGMA key = 'it''s café'")
        assert database.execute("SELECT count(*) FROM log").fetchall() == [(1,)]


def test_without_the_extra_it_says_what_to_install(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlcipher3", None)
    with pytest.raises(eventstore.MissingExtraError, match=r"\[encryption\]"):
        eventstore.open("sqlite:///new.db", key=KEY)
    assert not os.path.exists("new.db")


def test_repeats_are_stored_once(url):
    rng, messages = random.Random(0), []
    with eventstore.open(url, key=KEY) as store:
        for _ in range(100):
            messages.append(rng.randbytes(2000))
            store.append("chat", "T", messages)
        assert store.size_bytes < 3 * 100 * 2000


def test_a_copy_is_plain_only_by_name(url):
    with eventstore.open(url, key=KEY) as store:
        before, exported = set(files()), io.BytesIO()
        for copy in (
            lambda: store.backup("folder"),
            lambda: store.export(exported),
            lambda: store.export(exported, streams="secret-name"),
        ):
            with pytest.raises(EncryptionError, match="plain=True"):
                copy()
        with pytest.raises(EncryptionError, match="either"):
            store.backup("sqlite:///both.db", key=KEY, plain=True)
        assert (set(files()), exported.getvalue()) == (before, b"")

        store.backup("sqlite:///same.db")
        store.backup("sqlite:///other.db", key=OTHER_KEY)
        store.backup("sqlite:///plain.db", plain=True)
        store.backup("folder", plain=True)
        store.export(exported, plain=True)
        store.append("s", "T")
        with pytest.raises(EncryptionError, match="not encrypted"):
            store.backup("sqlite:///plain.db")
    with eventstore.open("folder") as plain:
        plain.backup("sqlite:///again.db", key=OTHER_KEY)
    eventstore.import_log(io.BytesIO(exported.getvalue()), "sqlite:///imported.db", key=KEY)
    keys = {"same": KEY, "other": OTHER_KEY, "plain": None, "again": OTHER_KEY, "imported": KEY}
    assert {head(f"sqlite:///{name}.db", key) for name, key in keys.items()} == {1}


def test_the_key_is_changed_only_with_the_old_one_and_while_nobody_has_it_open(url):
    for key in (None, OTHER_KEY):
        with pytest.raises(EncryptionError):
            eventstore.change_key(url, "new", key=key)
    with pytest.raises(EncryptionError, match="is the present one"):
        eventstore.change_key(url, KEY.upper(), key=KEY)
    with eventstore.open(url, key=KEY):
        with pytest.raises(eventstore.BusyError):
            eventstore.change_key(url, OTHER_KEY, key=KEY)
        keys = os.environ | {"EVENTSTORE_KEY": KEY, "EVENTSTORE_NEW_KEY": OTHER_KEY}
        done = subprocess.run([*COMMAND, "--store", url, "rekey"], env=keys, capture_output=True)
        assert (done.returncode, b"is open" in done.stderr) == (1, True)
    old = Path("state.db").read_bytes()
    eventstore.change_key(url, OTHER_KEY, key=KEY)
    ((_, new),) = files().items()
    assert not any(old[at : at + 4096] in new for at in range(0, len(old), 4096))
    assert head(url, OTHER_KEY) == 1
    with pytest.raises(EncryptionError):
        head(url, KEY)


def test_the_commands(url):
    def command(*words, key="key", **options):
        return run(url, "--key-file", key, *words, **options)

    Path("key").write_text(KEY)
    Path("new").write_text(OTHER_KEY)
    for words in (["log"], ["verify"], ["set", "k", 1]):
        assert "is encrypted" in run(url, *words, status=2).stderr
        assert "does not open" in command(*words, key="new", status=2).stderr
    for words in (["export"], ["backup", "folder"], ["archive", "folder"]):
        assert "--plain" in command(*words, status=2).stderr
    command("set", "k", '"secret-value"')
    command("checkpoint")
    for words in ("show", "log", "stats", "health", "replay", "compact", "verify", "prune --help"):
        command(*words.split())
    assert "secret-name" in command("search", "secret-value", "--stream", "secret-name").stdout
    command("backup", "sqlite:///backup.db", "--new-key-file", "new")
    command("archive", "sqlite:///archive.db")
    command("restore", 2, "--from", "sqlite:///archive.db")
    run("sqlite:///made.db", "--key-file", "key", "set", "k", '"secret-value"')
    assert not any(b"secret" in content for content in files().values())
    assert head("sqlite:///backup.db", OTHER_KEY) == 3

    assert "secret-value" in command("export", "--plain").stdout
    command("run", "--task", "t", "--", *COMMAND, "set", "child", 1)
    command("rekey", "--new-key-file", "new")
    assert command("get", "child", key="new").stdout == "1\n"
    assert "EVENTSTORE_KEY_FILE" not in os.environ
    command("backup", "folder", "--plain", key="new")
    assert run_json("folder", "verify")["ok"]


@pytest.mark.parametrize(
    ("store_key", "archive_key"), [(KEY, OTHER_KEY), (KEY, None), (None, OTHER_KEY)]
)
def test_restoring_from_an_archive_that_has_not_the_stores_key(
    tmp_path, monkeypatch, store_key, archive_key
):
    monkeypatch.chdir(tmp_path)
    url, words = "sqlite:///state.db", ["restore", 1, "--from", "sqlite:///archive.db"]
    if store_key:
        monkeypatch.setenv("EVENTSTORE_KEY", store_key)
    for value in (1, 2):
        run(url, "set", "k", value)
    with eventstore.open(url) as store:
        store.backup("sqlite:///archive.db", key=archive_key, plain=archive_key is None)
    run(url, "prune", "--keep-versions", 1)
    if archive_key:
        assert "--from-key-file" in run(url, *words, status=2).stderr
        Path("key").write_text(archive_key)
        words += ["--from-key-file", "key"]
    run(url, *words)
    assert run(url, "get", "k").stdout == "1\n"
