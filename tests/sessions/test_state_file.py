import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import eventstore
from eventstore import StorageError
from eventstore._os import native
from eventstore.toolkit import is_identical
from eventstore_projections import FileContentError, Keys, Ledger
from support.platforms import posix

INEXACT = {"at": datetime(2026, 1, 1, tzinfo=UTC), 1: (b"\0", Decimal("1.10")), "s": {"\ud800"}}


@pytest.fixture
def file(folder):
    return folder / "STATE.json"


def read(file):
    return json.loads(file.read_bytes())


def edit(file, change):
    fields = read(file)
    change(fields)
    file.write_text(json.dumps(fields))


def test_it_shows_the_namespace_and_the_last_session(keys, ledger, file, work):
    keys.save("features", {"a": "open"}, "agent")
    keys.save("below", 1, "agent:sub")
    ledger.update()
    assert read(file)["last_session"] is None
    work("a")
    saved = keys.save("features", {"a": "done"}, "agent")
    ledger.update()
    fields = read(file)
    assert fields.pop("_eventstore")["offset"] == saved.offset
    assert fields == {
        "features": {"a": "done"},
        "last_updated": saved.time.isoformat(),
        "last_session": {
            "session_id": "a",
            "task": "task a",
            "mode": "normal",
            "result": "success",
            "features": {"a": "open"},
        },
    }
    before = file.read_bytes()
    file.unlink()
    ledger.update()
    assert file.read_bytes() == before


@posix
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_before_is_taken_in(store, keys, file, work, encoding):
    keys.save("ours", 1, "agent")
    file.write_bytes('{\r\n"phase": "é", "last_session": "theirs"}'.encode(encoding))
    file.chmod(0o640)
    work("a")
    assert keys.as_dict("agent") == {"ours": 1, "phase": "é"}
    assert store.last("$ledger/state").data == {"last_session": "theirs"}
    assert read(file)["phase"] == "é" and file.stat().st_mode & 0o777 == 0o640


def test_edits_and_saves_during_a_session_are_both_kept(keys, sessions, file):
    start = {"features": {"a": 0, "b": 0, "c": 0}, "decisions": ["x"], "gone": 1, "flag": 1}
    for key, value in start.items():
        keys.save(key, value, "agent")

    def change(fields):
        fields["features"]["a"] = "edited"
        fields["decisions"].append("edited")
        fields.update(new=None, flag=True)
        del fields["gone"], fields["features"]["c"]

    with sessions.run("t") as session:
        keys.save("features", {"a": 0, "b": "saved", "c": 0}, "agent")
        keys.save("decisions", ["x", "saved"], "agent")
        edit(file, change)
    assert keys.as_dict("agent") == {
        "features": {"a": "edited", "b": "saved"},
        "decisions": ["x", "saved", "edited"],
        "new": None,
        "flag": True,
    }
    assert keys.load("flag", namespace="agent") is True
    assert keys.get("new", "agent").session == session.id
    assert read(file)["last_session"]["features"] == {"a": "edited", "b": "saved"}


def test_a_value_that_json_shows_inexactly_is_no_edit(store, keys, ledger, file):
    keys.save("k", INEXACT, "agent")
    keys.save("nan", float("nan"), "agent")
    ledger.update()
    head = store.head
    edit(file, lambda fields: None)
    ledger.update()
    assert store.head == head
    edit(file, lambda fields: fields["k"].update(more=1))
    ledger.update()
    assert is_identical(keys.load("k", namespace="agent"), INEXACT | {"more": 1})


def test_a_stale_copy_undoes_nothing_after_pruning_or_erasure(store, keys, ledger, file, work):
    old = keys.save("phase", "old", "agent")
    secret = keys.save("secret", "secret", "agent")
    keys.save("deleted", 1, "agent")
    work("secret-session")
    stale = file.read_bytes()
    keys.save("phase", "new", "agent")
    keys.save("later", 1, "agent")
    keys.delete("deleted", "agent")
    store.prune(lambda _: [old.offset])
    store.erase(secret.stream, "$session/secret-session")
    file.write_bytes(stale)
    assert [f.text for f in ledger.check() if f.file == file.name and f.is_fault] == [
        "secret",
        "last_session",
    ]
    edit(file, lambda fields: fields.update(edited=1))
    ledger.update()
    assert keys.as_dict("agent") == {"phase": "new", "later": 1, "edited": 1}
    assert "secret" not in repr(list(store.read())) + file.read_text()


