from datetime import timedelta

import pytest


class Clock:
    """Moves forward the time that a store compares deadlines with."""

    def __init__(self, store):
        self._real_now = store.now
        self._ahead = timedelta()

    def now(self):
        return self._real_now() + self._ahead

    def advance(self, seconds):
        self._ahead += timedelta(seconds=seconds)


@pytest.fixture
def clock(store, monkeypatch):
    moved = Clock(store)
    monkeypatch.setattr(store, "now", moved.now)
    return moved
