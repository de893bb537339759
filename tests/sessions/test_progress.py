import codecs
import json
import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore_projections import FileContentError, Ledger, LedgerFinding, LedgerImport, Sessions
from eventstore_projections._kit import shared_file as _shared_file
from support.platforms import posix

NOTES = "# Notes é 日本語\n\n- [ ] one\n"
OLD = (
    "# Log\n\n"
    "[2020-01-02 03:04:05] Session null: Set up [normal] -> success\n"
    "a note, é 日本語\n\n"
    "[2020-01-01 00:00:00] Session null: C:\\new [a] [fix] -> blocked\n"
    "[2020-01-01 00:00:00] Session null: C:\\new [a] [fix] -> blocked\n"
)
FORMS = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "no final newline": lambda text: text[:-1].encode(),
}


def ids(text):
    return re.findall(r"Session (\w+):", text)


def faults(ledger):
    return [(finding.kind, finding.line) for finding in ledger.check() if finding.is_fault]


def assert_made_again(ledger, progress):
    before = progress.read_bytes()
    progress.unlink()
    ledger.update()
    assert progress.read_bytes() == before


@pytest.mark.parametrize("form", FORMS)
def test_an_existing_file_only_grows_in_its_own_form(ledger, progress, work, form):
    progress.write_bytes(FORMS[form](NOTES))
    work("a")
    work("b")
    assert ledger.text().startswith(NOTES) and ids(ledger.text()) == ["a", "b"]
    ending = "\n" if form == "no final newline" else ""
    assert progress.read_bytes() == FORMS[form](ledger.text() + ending)
    assert faults(ledger) == []
    assert_made_again(ledger, progress)


def test_bytes_that_are_not_utf8_are_kept(ledger, progress, work):
    progress.write_bytes(b"caf\xe9\n")
    work("a")
    assert progress.read_bytes().startswith(b"caf\xe9\n[")
    assert_made_again(ledger, progress)


def test_an_update_with_nothing_to_do_changes_nothing(store, ledger, folder, progress, work):
    progress.write_text(NOTES)
    work("a")

    def state():
        return store.head, {file.name: file.stat().st_mtime_ns for file in folder.iterdir()}

    before = state()
    ledger.update()
    assert state() == before and sorted(before[1]) == ["PROGRESS.md", "STATE.json"]


def test_text_that_was_overwritten_is_still_in_the_log(store, sessions, progress, work):
    work("a")
    progress.write_text(progress.read_text() + "precious\n", newline="\n")
    with sessions.run("t", id="b"):
        progress.write_text("all new\n")
    assert progress.read_text().startswith("all new\n") and ids(progress.read_text()) == ["a", "b"]
    assert any("precious\n" in event.data["lines"] for event in store.read("$ledger/text"))


@pytest.mark.parametrize(
    "alter",
    [
        lambda line: line.replace("success", "failure"),
        lambda line: line.replace("task b", "something else"),
        lambda line: line.replace("Session b", "Session x"),
        lambda line: "[1999" + line[5:],
        lambda line: "- " + line,
    ],
)
def test_an_altered_line_is_kept_and_named(ledger, progress, work, alter):
    for id in "abc":
        work(id)
    a, b, c = progress.read_text().splitlines(keepends=True)
    progress.write_text(a + alter(b) + c)
    assert ledger.check() == [LedgerFinding("PROGRESS.md", 2, "altered", alter(b)[:-1], b[:-1])]
    ledger.update()
    assert progress.read_text() == a + alter(b) + c and faults(ledger) == [("altered", 2)]
    assert_made_again(ledger, progress)
    progress.write_text(a + c)
    assert ledger.check() == [LedgerFinding("PROGRESS.md", None, "missing", b[:-1], None)]
    ledger.update()
    assert progress.read_text() == a + b + c and ledger.check() == []


