import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import eventstore
from eventstore_projections import kinds
from support.toy_kind import Toys

pytest_plugins = ["support.servers"]

if os.name == "nt":  # these are built on forks, signals and limits; platforms/ has the like
    names = "damage disks interruptions parsers_limits shortages sqlite_faults the_tests traps"
    collect_ignore = [f"guarantees/test_{name}.py" for name in names.split()]

# A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=3000)
settings.register_profile("brief", settings.get_profile("quick"), max_examples=15)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption(
        "--data",
        type=lambda text: Path(text).resolve(),
        help="a folder of real files, for the checks on them",
    )
    parser.addoption("--slow", action="store_true", help="also run the tests marked as slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip("takes long: pass --slow"))


@pytest.fixture
def real_data(request):
    folder = request.config.getoption("--data")
    if folder is None:
        pytest.skip("needs real files: pass --data=FOLDER")
    return folder


@pytest.fixture(autouse=True)
def no_inherited_store(monkeypatch):
    monkeypatch.delenv("EVENTSTORE_URL", raising=False)
    monkeypatch.delenv("EVENTSTORE_KEY", raising=False)
    monkeypatch.delenv("EVENTSTORE_NEW_KEY", raising=False)
    monkeypatch.delenv("EVENTSTORE_KEY_FILE", raising=False)
    monkeypatch.delenv("EVENTSTORE_SESSION", raising=False)


@pytest.fixture
def toys():
    """One more kind, for the length of a test."""
    kinds.register_kind(Toys())
    yield
    kinds._by_root.cache_clear()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def store(path):
    """An open store, which must still verify when the test ends."""
    with eventstore.open(path) as opened:
        yield opened
    with eventstore.open(path, readonly=True) as reopened:
        report = reopened.verify()
    assert report.ok, report


@pytest.fixture
def finish_tasks(store):
    """A function that waits for the sweeps that are due or under way."""
    return lambda: [task.wait() for task in store._tasks]
