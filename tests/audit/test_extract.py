import io
import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore import CorruptionError, HistoryPrunedError, InvalidInputError, NewEvent
from eventstore.backends import LOG, PIECES
from eventstore_projections import Keys, Retention
from support.audit import all_bytes, change, furnish, large, observed, table
from support.cli import run, run_json


def exported(store, **options):
    file = io.BytesIO()
    store.export(file, **options)
    return file.getvalue()


def opened(text, location=None):
    store = eventstore.open(location)
    eventstore.import_log(io.BytesIO(text), store.location)
    return store


def users_events(store):
    return [event for event in store.read() if not event.stream.startswith("$log/")]


@pytest.fixture(scope="module")
def furnished():
    with eventstore.open() as store:
        yield furnish(store)


@settings(max_examples=25)
@given(
    st.sets(
        st.sampled_from(["user", "$gone", "$doc", "secret", "$log/checkpoints", "$log/removals"])
    ),
    st.lists(st.integers(1, 12), max_size=4),
    st.integers(0, 13),
)
def test_an_extract_has_what_was_chosen_and_the_whole_logs_chain(furnished, names, offsets, until):
    chosen = [e for e in furnished.read(until=until) if e.stream in names or e.offset in offsets]
    with opened(exported(furnished, streams=names, offsets=offsets, until=until)) as extract:
        assert list(extract.read(until=until)) == chosen
        assert [*map(extract.time_at, range(until + 1))] == [
            *map(furnished.time_at, range(until + 1))
        ]
        report = extract.verify()
        assert report.ok and furnished.verify(report.extract_of).ok, report
        assert report.extract_of.startswith(f"{until}:")
        ours, theirs = observed(extract)[1], observed(furnished)[1]
        for name in names & {*ours}:  # a pruned past is still refused, and not answered wrongly
            assert ours[name][1][: until + 1] == theirs[name][1][: until + 1]
        extract.append("user", "T")
        extract.rebuild()
        assert extract.verify(report.extract_of).ok


def test_an_extract_goes_out_and_in_on_every_backend(new_location):
    with eventstore.open(new_location()) as store:
        furnish(store)
        report = store.export(file := io.BytesIO(), streams="$doc", offsets=[2, 9])
        assert (report.events, report.omitted, report.late_holes) == (3, 10, 1)
        imported = eventstore.import_log(io.BytesIO(file.getvalue()), location := new_location())
        assert (imported.events, imported.omitted, imported.is_extract) == (3, 10, True)
        with eventstore.open(location) as extract:
            assert extract.verify(store.fingerprint()).extract_of == store.fingerprint()
        assert store.verify().extract_of is None


def test_nothing_of_anyone_else_is_in_it(store, tmp_path):
    store.append("$doc/ana", "Saved", large(1))
    store.append("$doc/bo", "Saved-bo", [*large(1), "bo's"], meta={"bo": 1}, id="id-bo")
    store.append_many(NewEvent(f"$doc/{name}", "Saved", 2) for name in ("ana", "bo", "ana"))
    store.append_many(NewEvent("$shared", "Seen", name) for name in ("bo", "ana", "bo", "ana"))
    store.append("$doc/bo-gone", "Saved")
    store.prune(lambda _: [3, 4, 6, 10], reason="bo left")
    store.erase(offsets=[8], reason="bo asked")
    store.checkpoint(id="before-bo", meta={"for": "bo"})
    store.subscribe(consumer="mail-bo")
    text = exported(store, streams=["$doc/ana", "$doc/nobody"], offsets=[7])

    found = [json.loads(line) for line in text.splitlines()[1:-1]]
    assert [line["offset"] for line in found if line["kind"] == "event"] == [1, 5, 7]
    assert [line["stream"] for line in found if line["kind"] == "gap"] == ["$doc/ana"]
    others = [line for line in found if line["kind"] not in ("event", "gap")]
    assert {tuple(line) for line in others} == {("kind", "offset", "time", "delays_us", "digests")}
    with opened(text, tmp_path / "extract") as extract:
        assert extract.streams() == ["$doc/ana", "$log/extract", "$log/removals", "$shared"]
        assert (extract.consumers(), extract.checkpoints()) == ({}, [])
    for word in (b"/bo", b"-bo", b"bo's", b"bo left", b"bo asked", b"nobody"):
        assert word not in text + all_bytes(tmp_path / "extract")


def test_an_offset_that_is_left_out_takes_under_fifty_bytes(store):
    store.append_many(NewEvent("other", "T", n) for n in range(9000))
    text = exported(store, offsets=[4096, 4097, 9000])
    assert len(text) < 50 * 9000
    with opened(text) as extract:
        assert [event.data for event in users_events(extract)] == [4095, 4096, 8999]
        assert extract.verify(store.fingerprint()).ok


def test_choosing_nothing_gives_nothing(furnished):
    for nothing in ({"streams": []}, {"offsets": iter(())}):
        with opened(exported(furnished, **nothing)) as extract:
            assert users_events(extract) == []


@pytest.mark.parametrize(
    "bad",
    [{"offsets": [14]}, {"offsets": 3}, {"offsets": "3"}, {"offsets": [13]}, {"streams": [1]}],
)
def test_a_bad_choice_writes_nothing(furnished, bad):
    with pytest.raises(InvalidInputError):
        furnished.export(file := io.BytesIO(), **bad)
    assert file.getvalue() == b""


