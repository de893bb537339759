import pytest

from eventstore_projections import Recordings
from eventstore_projections._recordings import calling, matching


@pytest.fixture
def recordings(store):
    return Recordings(store)


@pytest.fixture(autouse=True)
def patience(request, monkeypatch):
    """Unless a test is ``impatient``, no wait is meant to run out, and one that would hangs."""
    for module in (calling, matching):
        seconds = 0.05 if "impatient" in request.fixturenames else 3600
        monkeypatch.setattr(module, "PATIENCE_SECONDS", seconds)


@pytest.fixture
def impatient():
    pass