def test_repeated_and_misplaced_lines_are_named(ledger, progress, work):
    work("a")
    work("b")
    a, b = progress.read_text().splitlines(keepends=True)
    progress.write_text(b + a + a)
    assert faults(ledger) == [("misplaced", 2), ("repeated", 3)]


@pytest.mark.parametrize("written", [0, 1, 12, 40, -1, None])
def test_a_crash_at_any_point_of_the_write_leaves_one_line(ledger, progress, work, written):
    work("a")
    work("b", directory=None)
    before = progress.read_text()
    line = ledger.text().removeprefix(before)
    progress.write_text(before + line[:written])
    work("c")
    assert progress.read_text().startswith(before + line)
    assert progress.read_text().count("\n") == 3 and ledger.check() == []


def test_text_written_during_an_update_is_kept(ledger, progress, work, monkeypatch):
    work("a")
    work("b", directory=None)
    write = _shared_file.write

    def interfere(*arguments):
        monkeypatch.setattr(_shared_file, "write", write)
        progress.write_text(progress.read_text() + "late\n")
        write(*arguments)

    monkeypatch.setattr(_shared_file, "write", interfere)
    ledger.update()
    assert progress.read_text().splitlines()[1] == "late"
    assert progress.read_text() == ledger.text() and ids(ledger.text()) == ["a", "b"]


def test_an_erased_session_is_a_leftover_and_stays_out_of_the_log(store, ledger, progress, work):
    progress.write_text(NOTES)
    work("a")
    work("secret")
    progress.write_text(progress.read_text().replace("task secret", "altered secret"))
    ledger.update()
    store.erase("$session/secret")
    assert faults(ledger) == [("leftover", 5), ("leftover", None)]
    progress.write_text(progress.read_text() + "more\n")
    work("c")
    assert faults(ledger) == [("leftover", 5)]
    assert "secret" not in repr(list(store.read()))
    progress.unlink()
    ledger.update()
    assert ids(progress.read_text()) == ["a", "c"] and "more\n" in progress.read_text()
    assert ledger.check() == []


@posix
def test_the_files_may_be_in_the_stores_own_folder_or_be_links(path, folder, progress, work):
    progress.write_text(NOTES)
    (path / "PROGRESS.md").symlink_to(progress)
    work("a", directory=path)
    assert ids(progress.read_text()) == ["a"]
    assert json.loads((path / "STATE.json").read_text())["last_session"]["session_id"] == "a"


def test_a_conflict_in_the_ledger_changes_nothing(store, progress, folder, work):
    progress.write_text("x\n<<<<<<< HEAD\n")
    with pytest.raises(FileContentError, match=r"PROGRESS.md, line 2: .*conflict"):
        work("a")
    assert (store.head, os.listdir(folder)) == (0, ["PROGRESS.md"])


notes = st.sampled_from(["", "note", "# é", "[x]", "[2020-01-01 00:00:00] Session n: t [m] -> r"])
steps = st.tuples(st.sampled_from("eeuuidz"), st.integers(0, 20), notes)


@settings(max_examples=40)
@given(st.lists(steps, max_size=14))
def test_whatever_others_do_their_text_stays_and_ours_is_whole(steps):
    with eventstore.open() as store, tempfile.TemporaryDirectory() as folder:
        sessions, ledger = Sessions(store), Ledger(store, folder)
        file, ended = Path(folder, "PROGRESS.md"), []
        file.write_text("top\n")
        for action, place, note in [*steps, ("u", 0, "")]:
            lines = file.read_text().splitlines()
            if action == "e":
                ended.append(sessions.end(sessions.start("ours").id).id)
            elif action in "id":
                place = 1 + place % len(lines)
                lines[place : place + (action == "d")] = [note] if action == "i" else []
                file.write_text("\n".join(lines) + "\n")
            else:
                ledger.update()
                after = file.read_text()
                theirs = [line for line in after.splitlines() if "ours" not in line]
                assert theirs == [line for line in lines if "ours" not in line]
                assert re.findall(r"(\w+): ours", after) == ended
                assert after == ledger.text() and faults(ledger) == []
                if action == "z":
                    assert_made_again(ledger, file)