def test_the_commands_say_that_it_is_an_extract(store, tmp_path):
    store.append("ana", "T", 1)
    early = store.fingerprint()
    store.append_many(NewEvent(name, "T", 2) for name in ("bo", "ana"))
    (tmp_path / "ana.jsonl").write_bytes(exported(store, streams=["ana"]))
    extract, whole = tmp_path / "extract", store.fingerprint()
    assert "is an extract" in run(extract, "import", tmp_path / "ana.jsonl").stdout
    said = run(extract, "verify", "--fingerprint", whole).stdout
    assert "fingerprint matches" in said and "is an extract" in said and "nothing" not in said
    assert "nothing of the 1 event after" in run(extract, "verify", "--fingerprint", early).stdout
    assert run_json(extract, "verify")["extract_of"] == whole
    for _ in range(3):
        store.append("bo", "T")
        said = run(extract, "verify", "--fingerprint", store.fingerprint(), status=1).output
        assert "extract ends at offset 3" in said


def sealed(lines):
    text = b"".join(msgspec.json.encode(line) + b"\n" for line in lines)
    return text + msgspec.json.encode({"kind": "end", "checksum": blake3(text).hexdigest()})


def test_a_forged_extract_is_refused_or_fails_the_fingerprint(store):
    store.append_many(NewEvent(name, "T", 5) for name in ("bo", "ana", "bo"))
    text = exported(store, streams=["ana"])
    header, before, event, after = map(json.loads, text.splitlines()[:-1])
    for lines, words in [
        ([header, before, event | {"data": 6}, after], "its hash"),
        ([header, before | {"digests": after["digests"]}, event, after], "its hash"),
        ([header, before, event, after | {"delays_us": [0]}], "as many digests"),
        ([header, before, event, after | {"time": "2001-01-01T00:00:00Z"}], "backwards"),
        ([header | {"version": 1}, before, event, after], "only an extract"),
    ]:
        with eventstore.open() as empty, pytest.raises(InvalidInputError, match=words):
            eventstore.import_log(io.BytesIO(sealed(lines)), empty.location)
    with opened(sealed([header, before, event, after | {"digests": before["digests"]}])) as forged:
        assert not forged.verify(store.fingerprint()).ok


def test_every_copy_of_an_extract_is_one(furnished, tmp_path):
    with opened(exported(furnished, streams=["user", "$doc"])) as extract:
        extract.append("mine", "T")
        extract.compact()
        extract.backup(tmp_path / "backup")
        extract.erase("mine")
        extract.backup(tmp_path / "backup")
        cuts = [{}, {"until": 7}, {"until": 13}, {"until": 14}, {"streams": ["user"]}]
        assert all(extract.export(io.BytesIO(), **cut).is_extract for cut in cuts)
        copies = [opened(exported(extract, **cut)) for cut in cuts]
    for copy in [eventstore.open(tmp_path / "backup"), *copies]:
        with copy:
            report = copy.verify(f"3:{furnished.last('user').hash}")
            assert report.ok and report.extract_of


def test_an_extract_does_not_pass_for_a_backup_nor_spoil_one(store, tmp_path):
    keys = Keys(store)
    keys.save("ana", 1)
    keys.save("bo", 1)
    store.backup(tmp_path / "backup")
    with opened(exported(store, offsets=[1]), tmp_path / "extract") as extract:
        with pytest.raises(InvalidInputError, match="is an extract"):
            extract.backup(tmp_path / "backup")
        with pytest.raises(InvalidInputError, match="is an extract"):
            store.erased_since(extract)
    with pytest.raises(InvalidInputError, match="not an earlier copy"):
        store.backup(tmp_path / "extract")
    assert run(tmp_path / "backup", "get", "bo").stdout.strip() == "1"


def test_a_restore_in_an_extract_refuses_a_pruned_past(store):
    for value in range(3):
        Keys(store).save("ana", value)
    Retention(keep_versions=1).prune(store)
    with opened(exported(store, streams=store.streams("$key/"))) as extract:
        with pytest.raises(HistoryPrunedError):
            Keys(extract).restore(1)
        assert Keys(extract).load("ana") == 2


def test_an_extract_is_whole_while_its_stream_is_pruned(store):
    def churn():
        for n in range(60):
            last = store.append("$doc", "U", large(n, 2)).offset
            store.prune(lambda _: store.offsets("$doc", until=last - 1))  # noqa: B023

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(churn)
        texts = [exported(store, streams=["$doc"]) for _ in range(8)]
        work.result()
    for text in texts:
        with opened(text) as extract:
            assert store.verify(extract.verify().extract_of).ok


def test_damage_stops_an_extract_only_where_it_matters(path):
    with eventstore.open(path) as store:
        change(furnish(store), PIECES, deletes=table(store, PIECES))
        with opened(exported(store, streams=["user"])) as extract:
            assert extract.verify(store.fingerprint()).ok
        with pytest.raises(CorruptionError):
            exported(store, streams=["$doc"])
        change(store, LOG, {(10).to_bytes(8): b"rubbish"})
        with pytest.raises(CorruptionError, match="offset 10"):
            exported(store, streams=["user"])
