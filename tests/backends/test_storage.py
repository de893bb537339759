"""Backends by others: the one in the docs passes the contract, and is found by its scheme."""

import re
import subprocess
import sys
import traceback
import uuid
from pathlib import Path

import pytest

import eventstore
from eventstore.backends import schemes
from eventstore.storage import Storage, register_storage
from eventstore.testing import StorageContract
from support.cli import COMMAND

PAGE = (Path(__file__).parents[2] / "docs/backends.md").read_text(encoding="utf-8")
(SOURCE,) = re.findall(r"```python\n(# mini\.py\n.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def mini(monkeypatch):
    monkeypatch.setattr(schemes, "_registered", {})
    exec(SOURCE, names := {})
    return names["Mini"]


@pytest.fixture
def new_location(mini, tmp_path):
    register_storage("mini", mini)
    return lambda: f"mini://{tmp_path}/{uuid.uuid4().hex}"


class TestTheDocsBackend(StorageContract):
    def test_it_is_short(self):
        assert len(SOURCE.splitlines()) < 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "test"),
    [
        ("key < ?", "key <= ?", "sorted_dicts"),
        ('"BEGIN IMMEDIATE" if write else "BEGIN"', '"SELECT 1"', "failed_write"),
        ("if not create and", "if False and", "creates_nothing"),
    ],
)
def test_the_contract_fails_a_faulty_backend(tmp_path, old, new, test):
    (tests,) = re.findall(r"```python\n(# test_mini\.py\n.*?)```", PAGE, re.DOTALL)
    (tmp_path / "mini.py").write_text(SOURCE.replace(old, new))
    (tmp_path / "test_mini.py").write_text(tests)
    command = [sys.executable, "-m", "pytest", "-q", "-k", f"{test} or in_utc"]
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=alone, capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout


def test_an_entry_point_serves_the_command(tmp_path, monkeypatch):
    (tmp_path / "mini.py").write_text(SOURCE)
    (info := tmp_path / "mini-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mini\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[eventstore.storage]\nmini = mini:Mini\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("EVENTSTORE_URL", f"mini://{tmp_path}/state")
    subprocess.run([*COMMAND, "set", "k", "1"], check=True)
    assert subprocess.check_output([*COMMAND, "get", "k"], text=True) == "1\n"


def test_a_bad_registration_is_refused(mini):
    register_storage("mini", mini)
    register_storage("mini", mini)
    for scheme, storage, cause in [
        ("mini", type("Other", (mini,), {}), "Another backend"),
        ("sqlite", mini, "Another backend"),
        ("Mini://", mini, "lower case"),
        ("other", dict, "subclass of Storage"),
        ("other", type("Empty", (Storage,), {}), "lacks these methods: __init__, close"),
    ]:
        with pytest.raises(eventstore.InvalidInputError, match=cause):
            register_storage(scheme, storage)


@pytest.mark.parametrize("url", ["flaky://me:hunter2@host/db", "flaky://host/db?password=hunter2"])
def test_a_failure_is_ours_names_no_password_and_commits_nothing(mini, tmp_path, url):
    class Flaky(mini):
        fails = False

        def __init__(self, url, *, create):
            super().__init__(f"mini://{tmp_path}/state", create=create)

        def scan(self, *arguments):
            if Flaky.fails:
                Flaky.fails = False
                raise ConnectionError(f"lost {url}")
            return super().scan(*arguments)

    def write_past_a_failure():
        store.append("s", "T")
        Flaky.fails = True
        with pytest.raises(eventstore.StorageError):
            store.last("s")

    register_storage("flaky", Flaky)
    with eventstore.open(url) as store:
        with pytest.raises(eventstore.StorageError, match="ConnectionError: lost") as failure:
            store.atomically(write_past_a_failure)
        assert "hunter2" not in "".join(traceback.format_exception(failure.value)) + store.location
        assert store.append("s", "T").offset == 1
