import io
import json
import struct
from datetime import datetime

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import eventstore
from eventstore import FormatError, HistoryPrunedError, InvalidInputError, NewEvent
from eventstore.backends import LOG, PIECES
from eventstore.toolkit import is_identical
from support.audit import change, files, furnish, observed, table
from support.cli import run
from support.values import exactly, texts, values


def exported(store, **options):
    file = io.BytesIO()
    store.export(file, **options)
    return file.getvalue()


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else None


@settings(max_examples=20)
@given(st.lists(values, max_size=8), texts)
@example([{"$set": []}, {"$x": 1, "y": 2}, -0.0, 1e22, 2**53 + 1, -(10**5000)], "")
@example([struct.unpack(">d", b"\xff\xf8\0\0\0\0\0\1")[0], datetime(2026, 1, 1, fold=1)], "\ud800")
@example([nested(128, lambda inner: {1: inner}), nested(128, lambda inner: (inner,))], "\u2028")
def test_values_and_hashes_come_back_exactly(data, name):
    with eventstore.open() as store, eventstore.open() as copy:
        store.append(name, name, meta={name: {name}}, id=name)
        store.append_many(NewEvent(name, "T", value) for value in data)
        text = exported(store)
        for line in text.splitlines():
            json.loads(line, parse_constant=pytest.fail)
        eventstore.import_log(io.BytesIO(text), copy.location)
        assert table(copy, LOG) == table(store, LOG)
        for event, value in zip(copy.read(after=1), data, strict=True):
            assert is_identical(event.data, value)


def test_a_whole_log_goes_out_and_in(new_location):
    with eventstore.open(new_location()) as store:
        text, location = exported(furnish(store)), new_location()
        report = eventstore.import_log(io.BytesIO(text), location)
        assert (report.head, report.events, report.holes, report.late_holes) == (13, 9, 4, 0)
        with eventstore.open(location) as copy:
            assert observed(copy) == observed(store)
            assert exported(copy) == text
        with pytest.raises(InvalidInputError, match="not empty"):
            eventstore.import_log(io.BytesIO(text), location)


def test_the_lines_are_plain_json(store, path):
    event = store.append("order", "Paid", {"sum": 5, "tags": ("a",)}, meta={"actor": "me"})
    header, line, end = map(json.loads, run(path, "export").stdout.splitlines())
    assert header == {"format": "eventstore-export", "version": 1, "head": 1}
    assert line["data"] == {"sum": 5, "tags": {"$tuple": ["a"]}}
    assert (line["stream"], line["meta"], line["hash"]) == ("order", event.meta, event.hash)
    assert end["kind"] == "end"


@pytest.mark.parametrize("until", range(14))
def test_a_copy_that_is_cut_short_explains_its_own_holes(store, tmp_path, until):
    text = exported(furnish(store), until=until)
    eventstore.import_log(io.BytesIO(text), tmp_path / "copy")
    with eventstore.open(tmp_path / "copy") as copy:
        assert list(copy.read(until=until)) == list(store.read(until=until))
        assert all(event.stream == "$log/removals" for event in copy.read(after=until))
        assert {event.stream for event in copy.latest()} <= set(store.streams())
        if until >= 6:
            with pytest.raises(HistoryPrunedError):
                copy.last("$doc", 6)
        copy.append("$doc", "U")
        assert copy.verify().problem is None


def without(number):
    return lambda text: b"".join(
        line for n, line in enumerate(text.splitlines(True), 1) if n != number
    )


EDITS = {
    "cut in a line": (lambda text: text[: len(text) // 2], "line "),
    "cut at a line": (lambda text: text[: text.rindex(b'{"kind":"end"')], "no end line"),
    "a value": (lambda text: text.replace(b'"data":1,', b'"data":7,'), "line 3.*its hash"),
    "an event gone": (without(3), "line 3.*follows"),
    "a gap gone": (without(15), "checksum"),
    "a consumer": (lambda text: text.replace(b"mailer", b"sender"), "checksum"),
    "an unknown tag": (lambda text: text.replace(b"$set", b"$pickle"), "line 11"),
    "twice": (lambda text: text * 2, "after its end"),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_cut_off_or_edited_export_is_refused(store, tmp_path, name):
    edit, words = EDITS[name]
    text = edit(exported(furnish(store)))
    (tmp_path / "empty").mkdir()
    eventstore.open(tmp_path / "blank").close()
    before = files(tmp_path)
    for destination in ("new/deep", "empty", "blank"):
        with pytest.raises(InvalidInputError, match=f"cut off or edited: .*{words}"):
            eventstore.import_log(io.BytesIO(text), tmp_path / destination)
    assert files(tmp_path) == before


@pytest.mark.parametrize("text", [b"", b"[]", b"\xff\0", b'{"format":"x","version":1}'])
def test_another_file_is_no_export(path, text):
    with pytest.raises(FormatError, match="not an export"):
        eventstore.import_log(io.BytesIO(text), path)
    assert not path.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_as_windows_saves_it(store, tmp_path, encoding):
    store.append("é", "T", "line\r\n\u2028")
    text = exported(store).decode().replace("\n", "\r\n\r\n").rstrip()
    (tmp_path / "log.jsonl").write_bytes(text.encode(encoding))
    eventstore.import_log(tmp_path / "log.jsonl", tmp_path / "copy")
    assert run(tmp_path / "copy", "fingerprint").stdout.strip() == store.fingerprint()


def test_typed_events_are_exported_as_they_are_stored(store):
    class Paid(msgspec.Struct):
        cents: int

    store.append("a", "Paid", {"sum": 5})
    lift = {1: lambda data: {"cents": data["sum"] * 100}}
    store.register(eventstore.EventType(Paid, schema_version=2, upcasters=lift))
    assert b'"data":{"sum":5}' in exported(store)


def test_a_damaged_store_gives_what_can_be_read(path, tmp_path):
    with eventstore.open(path) as store:
        readable = [e for e in furnish(store).read(until=10) if e.offset not in (2, 7, 8)]
        change(store, LOG, {(2).to_bytes(8): b"rubbish"})
        change(store, PIECES, deletes=table(store, PIECES))
    result = run(path, "export", status=1)
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == [
        *(f"Lost offset {n}" for n in (2, 7, 8)),
        "Error",
    ]
    with pytest.raises(InvalidInputError, match="lacks offset 2"):
        eventstore.import_log(io.BytesIO(result.stdout_bytes), tmp_path / "saved")
    eventstore.import_log(io.BytesIO(result.stdout_bytes), tmp_path / "saved", accept_loss=True)
    with eventstore.open(tmp_path / "saved") as saved:
        found = [(e.offset, exactly(e.data)) for e in saved.read(until=10)]
        assert found == [(e.offset, exactly(e.data)) for e in readable]
        assert saved.last("$log/removals").data["reason"] == "damage"
        assert saved.verify().ok
