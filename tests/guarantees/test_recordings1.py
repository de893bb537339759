"""Recordings are for ever. If a test here fails, mend the code."""

from decimal import Decimal

import pytest

import eventstore
from eventstore.toolkit import Encoded
from eventstore_projections import CallInDoubtError, Recordings
from guarantees.make_recordings1 import FOLDER, Shop

RESULT = (
    (["one", "two"], "three"),
    Decimal("9.50"),
    {"role": "assistant", "content": "small read 3"},
)


@pytest.fixture
def old(path):
    eventstore.import_log(FOLDER / "export.jsonl", path)
    with eventstore.open(path) as store:
        yield Recordings(store)


def test_old_recordings_replay(old):
    for id, last in (("done", "Bye."), ("fork", "Thanks.")):
        shop = Shop()
        with old.replay(id):
            assert shop(last) == RESULT and shop.ran == []
    assert old.get("fork").forked_from == "done"
    assert [call.attempts for call in old.get("done").calls] == [1, 1, 1, 1, 2, 2, 1]


def test_an_old_recording_resumes(old):
    shop = Shop()
    with pytest.raises(CallInDoubtError), old.record("in doubt"):
        shop()
    old.resolve("in doubt", 6, result=Decimal("9.50"))
    with old.record("in doubt"):
        assert shop() == RESULT and shop.ran == ["small"]


def test_arguments_have_the_digests_that_they_had(old):
    calls = [*old.store.read(types=["$CallBegan"])]
    assert len(calls) == 20
    assert [Encoded(it.data).digest() for it in calls] == [it.meta["digest"] for it in calls]
