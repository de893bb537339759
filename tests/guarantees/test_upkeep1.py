"""What a prune says of restores, and that a layer was taken in, are for ever."""

import pytest

import eventstore
from eventstore_projections import Keys, StateManager
from guarantees.make_upkeep1 import FOLDER, Layer


@pytest.fixture
def old(path):
    eventstore.import_log(FOLDER / "export.jsonl", path)
    with eventstore.open(path) as store:
        yield store


def test_an_old_prune_still_says_that_it_blocks_no_restore(old):
    keys = Keys(old)
    keys.restore(1)
    assert keys.load("token") is None


def test_a_layer_is_not_taken_in_again(old, tmp_path):
    (layer := Layer(tmp_path / "layer")).save("default:theme", "light")
    with StateManager(store=old, persistence=layer) as state:
        assert state.load_state("theme") == "dark"
