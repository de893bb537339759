import json
import os
import random
import shutil
import signal
from datetime import timedelta

import msgspec
import pytest
from click.testing import CliRunner

import eventstore
from eventstore import InvalidInputError, NewEvent
from eventstore._audit import walk as _walk
from eventstore._derived import folds as _folds
from eventstore._derived.definition import Definition
from eventstore._format import records as _records
from eventstore._format import rows
from eventstore._format.records import offset_key as key
from eventstore._format.values import pack
from eventstore._log import streams
from eventstore._removal import explanations as _explanations
from eventstore.backends import LOG, PIECES, ROWS
from eventstore_projections import WorkQueue
from eventstore_tools.cli import cli
from support.audit import ByType, Count, change, files, furnish, observed, table
from support.cli import run, run_json
from support.platforms import posix


@pytest.fixture
def log(path):
    with eventstore.open(path) as store:
        yield furnish(store)


def forge(store, offset, rechain=True, **fields):
    """Rewrite an event as someone who knows the format would."""
    previous, forged = _records.FIRST_HASH, {}
    for at, record in table(store, LOG).items():
        n = int.from_bytes(at)
        if _records.is_hole(record):
            previous = _records.chain(previous, _records.open_hole(n, record).digest)
            continue
        body = _records.encoded_body(n, record)
        if n == offset:
            body = pack(msgspec.structs.replace(_records.open_record(n, record)[0], **fields))
        forged[at], previous = _records.make_record(previous, body)
    change(store, LOG, forged if rechain else {key(offset): forged[key(offset)]})


def flipped(value):
    return value[:-1] + bytes([value[-1] ^ 1])


def flip(store, number, at):
    change(store, number, {at: flipped(table(store, number)[at])})


def swap(store):
    records = table(store, LOG)
    change(store, LOG, {key(2): records[key(3)], key(3): records[key(2)]})


def punch(store):
    hole = _records.Hole(_records.digest_of(2, table(store, LOG)[key(2)]), store.time_at(2))
    change(store, LOG, {key(2): _records.make_hole(2, hole)})
    change(store, ROWS, deletes=[entry("user", 2)])


def entry(stream, offset):
    return streams.entry_key(rows.name_id(stream), offset)


def put_row(store, at, value):
    change(store, ROWS, [rows.add_crc(at, value)])


def first_row(store, space):
    return next(at for at in table(store, ROWS) if at.startswith(space))


def piece_of(store, offset):
    (body,) = store._log.read(lambda txn: _walk.bodies_at(txn, [offset]))
    return min(_walk.roots([body]))


def test_a_whole_log_verifies(log):
    seen = []
    report = log.verify(log.fingerprint(), progress=lambda *how_far: seen.append(how_far))
    assert (report.ok, report.head, report.events, report.holes) == (True, 13, 9, 4)
    assert (report.checked, report.unchecked) == (["by-type", "count"], [])
    assert seen == [(13, 13)]


TAMPERING = {
    "altered": (lambda s: flip(s, LOG, key(2)), 2, "does not match its digest"),
    "dropped": (lambda s: change(s, LOG, deletes=[key(2)]), 2, "is missing"),
    "reordered": (swap, 2, "holds the event of offset 3"),
    "forged alone": (lambda s: forge(s, 2, rechain=False, value=7), 3, "chain breaks"),
    "hidden as a hole": (punch, 2, "no removal explains"),
    "twice": (lambda s: (punch(s), flip(s, LOG, key(1))), 1, "does not match its digest"),
    "altered hole": (lambda s: flip(s, LOG, key(9)), 9, "checksum"),
    "altered removal": (lambda s: flip(s, LOG, key(11)), 11, "does not match its digest"),
    "listing no hole": (
        lambda s: forge(s, 12, value={"reason": "", "runs": [1, 1, 6, 1]}),
        2,
        "which is no hole",
    ),
    "listing the future": (
        lambda s: forge(s, 12, value={"reason": "", "runs": [8, 99]}),
        None,
        "removal at offset 12",
    ),
    "backdated": (lambda s: forge(s, 3, time=s.time_at(1) - timedelta(1)), 3, "backwards"),
    "altered piece": (lambda s: flip(s, PIECES, piece_of(s, 7)), 7, ""),
    "dropped piece": (lambda s: change(s, PIECES, deletes=[piece_of(s, 7)]), 7, "piece"),
    "repeated version": (
        lambda s: (forge(s, 3, version=2), put_row(s, entry("user", 3), pack(2))),
        3,
        "version 2, after 2",
    ),
    "skipped version": (
        lambda s: (forge(s, 3, version=9), put_row(s, entry("user", 3), pack(9))),
        3,
        "version 9, after 2",
    ),
}


