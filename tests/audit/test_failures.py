"""Kills and full disks, in real processes."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import pytest

import eventstore
from eventstore import NewEvent
from support.audit import files, furnish, large, observed
from support.cli import spawn
from support.platforms import posix

WRITER = """
import itertools, os, sys, time, eventstore
store, name = eventstore.open(sys.argv[1]), sys.argv[2]
with open(sys.argv[3], "wb", buffering=0) as acknowledged:
    for n in itertools.count():
        event = store.append(name, "T", [str(n) * 200, "x" * 900])
        acknowledged.write(f"{event.offset} {event.hash}\\n".encode())
        store.append("$scratch" + name, "T", os.urandom(700))
        if n % 20 == 19:
            store.prune(lambda s: s.offsets("$scratch" + name))
        time.sleep(0.01)
"""

COPIER = """
import sys, eventstore
store = eventstore.open(sys.argv[1])
while True:
    store.compact() if sys.argv[2] == "compact" else store.backup(sys.argv[2])
    print(flush=True)
"""


def python(code, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **options)


def test_kills_among_three_writers_lose_no_acknowledged_event(store, path, tmp_path):
    rng, backup = random.Random(0), tmp_path / "backup"
    notes = [tmp_path / f"acknowledged-{n}" for n in range(3)]
    writers = [python(WRITER, path, f"w{n}", note) for n, note in enumerate(notes)]
    try:
        while not all(store.version(f"w{n}") for n in range(3)):
            assert store.wait(store.head, 60)
        for what in ["compact", backup] * 4:
            with python(COPIER, path, what, stdout=subprocess.PIPE) as copier:
                has_copied = copier.stdout.readline()
                time.sleep(rng.uniform(0, 0.2))
                copier.kill()
            assert has_copied
            if what == backup:
                with eventstore.open(backup, readonly=True) as copy:
                    assert copy.verify().problem is None
                    assert store.verify(copy.fingerprint()).ok
        assert store.verify().problem is None
        assert [writer.poll() for writer in writers] == [None] * 3
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    acknowledged = {line for note in notes for line in note.read_text().splitlines()}
    assert len(acknowledged) > 30
    store.backup(backup)
    for location in (path, backup):
        with eventstore.open(location, readonly=True) as copy:
            assert acknowledged <= {f"{event.offset} {event.hash}" for event in copy.read()}


def is_killed_at_step(step, work):
    """Run ``work`` in a child that dies just before its so-manieth change to a folder."""
    if (child := os.fork()) == 0:
        steps = iter(range(step))

        def call(function, *arguments, **options):
            if next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        try:
            for name in ("fsync", "rename", "replace", "unlink", "rmdir", "mkdir"):
                setattr(os, name, partial(call, getattr(os, name)))
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@posix
def test_compaction_can_be_killed_at_every_step(store, path):
    furnish(store)
    step = 0
    while is_killed_at_step(step, store.compact):
        step += 1
        event = store.append("after", "T", step)
        assert store.verify(f"{event.offset}:{event.hash}").ok
        store.compact()
        assert len(os.listdir(path)) == 2
    assert step > 15
    assert [event.data for event in store.read("after")] == list(range(1, step + 1))


@posix
def test_a_first_backup_that_is_killed_is_whole_or_absent(store, tmp_path):
    expected = observed(furnish(store))
    step = 0
    while is_killed_at_step(step, partial(store.backup, tmp_path / str(step))):
        try:
            eventstore.open(tmp_path / str(step), readonly=True).close()
        except eventstore.StoreNotFoundError:
            store.backup(tmp_path / str(step))
        with eventstore.open(tmp_path / str(step), readonly=True) as copy:
            assert observed(copy) == expected
        step += 1
    assert step > 15


IMPORT = "import sys, eventstore; eventstore.import_log(*sys.argv[1:])"


@posix
@pytest.mark.parametrize("what", ["compact", "backup", "later backup", "export", "import"])
def test_a_full_disk_is_a_clear_error_and_changes_nothing(store, path, tmp_path, what):
    """A limit on the size of files stands in for the disk."""
    import resource

    destination = tmp_path / "destination"
    furnish(store)
    if what == "later backup":
        store.backup(destination)
    store.append_many(NewEvent("big", "T", large(n)) for n in range(100))
    with (tmp_path / "log.jsonl").open("wb") as file:
        store.export(file)
    before = files(tmp_path)
    options = {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    if what == "import":
        process = python(IMPORT, tmp_path / "log.jsonl", destination, **options)
    else:
        process = spawn(path, *(["backup", destination] if "backup" in what else [what]), **options)
    errors = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert "Check the free space" in errors[-1]
    assert len(errors) == 1 or what == "import"
    if what == "later backup":
        with eventstore.open(destination, readonly=True) as copy:
            assert (copy.head, copy.verify().ok) == (13, True)
    else:
        assert files(tmp_path) == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_an_export_to_a_full_disk(store, path):
    furnish(store)
    with open("/dev/full", "wb") as full:
        process = spawn(path, "export", stdout=full, stderr=subprocess.PIPE, text=True)
    errors = process.communicate()[1].splitlines()
    assert (process.returncode, len(errors)) == (1, 1)
    assert "No space left" in errors[0]


@posix
def test_a_fork_during_a_backup_does_not_deadlock(store, tmp_path):
    """A later backup is in transactions of two stores, and a fork waits for those of each."""
    furnish(store).backup(tmp_path / "backup")
    store.append("user", "T")
    forker = threading.Thread(target=lambda: os.waitpid(os.fork() or os._exit(0), 0), daemon=True)

    def fork_meanwhile(done, total):
        if forker.ident is None:
            forker.start()
            time.sleep(0.1)

    assert store.backup(tmp_path / "backup", progress=fork_meanwhile).copied == 1
    forker.join()
