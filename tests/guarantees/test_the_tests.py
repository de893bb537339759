"""With a safeguard taken out of a copy of the source, the test that holds it must fail."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import eventstore

HERE = Path(__file__).parent

NO_WRITE_LOCK = ("locks.py", "self._processes.acquire()", "pass")
DAMAGED_BY_A_CUT = r"(Error: lost: |Error: \S+ Verification|CorruptionError: ).*\nafter a power cut"
GOES_WRONG = "test_disks.py::test_every_call_to_the_disk_goes_wrong_in_turn"

# The test, a pattern for the error that it must end with, and the edits: file, old text, new text.
MUTATIONS = {
    "the sync of a commit": (
        "test_disks.py::test_power_cuts",
        DAMAGED_BY_A_CUT,
        ("environment.py", "lib_version=0,", "lib_version=0, sync=False,"),
    ),
    "the sync of a folder": (
        "test_disks.py::test_power_cuts",
        r"CorruptionError: .* is missing.*\nafter a power cut",
        ("files.py", "native.sync(path)", "os.path.isdir(path) or native.sync(path)"),
    ),
    "undoing a commit that failed": (
        f"{GOES_WRONG}[append_many-fails every sync]",
        f"{DAMAGED_BY_A_CUT} at call . of append_many",
        ("meta_pages.py", "file.write_durably(", "slice("),
    ),
    "the write lock": (
        "test_traps.py::test_a_write_at_the_last_moment_of_a_compaction_is_kept",
        "^AssertionError: the late write is lost",
        NO_WRITE_LOCK,
    ),
    "the locks that keep writers apart after a copytree": (
        "test_traps.py::test_writers_still_take_turns_after_a_copytree",
        "^AssertionError: the other writer did not wait",
        NO_WRITE_LOCK,
        ("pinned.py", ", 0, os.getpid())", ")"),
    ),
    "the lock that keeps a reader alive after a copytree": (
        "test_traps.py::test_a_reader_keeps_its_view_after_a_copytree",
        "^AssertionError: the reader lost its view",
        ("pinned.py", ", 0, os.getpid())", ", 0)"),
    ),
    "the digest check on read": (
        "test_damage.py::test_a_changed_value_is_never_returned",
        "^Failed: DID NOT RAISE .*CorruptionError",
        ("records.py", "record[_CHECK_START:_BODY_START] != own_hash[:8]", "False"),
    ),
    "the explicit commit": (
        "test_traps.py::test_a_transaction_that_lmdb_dropped_is_not_acknowledged",
        "^Failed: DID NOT RAISE .*StorageError",
        ("lmdb/backend.py", "txn.commit()", "pass"),
    ),
    "the check of every page": (
        "test_damage.py::test_damaged_files",
        "AssertionError: unreported",
        ("verify.py", "thorough=True)\n    except", "thorough=False)\n    except"),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("safeguard", MUTATIONS)
def test_a_test_fails_without(safeguard, tmp_path):
    test, reason, *edits = MUTATIONS[safeguard]
    copy = shutil.copytree(Path(eventstore.__file__).parent, tmp_path / "source" / "eventstore")
    for name, text, replacement in edits:
        (file,) = copy.rglob(name)
        assert file.read_text().count(text) == 1
        file.write_text(file.read_text().replace(text, replacement))
    only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(copy.parent)}
    options = ["-p", "no:cacheprovider", "--tb=short", "--basetemp", tmp_path / "temporary"]
    options += ["--junit-xml", report := tmp_path / "report.xml"]
    command = [sys.executable, "-P", "-m", "pytest", *options, HERE / test]
    done = subprocess.run(command, env=os.environ | only_ours, capture_output=True, text=True)
    outcomes = ElementTree.parse(report)
    if outcomes.find(".//skipped") is not None:
        pytest.skip("that test cannot run here")
    failures = outcomes.findall(".//failure")
    assert len(failures) == 1, done.stdout
    # Only the lines of the error count: the others quote the test's source.
    error = "\n".join(re.findall(r"^E +(.*)", failures[0].text, re.MULTILINE))
    assert re.search(reason, error, re.MULTILINE), error


def test_the_page_of_guarantees_names_tests_that_exist():
    page = (HERE.parents[1] / "docs" / "guarantees.md").read_text(encoding="utf-8")
    files = list(HERE.glob("test_*.py"))
    functions = {name for f in files for name in re.findall(r"^def (\w+)", f.read_text(), re.M)}
    named = set(re.findall(r"`(test_[\w.]+)`", page))
    assert named
    assert named - functions - {file.name for file in files} == set()
