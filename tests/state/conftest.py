from datetime import timedelta

import pytest

from eventstore_projections import StateManager


@pytest.fixture
def state(store):
    with StateManager(store) as manager:
        yield manager


@pytest.fixture
def advance(store, monkeypatch):
    """Moves the store's clock forward by some seconds."""
    backend = store._log.backend

    def by(seconds):
        now = backend.now
        monkeypatch.setattr(backend, "now", lambda: now() + timedelta(seconds=seconds))

    return by
