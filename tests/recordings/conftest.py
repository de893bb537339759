import pytest

from eventstore_projections import Recordings
from eventstore_projections._recordings import calling, matching


@pytest.fixture
def recordings(store):
    return Recordings(store)


@pytest.fixture
def impatient(monkeypatch):
    """For tests in which a wait is meant to run out."""
    for module in (calling, matching):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.05)
