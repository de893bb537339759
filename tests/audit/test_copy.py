"""Compaction and backups."""

import os
import random
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eventstore
from eventstore import CorruptionError, InvalidInputError, NewEvent
from eventstore._audit import walk as _walk
from eventstore._copying import sweep as _sweep
from eventstore._copying.copy import Copy
from eventstore.backends import LOG, PIECES, ROWS
from support.audit import (
    ByType,
    Count,
    all_bytes,
    change,
    files,
    furnish,
    large,
    observed,
    stored,
    table,
)
from support.cli import run, run_json
from support.platforms import posix
from support.servers import SERVERS


def reached(store):
    marks = _sweep.passes(store._log, store.head, _walk.no_progress)
    return {key for each in marks for key in each.keys}


def test_compaction_changes_no_answer_and_sweeps(location):
    with eventstore.open(location) as store, eventstore.open(location, readonly=True) as reader:
        before, (records, pieces, rows) = observed(furnish(store)), stored(store)
        store.compact()
        assert observed(store) == observed(reader) == before
        assert (table(store, LOG), table(store, ROWS)) == (records, rows)
        assert set(table(store, PIECES)) == reached(store) < set(pieces)
        store.append("$gone", "T", large(0))
        assert reader.last("$gone").data == large(0)
        assert reader.verify().ok


def test_marks_that_do_not_fit_in_memory_take_several_passes(location, monkeypatch):
    monkeypatch.setattr(_sweep, "_MAX_MARKS", 20)
    monkeypatch.setattr("eventstore._log.tables.BULK_PAGE", 8)
    with eventstore.open(location) as store:
        store.append_many(NewEvent(f"$s{n % 8}", "T", large(n)) for n in range(16))
        store.prune(lambda _: range(1, 9))
        assert len(list(_sweep.passes(store._log, store.head, _walk.no_progress))) > 2
        store.compact()
        assert set(table(store, PIECES)) == reached(store)
        assert [event.data for event in store.read(prefix="$s")] == [large(n) for n in range(8, 16)]


def test_a_piece_that_is_used_again_during_compaction_stays(location):
    with eventstore.open(location) as store:
        store.append_many(NewEvent("$a", "T", large(n)) for n in range(2))
        store.prune(lambda _: [1])

        def reuse(done, total):
            if done == total and store.head == 3:
                store.append("$a", "T", large(0))

        store.compact(progress=reuse)
        assert (store.head, store.verify().problem) == (4, None)


def test_compaction_gives_space_back_as_estimated(store, path):
    store.append_many(NewEvent(f"$s{n % 50}", "T", large(n, n % 9)) for n in range(3000))
    store.prune(lambda _: range(1, 2000))
    before = files(path)
    estimate = run_json(path, "compact", "--dry-run")
    assert files(path) == before
    result = store.compact()
    assert result.after_bytes == store.size_bytes < result.before_bytes / 2
    assert estimate["after_bytes"] == pytest.approx(result.after_bytes, rel=0.05)
    assert len(os.listdir(path)) == 2
    assert run(path, "compact").stdout.startswith("Freed 0 B")


def test_no_erased_byte_stays_in_the_store_or_in_its_backup(store, path, tmp_path):
    marker = "marker" + os.urandom(8).hex()
    store.register(ByType())
    for n in range(600):
        store.append_many(
            [
                NewEvent(f"{n}{marker}", marker, [marker, *large(n, n % 3)], id=f"{marker}{n}"),
                NewEvent(f"{n}other", "T", large(n, n % 3)),
            ]
        )
    single = store.append("0other", "T", marker * 100)
    store.backup(tmp_path / "backup")
    store.erase(*(f"{n}{marker}" for n in range(600)), offsets=[single.offset])
    assert marker.encode() in all_bytes(path)
    store.compact()
    assert store.backup(tmp_path / "backup").removed == 601
    for folder in (path, tmp_path / "backup"):
        assert marker.encode() not in all_bytes(folder)


@posix
def test_compaction_keeps_owner_and_mode(store, path):
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for file in path.rglob("*"):
        os.chown(file, *owner)
        file.chmod(0o770 if file.is_dir() else 0o660)
    store.compact()
    found = {(s.st_uid, s.st_gid, s.st_mode & 0o666) for s in map(os.stat, path.rglob("*"))}
    assert found == {(*owner, 0o660)}


