"""With a safeguard taken out of a copy of the source, the test that holds it must fail."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import eventstore

HERE = Path(__file__).parent

# The file, its text, what takes its place, the test, and what that must then say.
MUTATIONS = {
    "the sync of a commit": (
        "backends/_environment.py",
        "lib_version=0,",
        "lib_version=0, sync=False,",
        "test_disks.py::test_power_cuts",
        "after a power cut",
    ),
    "the sync of a folder": (
        "backends/_folder.py",
        "os.fsync(descriptor)",
        "os.path.isdir(path) or os.fsync(descriptor)",
        "test_disks.py::test_power_cuts",
        "after a power cut",
    ),
    "the write lock": (
        "backends/_folder.py",
        "fcntl.flock(self._descriptor, fcntl.LOCK_EX)",
        "pass",
        "test_traps.py::test_a_write_at_the_last_moment_of_a_compaction_is_kept",
        "assert None == Event",
    ),
    "the digest check on read": (
        "_records.py",
        "record[_CHECK_START:_BODY_START] != own_hash[:8]",
        "False",
        "test_damage.py::test_a_changed_value_is_never_returned",
        "DID NOT RAISE",
    ),
    "the explicit commit": (
        "backends/_lmdb.py",
        "txn.commit()",
        "pass",
        "test_traps.py::test_a_transaction_that_lmdb_dropped_is_not_acknowledged",
        "DID NOT RAISE",
    ),
    "the lock that outlasts a copytree": (
        "backends/_lock_file.py",
        "(0, os.getpid())",
        "(0,)",
        "test_traps.py::test_a_reader_keeps_its_view_after_a_copytree",
        "1 failed",
    ),
}


@pytest.mark.parametrize("safeguard", MUTATIONS)
def test_a_test_fails_without(safeguard, tmp_path):
    name, text, replacement, test, complaint = MUTATIONS[safeguard]
    copy = shutil.copytree(Path(eventstore.__file__).parent, tmp_path / "source" / "eventstore")
    source = (copy / name).read_text()
    assert source.count(text) == 1
    (copy / name).write_text(source.replace(text, replacement))
    only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(copy.parent)}
    options = ["-p", "no:cacheprovider", "--tb=short", "--basetemp", tmp_path / "temporary"]
    command = [sys.executable, "-P", "-m", "pytest", *options, HERE / test]
    done = subprocess.run(command, env=os.environ | only_ours, capture_output=True, text=True)
    if "1 skipped" in done.stdout:
        pytest.skip("that test cannot run here")
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout
    assert complaint in done.stdout


def test_the_page_of_guarantees_names_tests_that_exist():
    page = (HERE.parents[1] / "docs" / "guarantees.md").read_text(encoding="utf-8")
    files = list(HERE.glob("test_*.py"))
    functions = {name for f in files for name in re.findall(r"^def (\w+)", f.read_text(), re.M)}
    named = set(re.findall(r"`(test_[\w.]+)`", page))
    assert named
    assert named - functions - {file.name for file in files} == set()