def test_a_file_from_another_log_is_taken_in_whole(keys, ledger):
    with eventstore.open() as other:
        Keys(other).save("phase", "theirs", "agent")
        Ledger(other).update()
    keys.save("ours", 1, "agent")
    ledger.update()
    assert keys.as_dict("agent") == {"ours": 1, "phase": "theirs"}


def test_an_edit_is_taken_once_if_the_file_cannot_be_replaced(keys, ledger, file, monkeypatch):
    ledger.update()
    edit(file, lambda fields: fields.update(phase="edited"))

    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.replace", fail)
        with pytest.raises(StorageError, match=r"STATE.json cannot be written \(No space"):
            ledger.update()
    assert keys.load("phase", namespace="agent") == read(file)["phase"] == "edited"
    keys.save("phase", "later", "agent")
    ledger.update()
    assert read(file)["phase"] == "later"


def test_an_edit_at_the_last_moment_is_not_overwritten(keys, ledger, file, monkeypatch):
    ledger.update()
    keys.save("saved", 1, "agent")
    sync = native.sync

    def interfere(path):
        monkeypatch.setattr(native, "sync", sync)
        edit(file, lambda fields: fields.update(late=1))

    monkeypatch.setattr(native, "sync", interfere)
    ledger.update()
    assert keys.as_dict("agent") == {"late": 1, "saved": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "1: .*empty"),
        ('{"a": 1,\n}', "1: .*trailing comma"),
        ('{"a": 1}\nx', "2: .*trailing data"),
        ('{"a": 1,\n"a": 2}', "2: duplicate key"),
        ("{\n<<<<<<< HEAD\n}", "2: .*conflict"),
        ("[1]", "1: .*object"),
    ],
)
def test_a_broken_file_stops_a_start_and_is_left_alone(store, file, progress, work, text, cause):
    file.write_text(text)
    progress.write_text("notes\n")
    with pytest.raises(FileContentError, match=f"STATE.json, line {cause}"):
        work("a")
    assert (store.head, file.read_text()) == (0, text)


def test_a_file_broken_during_a_session_costs_neither_result_nor_line(sessions, file, progress):
    with pytest.raises(KeyError) as raised, sessions.run("t"):
        file.write_text("{")
        raise KeyError
    assert "STATE.json, line 1" in raised.value.__notes__[0]
    assert progress.read_text().endswith("-> failure\n") and file.read_text() == "{"


def test_real_files_are_taken_in_and_shown_equal(real_data, file):
    sources = list((real_data / "state").iterdir())
    assert sources
    for source in sources:
        file.write_bytes(source.read_bytes())
        with eventstore.open() as store:
            Ledger(store).update()
        ours = dict.fromkeys(["last_updated", "last_session", "_eventstore"])
        assert read(file) | ours == read(source) | ours


def test_edits_within_a_list_are_merged_item_by_item(keys, ledger, file):
    keys.save("features", [{"a": "todo"}, {"b": "todo"}, "c", "d"], "agent")
    ledger.update()
    keys.save("features", [{"a": "done"}, {"b": "todo"}, "c", "saved", "d"], "agent")
    edit(file, lambda fields: fields.update(features=[{"a": "todo"}, {"b": "wip"}, "c"]))
    ledger.update()
    assert keys.load("features", namespace="agent") == [{"a": "done"}, {"b": "wip"}, "c", "saved"]


def test_a_copy_of_an_edit_that_was_taken_undoes_nothing(keys, ledger, file):
    keys.save("phase", "first", "agent", ttl=1000)
    ledger.update()
    edit(file, lambda fields: fields.update(phase="edited"))
    copy = file.read_bytes()
    ledger.update()
    assert keys.get("phase", "agent").expires_at is not None
    for change, expected in [
        (lambda: keys.save("phase", "newer", "agent"), "newer"),
        (lambda: keys.erase("phase", "agent"), None),
    ]:
        change()
        file.write_bytes(copy)
        ledger.update()
        assert keys.load("phase", namespace="agent") == expected