def test_compactions_at_once_take_turns(store):
    before, results = observed(furnish(store)), []
    threads = [threading.Thread(target=lambda: results.append(store.compact())) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(results), observed(store)) == (4, before)


def test_what_cannot_be_done_is_refused(store, path):
    with pytest.raises(eventstore.EventStoreError, match="inside atomically"):
        store.atomically(store.compact)
    with eventstore.open(path, readonly=True) as reader, pytest.raises(eventstore.ReadOnlyError):
        reader.compact()


def act(store, rng):
    stream, head = f"$s{rng.randrange(3)}", store.head
    match rng.randrange(12):
        case 0 if head:
            store.prune(lambda _: rng.sample(range(1, head + 1), min(head, 6)))
        case 1:
            store.erase(stream)
        case 2:
            store.erase(offsets=list(store.offsets(stream))[rng.randrange(3) :][:1])
        case 3:
            store.snapshot(Count())
        case 4:
            rng.choice([store.rebuild, lambda: store.delete_consumer("c")])()
        case 5:
            store.subscribe(consumer="c", after=head)
        case 6:
            store.prune(lambda _: list(store.offsets(stream)))
        case _:
            store.append(stream, "T", large(rng.randrange(3), rng.choice([0, 9])), id=f"e{head}")


@settings(max_examples=15)
@given(st.integers(0, 1 << 32))
def test_a_copy_is_exact_whatever_happens_between_its_pages(seed):
    rng = random.Random(seed)
    with pytest.MonkeyPatch.context() as patch, eventstore.open() as store:
        patch.setattr("eventstore._log.tables.BULK_PAGE", 5)
        store.register(ByType())
        read, budget, latest = store._log.read, [0], []

        def disturbed(work):
            if budget[0] and not store._log.backend.in_transaction and rng.random() < 0.3:
                left, budget[0] = budget[0] - 1, 0
                act(store, rng)
                latest[:] = table(store, LOG), table(store, ROWS)
                budget[0] = left
            return read(work)

        patch.setattr(store._log, "read", disturbed)
        with eventstore.open() as backup:
            for copy, target in [(store.compact, store), *[(None, backup)] * 2]:
                for _ in range(8):
                    act(store, rng)
                latest[:], budget[0] = (table(store, LOG), table(store, ROWS)), rng.randrange(12)
                copy() if copy else store.backup(backup.location)
                budget[0] = 0
                assert [table(target, LOG), table(target, ROWS)] == latest
                assert target.verify(projections=[ByType(), Count()]).problem is None
                whole = set(table(target, PIECES))
                target._log.read(lambda txn, keys=whole: list(_walk.descend(txn, keys, set())))


def test_a_backup_opens_as_the_same_store_and_is_kept_up_to_date(new_location, path):
    """From each backend to a folder, and from there back to that backend."""
    last = new_location()
    with eventstore.open(new_location()) as store:
        furnish(store)
        for copied, removed in [(13, 0), (0, 0), (4, 4)]:
            if removed:
                store.append("new", "T", large(30))
                store.delete_checkpoint("kept")
                store.erase("user")
                store.delete_consumer("mailer")
                store.prune(lambda _: [7])
            first = store.backup(path)
            with eventstore.open(path, readonly=True) as between:
                second = between.backup(last)
            for result in (first, second):
                assert (result.copied, result.removed) == (copied, removed)
                assert result.fingerprint == store.fingerprint()
            with eventstore.open(last, readonly=True) as copy:
                assert observed(copy) == observed(store)
                assert table(copy, ROWS) == table(store, ROWS)
                assert set(table(copy, PIECES)) == reached(copy)
                assert copy.verify(projections=[ByType(), Count()]).ok


def test_a_later_backup_writes_only_what_is_new(store, tmp_path, monkeypatch):
    from eventstore.backends.lmdb.environment import Transaction

    furnish(store).backup(tmp_path / "backup")
    store.append("$doc", "U", large(9) + large(12) + large(40, 1))
    written, put = [], Transaction._put
    monkeypatch.setattr(
        Transaction,
        "_put",
        lambda t, n, items, append: put(t, n, written.extend(items) or items, append),
    )
    store.backup(tmp_path / "backup")
    assert 0 < sum(len(value) for _, value in written) < 1500


