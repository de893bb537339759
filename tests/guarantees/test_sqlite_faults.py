"""The trials of LMDB, on SQLite, plain and encrypted. ``tools/long-run`` leaves out no call."""

import errno
import itertools
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import eventstore
from support.faults import failures, histories, power
from support.faults.children import fresh, scratch
from support.faults.disk import Disk, Platter, preloaded
from support.faults.places import KEY, variables_for

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
    pytest.mark.slow,
]
both = pytest.mark.parametrize("backend", ["sqlite", "encrypted"])


@pytest.fixture
def folder():
    if not shutil.which("cc"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a C compiler")
    with scratch() as made:
        yield made


@both
def test_power_cuts(folder, backend):
    counts = preloaded(power.cut_power, folder, 0, [0.5], 5, backend=backend)
    assert set(counts) >= {"create", *power.STEPS, *power.LAST_STEPS}
    assert sum(counts.values()) > 300


@both
def test_kills_and_pauses(tmp_path, backend):
    counts = fresh(histories.kill_and_check, tmp_path, 0, 20, **variables_for(backend))
    assert min(counts[outcome] for outcome in ("done", "refused", "unknown", "read")) > 0


@pytest.mark.parametrize(
    ("script", "mishap", "stride", "backend"),
    [
        ("create", "is killed", 1, "encrypted"),
        ("create", "stays full", 1, "sqlite"),
        ("append_many", "fails once", 3, "encrypted"),
        ("append_many", "fails every sync", 1, "sqlite"),
        ("append_many", "is killed", 3, "sqlite"),
        ("compact", "stays full", 3, "sqlite"),
        ("compact", "is killed", 3, "encrypted"),
        ("first backup", "fails every sync", 1, "encrypted"),
        ("later backup", "is killed", 7, "sqlite"),
    ],
)
def test_calls_to_the_disk_go_wrong_in_turn(folder, script, mishap, stride, backend):
    counts = preloaded(
        failures.break_every_call, folder, script, mishap, 0, stride, backend=backend
    )
    assert counts["killed" if mishap == "is killed" else "raised"] >= 4


NEW_KEY = "a7" * 32


def fill(root):
    with eventstore.open(f"sqlite:///{root}/s.db") as store:
        store.append("s", "T", random.Random(0).randbytes(20_000))
        return store.fingerprint()


def keys_that_open(root, fingerprint):
    found = []
    for key in (KEY, NEW_KEY):
        try:
            with eventstore.open(f"sqlite:///{root}/s.db", readonly=True, key=key) as store:
                assert store.verify(fingerprint).ok
            found.append(key)
        except eventstore.EncryptionError:
            pass
    return found


def cut_a_change_of_key(folder):
    with Disk(f"{folder}/disk") as disk:
        fingerprint = fill(disk.root)
        disk.mark("filled")
        eventstore.change_key(f"sqlite:///{disk.root}/s.db", NEW_KEY)
    platter, rng, seen = Platter(), random.Random(0), []
    for number, entry in enumerate(disk.entries):
        platter.play(*entry)
        if platter.marks:
            platter.cut(image := Path(folder, str(number)), rng, 0.5)
            seen += [keys_that_open(image, fingerprint)]
    return seen


def test_a_change_of_key_is_all_or_nothing_at_every_power_cut(folder):
    seen = preloaded(cut_a_change_of_key, folder, backend="encrypted")
    assert {tuple(keys) for keys in seen} == {(KEY,), (NEW_KEY,)}
    assert seen[-1] == [NEW_KEY]


def fail_a_change_of_key(folder):
    for number in itertools.count():
        with Disk(f"{folder}/{number}") as disk:
            fingerprint, told = fill(disk.root), [NEW_KEY]
            disk.fail(number, 1 << 30, errno.ENOSPC)
            try:
                eventstore.change_key(f"sqlite:///{disk.root}/s.db", NEW_KEY)
            except eventstore.StorageError as error:
                told = [KEY, NEW_KEY] if "one of the two keys" in str(error) else [KEY]
            calls = disk.mend()
        (key,) = keys_that_open(disk.root, fingerprint)
        assert key in told
        if calls <= number:
            break
    return number


def test_a_change_of_key_that_fails_says_so(folder):
    assert preloaded(fail_a_change_of_key, folder, backend="encrypted") > 20


def use_a_marker_in_every_way(folder, marker):
    """Returns the files that the marker was ever written to, and all that were written."""
    from support.marked import use_everything

    with Disk(f"{folder}/disk") as disk:
        os.mkdir(temporary := f"{disk.root}/tmp")
        tempfile.tempdir = temporary
        use_everything(disk.root, marker)
    written = [(path, data) for kind, path, _, data in disk.entries if kind == "w"]
    marked = {path for path, data in written if marker.encode() in data}
    return sorted(marked), sorted({path for path, _ in written})


@both
def test_a_marker_is_in_no_byte_that_is_ever_written(folder, backend):
    """Every call that writes is seen, to temporary files too. A plain store shows that it looks."""
    variables = {"backend": backend, "SQLITE_TMPDIR": f"{folder}/disk/tmp"}
    marked, written = preloaded(use_a_marker_in_every_way, folder, os.urandom(8).hex(), **variables)
    for part in ("store.db-wal", "backup.db", "-staging/", "/tmp/eventstore-", "/tmp/etilqs_"):
        assert any(part in path for path in (marked if backend == "sqlite" else written)), part
    assert backend == "sqlite" or marked == []
