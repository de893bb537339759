import pytest

from eventstore_projections import Keys, Ledger, Sessions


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