@pytest.mark.parametrize("name", TAMPERING)
def test_tampering_is_named(log, name):
    tamper, offset, words = TAMPERING[name]
    tamper(log)
    report = log.verify()
    assert (report.ok, report.offset, report.is_mendable) == (False, offset, False)
    assert words in report.problem


def index_row(store):
    return first_row(store, rows.INDEX_ROW)


def wrong_snapshot(store):
    snapshot = _folds.encode_snapshot(Definition(Count()), 99)
    put_row(store, first_row(store, rows.SNAPSHOT), snapshot)


def drop_row(at):
    return lambda s: change(s, ROWS, deletes=[at])


DERIVED_DAMAGE = {
    "missing entry": (drop_row(entry("user", 2)), 2),
    "missing entry of a removal": (drop_row(entry("$log/removals", 11)), 11),
    "wrong entry": (lambda s: put_row(s, entry("user", 2), pack(7)), 2),
    "altered entry": (lambda s: flip(s, ROWS, entry("user", 2)), 2),
    "stray entry": (lambda s: put_row(s, entry("user", 7), pack(4)), 7),
    "entry past the head": (lambda s: put_row(s, entry("user", 99), pack(4)), 99),
    "missing name": (drop_row(b"nuser"), 1),
    "stray name": (lambda s: put_row(s, b"nsecret", b""), None),
    "missing id": (drop_row(streams.id_key("request")), 10),
    "stray id": (lambda s: put_row(s, streams.id_key("other"), key(1)), 1),
    "false gap": (lambda s: put_row(s, entry("user", 7), pack((4, 0))), 7),
    "wrong index row": (lambda s: put_row(s, index_row(s), pack(["T", 9])), 1),
    "missing index row": (lambda s: change(s, ROWS, deletes=[index_row(s)]), 1),
    "stray index row": (lambda s: put_row(s, index_row(s)[:-8] + key(9), pack(["T", 1])), 9),
    "wrong snapshot": (wrong_snapshot, 13),
    "altered register": (lambda s: flip(s, ROWS, first_row(s, rows.DERIVED)), None),
    "orphaned rows": (drop_row(rows.DERIVED + Definition(ByType()).id), None),
    "unknown row": (lambda s: put_row(s, b"q", b""), None),
}


@pytest.mark.parametrize("name", DERIVED_DAMAGE)
def test_damaged_derived_state_is_named_and_mended(log, name):
    damage, offset = DERIVED_DAMAGE[name]
    before = observed(log), list(log.query(ByType())), log.project(Count())
    damage(log)
    report = log.verify()
    assert (report.ok, report.offset, report.is_mendable) == (False, offset, True), report
    log.rebuild()
    assert log.verify().ok
    assert (observed(log), list(log.query(ByType())), log.project(Count())) == before


def test_a_lost_gap_comes_back_so_that_no_read_gives_an_older_answer(store):
    store.append_many(NewEvent("$a", "T", n) for n in range(3))
    store.prune(lambda _: [2])
    change(store, ROWS, deletes=[entry("$a", 2)])
    assert (store.verify().offset, store.last("$a", 2).offset) == (3, 1)
    store.rebuild()
    with pytest.raises(eventstore.HistoryPrunedError):
        store.last("$a", 2)


def test_a_pruned_stream_that_lost_its_name_is_forgotten(log):
    change(log, ROWS, deletes=[b"n$gone"])
    assert "lacks one that was pruned" in log.verify().problem
    log.rebuild()
    assert log.verify().ok


def test_unknown_projections_are_listed_and_a_rebuild_drops_them(log, path):
    with eventstore.open(path) as other:
        assert other.verify().unchecked == ["by-type", "count"]
        assert other.verify(projections=[Count()]).unchecked == ["by-type"]
        other.rebuild()
        assert other.verify().unchecked == []
    log.append("user", "T")
    assert len(list(log.query(ByType()))) == 7
    assert log.verify().ok