@pytest.mark.parametrize("kind", ["files", "another log", "written to", "ahead", "itself", "file"])
def test_a_wrong_destination_is_refused_and_left_alone(store, path, tmp_path, kind):
    furnish(store)
    destination = path if kind == "itself" else tmp_path / "destination"
    if kind == "files":
        destination.mkdir()
        (destination / "notes.txt").write_text("mine")
    elif kind == "file":
        destination.write_text("mine")
    elif kind != "itself":
        if kind != "another log":
            store.backup(destination)
        with eventstore.open(destination) as other:
            other.append("theirs", "T")
        if kind == "written to":
            store.append("ours", "T")
    before = files(tmp_path)
    assert "Give" in run(path, "backup", destination, status=2).stderr or kind == "file"
    assert files(tmp_path) == before


def test_damage_does_not_reach_a_backup(path, tmp_path):
    with eventstore.open(path) as store:
        furnish(store).backup(tmp_path / "old")
        store.append("user", "T")
        store.append("user", "T")
        change(store, LOG, {(14).to_bytes(8): b"rubbish"})
        for name in ("old", "new/deep"):
            with pytest.raises(CorruptionError, match="offset 14"):
                store.backup(tmp_path / name)
    assert not (tmp_path / "new").exists()
    assert run_json(tmp_path / "old", "verify")["head"] == 13


@pytest.mark.parametrize("backend_name", SERVERS)
def test_an_unfinished_copy_on_a_server_is_known_and_started_again(store, location, monkeypatch):
    def fail(done, total):
        raise KeyboardInterrupt

    furnish(store)
    with pytest.raises(KeyboardInterrupt):
        store.backup(location, progress=fail)
    with eventstore.open(location) as copy:
        assert stored(copy) == ({}, {}, {})
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("eventstore.backends.site._InPlace._abandon", lambda *_: None)  # a kill
            store.backup(location, progress=fail)
        assert "never finished" in copy.verify().problem
        store.backup(location)
        assert (observed(copy), copy.verify().ok) == (observed(store), True)


def test_what_was_erased_since_an_earlier_copy(store, tmp_path):
    store.append_many(NewEvent(name, "T") for name in ["$a", "$a", "$b", "$b", "$c", "$c"])
    store.backup(tmp_path / "archive")
    store.prune(lambda _: [1, 2, 3])
    store.erase("$a", offsets=[6])
    store.append("$a", "T")
    with eventstore.open(tmp_path / "archive") as archive:
        with pytest.raises(InvalidInputError, match="not an earlier copy"):
            archive.erased_since(store)
        assert store.erased_since(archive) == {1, 2, 6}
        archive.append("x", "T")
        with pytest.raises(InvalidInputError, match="not an earlier copy"):
            store.erased_since(archive)


def test_an_archive_is_left_alone(store, location, tmp_path):
    furnish(store).backup(location, archive=True)
    store.append("user", "T")
    with eventstore.open(location) as archive:
        archive.compact()
        for is_archive in (False, True):
            with pytest.raises(InvalidInputError, match="is an archive"):
                store.backup(location, archive=is_archive)
        assert archive.backup(tmp_path / "plain").head == 13
    assert store.backup(tmp_path / "plain").copied == 1
    with pytest.raises(InvalidInputError, match="not empty"):
        store.backup(tmp_path / "plain", archive=True)


@pytest.mark.parametrize("how", ["erase", "prune"])
def test_a_stream_that_goes_while_its_pieces_are_copied_leaves_no_half_tree(
    store, monkeypatch, how
):
    """A writer that found a node there would take everything below it for granted."""
    value, put = large(0, 200), Copy._put
    store.append("$a", "T", value)
    last_but_one = sorted(table(store, PIECES))[-2]
    monkeypatch.setattr("eventstore._log.tables.BULK_PAGE", 1)

    def put_then_remove(copy, number, items):
        put(copy, number, items)
        if number == PIECES and items and items[0][0] == last_but_one:
            store.erase("$a") if how == "erase" else store.prune(lambda _: [1])

    monkeypatch.setattr(Copy, "_put", put_then_remove)
    store.compact()
    assert (store.head, table(store, PIECES)) == (2, {})
    store.append("$a", "T", value)
    assert store.last("$a").data == value
