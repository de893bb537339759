"""Power cuts, failing disks and full ones. ``tools/long-run`` does more of the same."""

import errno
import mmap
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
from support.faults.disk import Disk, Platter, preloaded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def folder():
    """For a simulated disk."""
    if not shutil.which("cc"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a C compiler")
    with scratch() as made:
        yield made


def test_power_cuts(folder):
    counts = preloaded(power.cut_power, folder, 0, [0.5])
    assert set(counts) >= {"create", *power.STEPS, *power.LAST_STEPS}
    assert sum(counts.values()) > 400


def test_the_simulated_disk_keeps_only_what_was_synced(tmp_path):
    def image_after(*entries, share_kept=0):
        for entry in entries:
            platter.play(*entry)
        image = tmp_path / os.urandom(4).hex()
        platter.cut(image, rng, share_kept)
        return {file.name: file.read_bytes() for file in image.iterdir()}

    def synced_write(path, offset, data):
        return ("w", path, offset, data), ("S", path, offset, data)

    platter, rng, sync_folder = Platter(), random.Random(0), ("s", "", 0, b"")
    assert image_after(("c", "/a", 0, b""), ("w", "/a", 0, b"one"), ("s", "/a", 0, b"")) == {}
    assert image_after(sync_folder, ("w", "/a", 0, b"two")) == {"a": b"one"}
    assert image_after(*synced_write("/a", 3, b"!"), ("r", "/a", 0, "/b")) == {"a": b"one!"}
    assert image_after(sync_folder) == {"b": b"one!"}

    assert image_after(("x", "/b", 0, b""), ("s", "/b", 0, b""), share_kept=1) == {"b": b"one!"}
    assert platter.files() == {"/b": b"two!"}

    platter.play("w", "/b", 510, b"torn")
    ends = {image_after(share_kept=0.5)["b"][510:] for _ in range(100)}
    assert ends == {b"", b"to", b"\0\0rn", b"torn"}


def write_through_a_map(folder, file):
    with mmap.mmap(file, 0) as mapped:
        mapped[0] = 0


UNRECORDED = {
    "fallocate": lambda folder, file: os.posix_fallocate(file, 0, 100),
    "pwritev": lambda folder, file: os.pwritev(file, [b"new"], 0),
    "mmap": write_through_a_map,
    "openat": lambda folder, file: os.open("new", os.O_CREAT, dir_fd=folder),
    "mkdirat": lambda folder, file: os.mkdir("new", dir_fd=folder),
    "renameat": lambda folder, file: os.rename("a", "new", src_dir_fd=folder, dst_dir_fd=folder),
    "linkat": lambda folder, file: os.link("a", "new", src_dir_fd=folder, dst_dir_fd=folder),
}


def make_unrecorded_calls(folder):
    for name, call in UNRECORDED.items():
        disk = Disk(f"{folder}/{name}")
        with pytest.raises(AssertionError, match="the journal misses a change"), disk:
            Path(disk.root, "a").write_bytes(b"old")
            call(os.open(disk.root, os.O_RDONLY), os.open(f"{disk.root}/a", os.O_RDWR))
        assert disk.entries == [("c", "/a", 1, b""), ("w", "/a", 0, b"old")]


def test_a_call_that_the_recorder_misses_fails_the_trial(folder):
    preloaded(make_unrecorded_calls, folder)


# The long run tries every mishap on every script.
ON_SOME_SCRIPTS = {
    "stays full": set(failures.SCRIPTS) - {"archive", "import_log"},
    "is killed": set(failures.SCRIPTS) - {"archive", "import_log"},
    "fails every sync": {"create", "append_many"},
    "writes short": {"create", "append_many"},
}
CASES = [
    (script, mishap)
    for script in failures.SCRIPTS
    for mishap in failures.MISHAPS
    if script in ON_SOME_SCRIPTS.get(mishap, failures.SCRIPTS)
]


@pytest.mark.parametrize(("script", "mishap"), CASES)
def test_every_call_to_the_disk_goes_wrong_in_turn(folder, script, mishap):
    counts = preloaded(failures.break_every_call, folder, script, mishap)
    least = 2 if mishap in ("fails every sync", "writes short") else 3  # as a commit has
    assert counts["killed" if mishap == "is killed" else "raised"] >= least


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