def test_only_a_fingerprint_shows_a_rewrite_or_a_rollback(store, path, tmp_path):
    store.append("a", "T", 1)
    store.backup(tmp_path / "earlier")
    store.append("a", "T", 2)
    fingerprint = store.fingerprint()
    with eventstore.open(tmp_path / "earlier") as earlier:
        assert earlier.verify().ok
        assert "cut short or rolled back" in earlier.verify(fingerprint).problem
    forge(store, 1, value=5)
    assert store.verify().ok
    assert "rewritten" in store.verify(fingerprint).problem


def test_a_fingerprint_outlives_its_event(store):
    empty = store.fingerprint()
    event = store.append("a", "T")
    assert store.fingerprint() == f"1:{event.hash}"
    store.erase("a")
    store.compact()
    assert store.verify(f"\ufeff 1:{event.hash.upper()}\r\n").ok
    assert store.verify(empty).ok
    assert not store.verify("0:" + "1" * 64).ok


@pytest.mark.parametrize("text", ["", "12", "1:abc", "-1:" + "0" * 64, "1:" + "g" * 64])
def test_a_malformed_fingerprint_is_bad_input(store, path, text):
    with pytest.raises(InvalidInputError, match="not a fingerprint"):
        store.verify(text)
    assert "not a fingerprint" in run(path, "verify", f"--fingerprint={text}", status=2).stderr


def test_removals_between_pages_are_no_damage(store, monkeypatch):
    monkeypatch.setattr("eventstore._log.tables.BULK_PAGE", 3)
    monkeypatch.setattr(_explanations, "_WINDOW", 7)
    store.register(ByType())
    store.append_many(NewEvent(f"$s{n % 5}", "T", n) for n in range(40))
    store.snapshot(Count())
    rng = random.Random(1)

    def disturb(done, total):
        store.prune(lambda _: rng.sample(range(1, 41), 2))
        store.erase(f"$s{rng.randrange(30)}", offsets=[rng.randrange(1, 41)])
        store.append(f"$s{rng.randrange(7)}", "T")

    assert store.verify(progress=disturb).problem is None


def test_the_command(log, path):
    fingerprint = run(path, "fingerprint").stdout
    assert run_json(path, "fingerprint")["offset"] == 13
    before = files(path)
    shown = run(path, "verify", "--fingerprint", fingerprint, "--projection", "support.audit:Count")
    assert shown.stdout.splitlines() == [
        "OK: 9 events, 4 holes. The fingerprint matches.",
        "Projections that agree with the log: count",
        "Projections not checked (name them with --projection): by-type",
    ]
    assert files(path) == before
    for spec in ("nothing", "nowhere:X", "support.audit:large"):
        assert spec in run(path, "verify", "--projection", spec, status=2).stderr
    flip(log, LOG, key(2))
    failed = run(path, "verify", "--json", status=1)
    assert json.loads(failed.stdout)["offset"] == 2
    assert "at offset 2" in failed.stderr


@posix
def test_the_command_outlives_a_reader_that_dies_of_a_signal(log, path, monkeypatch):

    monkeypatch.setattr(eventstore.Store, "verify", lambda *_, **__: os.kill(os.getpid(), 9))
    assert signal.strsignal(9) in run(path, "verify", status=1).stderr


def test_the_command_survives_any_overwritten_page(path, tmp_path):
    with eventstore.open(path) as store:
        furnish(store).compact()
        expected = observed(store)
    (data,) = path.glob("log-*/data.mdb")
    rng, failures = random.Random(0), 0
    for page in range(data.stat().st_size // 4096):
        copy = shutil.copytree(path, tmp_path / str(page))
        with (copy / data.relative_to(path)).open("r+b") as file:
            file.seek(page * 4096 + 8)
            file.write(rng.randbytes(4088))
        result = CliRunner().invoke(cli, ["--store", str(copy), "verify"], catch_exceptions=False)
        failures += result.exit_code != 0
        if result.exit_code == 0:
            with eventstore.open(copy, readonly=True) as store:
                assert observed(store) == expected
    assert failures > 4


def test_the_command_knows_our_own_projections(store, path):
    queue = WorkQueue(store, "mail")
    queue.submit("letter")
    queue.claim()
    store.checkpoint()
    report = run_json(path, "verify")
    assert (report["checked"], report["unchecked"]) == (
        ["$job/mail/claims", "$job/submissions"],
        [],
    )
