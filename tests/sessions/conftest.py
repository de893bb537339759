import os
import shutil

import pytest

import eventstore
from eventstore_projections import Keys, Ledger, Sessions
from support.repositories import GIT_VARIABLES, Tree


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory, where the two files are kept."""
    folder = tmp_path / "my projèct"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def progress(folder):
    return folder / "PROGRESS.md"


@pytest.fixture
def sessions(store):
    return Sessions(store)


@pytest.fixture
def ledger(store, folder):
    return Ledger(store)


@pytest.fixture
def keys(store):
    return Keys(store)


@pytest.fixture
def work(sessions):
    """Run an empty session under this id."""

    def work(id, **options):
        with sessions.run(f"task {id}", id=id, quiet=True, **options):
            pass

    return work


@pytest.fixture
def plain_git(monkeypatch, tmp_path_factory):
    """Git without the machine's settings. Each merge starts Python, which may keep its bytecode."""
    if shutil.which("git") is None:
        pytest.skip("needs git")
    for name in [name for name in os.environ if name.startswith(("GIT_", "CLAUDE_", "CODEX_"))]:
        monkeypatch.delenv(name)
    for name, value in GIT_VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


@pytest.fixture
def bare(plain_git, tmp_path):
    """A repository with nothing in it."""
    return Tree.new(tmp_path.resolve() / "main")


@pytest.fixture
def main(bare):
    """A project with one commit, whose store must still verify when the test ends."""
    bare.run("init")
    bare.commit("init")
    yield bare
    with eventstore.open(bare.path / ".git" / "eventstore", readonly=True) as store:
        assert store.verify().ok