# Importing


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "old log.md"
    source.write_text(OLD)
    return source


@pytest.mark.parametrize("form", FORMS)
def test_an_import_comes_back_and_a_second_adds_what_is_new(store, ledger, sessions, source, form):
    source.write_bytes(FORMS[form](OLD))
    assert ledger.import_file(source) == LedgerImport(3, 4)
    assert source.read_bytes() == FORMS[form](OLD)
    assert ledger.text() == (OLD[:-1] if form == "no final newline" else OLD)
    assert [(s.id, s.mode, s.ended_at.day) for s in sessions.list()] == [
        ("null", "normal", 2),
        ("null~2", "fix", 1),
        ("null~3", "fix", 1),
    ]
    head = store.head
    assert (ledger.import_file(source), store.head) == (LedgerImport(0, 0), head)
    grown = "\n" + OLD.replace("a note", "first\n\na note") + OLD.splitlines()[-1] + "\n"
    source.write_bytes(FORMS[form](grown))
    assert ledger.import_file(source) == LedgerImport(1, 3)
    assert ledger.text().rstrip() == grown.rstrip()


def test_an_import_joins_a_ledger_that_is_in_use(store, ledger, progress, source, work):
    progress.write_text(NOTES)
    work("a")
    before = progress.read_text()
    ledger.import_file(source)
    work("b")
    assert progress.read_text() == ledger.text() and ledger.text().startswith(before + OLD)
    assert ledger.import_file(source) == LedgerImport(0, 0) and ledger.check() == []
    source.write_text(OLD + "new\n")
    assert ledger.import_file(source) == LedgerImport(0, 1)


def test_like_lines_of_another_file_are_sessions_of_their_own(ledger, source, tmp_path):
    ledger.import_file(source)
    other = tmp_path / "other.md"
    other.write_text("[2021-01-02 03:04:05] Session null: Set up [normal] -> success\n")
    assert ledger.import_file(other) == LedgerImport(1, 0)
    assert ledger.text() == OLD + other.read_text()


@pytest.mark.parametrize("was_recorded", [False, True])
def test_importing_the_ledgers_own_file_doubles_nothing(ledger, progress, work, was_recorded):
    progress.write_text(OLD)
    if was_recorded:
        ledger.update()
    assert ledger.import_file(progress).sessions == 3
    edited = OLD.replace("a note", "an edited note")
    progress.write_text(edited)
    work("a")
    assert progress.read_text().startswith(edited) and progress.read_text().count("\n") == 8
    assert ledger.text() == progress.read_text() and ledger.check() == []


def test_a_second_import_does_not_bring_back_what_was_erased(store, ledger, source):
    ledger.import_file(source)
    store.erase("$session/null")
    assert ledger.import_file(source) == LedgerImport(0, 0)
    assert "Set up" not in repr(list(store.read()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "1: .*empty"), (b"a\n>>>>>>> b\n", "2: .*conflict"), (b"a\ncaf\xe9", "2: .*UTF-8")],
)
def test_a_bad_file_is_not_imported(store, ledger, source, content, cause):
    source.write_bytes(content)
    with pytest.raises(FileContentError, match=f"old log.md, line {cause}"):
        ledger.import_file(source)
    assert store.head == 0


def test_real_files_come_back_equal(real_data, tmp_path):
    files = list((real_data / "progress").iterdir())
    assert files
    for file in files:
        with eventstore.open() as store:
            ledger = Ledger(store, tmp_path / file.name)
            ledger.import_file(file)
            assert ledger.import_file(file) == LedgerImport(0, 0)
            ledger.update()
            assert ledger.text().encode() == file.read_bytes()
            assert (ledger.directory / "PROGRESS.md").read_bytes() == file.read_bytes()
