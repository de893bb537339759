import pytest

from eventstore_projections.langgraph import EventLogSaver


@pytest.fixture
def saver(store):
    return EventLogSaver(store)
