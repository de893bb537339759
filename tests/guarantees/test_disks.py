"""Power cuts, failing disks and full ones. ``tools/long-run`` does more of the same."""

import errno
import os
import random
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import eventstore
from support.faults import failures, power
from support.faults.children import forked, fresh, scratch
from support.faults.disk import Platter, preloaded

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)


@pytest.fixture
def folder():
    with scratch() as made:
        yield made


def test_power_cuts(folder):
    counts = preloaded(power.cut_power, folder, 0, [0.5])
    assert set(counts) >= {"create", "backup", *power.STEPS}
    assert sum(counts.values()) > 400


def test_the_simulated_disk_keeps_only_what_was_synced(tmp_path):
    def image_after(*entries):
        for entry in entries:
            platter.play(*entry)
        image = tmp_path / os.urandom(4).hex()
        platter.cut(image, random.Random(0), 0)
        return {file.name: file.read_bytes() for file in image.iterdir()}

    platter, sync_folder = Platter(), ("s", "", 0, b"")
    assert image_after(("c", "/a", 0, b""), ("w", "/a", 0, b"one"), ("s", "/a", 0, b"")) == {}
    assert image_after(sync_folder, ("w", "/a", 0, b"two")) == {"a": b"one"}
    assert image_after(("D", "/a", 3, b"!"), ("r", "/a", 0, "/b")) == {"a": b"one!"}
    assert image_after(sync_folder) == {"b": b"one!"}


# Of the two longest scripts, the long run tries every mishap.
CASES = [
    (script, mishap)
    for script in failures.SCRIPTS
    for mishap in failures.MISHAPS
    if script not in ("compact", "first backup") or mishap == "fails once"
]


@pytest.mark.parametrize(("script", "mishap"), CASES)
def test_every_call_to_the_disk_goes_wrong_in_turn(folder, script, mishap):
    counts = preloaded(failures.break_every_call, folder, script, mishap)
    assert counts["killed" if mishap == "is killed" else "raised"] >= 3


def fill(store, make_room):
    told = []
    with pytest.raises(eventstore.StorageError, match="free space"):
        while len(told) < 1000:
            told.append(store.append("user", "T", os.urandom(3000)))
    with pytest.raises(eventstore.StorageError):
        store.append("user", "T", os.urandom(300_000))
    assert list(store.read()) == told
    make_room()
    told.append(store.append("user", "T", os.urandom(300_000)))
    assert (list(store.read()), store.verify().ok) == (told, True)
    return len(told)


def test_a_limit_on_the_size_of_files(store):
    def limit(size_bytes):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY))

    def run():
        limit(500_001)
        return fill(store, lambda: limit(resource.RLIM_INFINITY))

    assert forked(run) > 20


def fill_a_file_system(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", folder], check=True)
    ballast, path = Path(folder, "ballast"), Path(folder, "store")
    ballast.write_bytes(bytes(1_000_000))
    with eventstore.open(path) as store:
        count = fill(store, ballast.unlink)
    next(path.glob("*/lock.mdb")).unlink()  # as in a copy that left it out
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        ballast.write_bytes(bytes(2_000_000))
    with pytest.raises(eventstore.StorageError, match="free space"):  # and not a SIGBUS
        eventstore.open(path)
    ballast.unlink()
    with eventstore.open(path) as store:
        assert store.head == count
    return count


def test_a_file_system_that_is_full(tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    probe = [*own_mounts, "mount", "-t", "tmpfs", "none", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    assert fresh(fill_a_file_system, tmp_path, prefix=own_mounts) > 20
