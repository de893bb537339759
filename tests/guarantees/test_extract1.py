"""Extracts and vectors are for ever. If a test here fails, mend the code."""

import io
import shutil
import sys

import pytest

import eventstore
from eventstore_projections.langgraph import EventLogMemoryStore
from guarantees.make_extract1 import ANA, FOLDER, INDEX

FINGERPRINT = (FOLDER / "fingerprint.txt").read_text().strip()


@pytest.fixture(params=["store", "extract.jsonl", "export.jsonl"])
def old(request, path):
    if request.param != "store":
        eventstore.import_log(FOLDER / request.param, path)
    elif sys.byteorder == "little" and sys.maxsize > 2**32:
        shutil.copytree(FOLDER / "store", path)
    else:
        pytest.skip("the files are those of a little-endian machine with 64 bits")
    with eventstore.open(path, readonly=True) as store:
        yield store


def test_an_old_extract_verifies_and_is_written_the_same(old):
    report = old.verify(FINGERPRINT)
    assert report.ok and report.extract_of == FINGERPRINT
    old.export(file := io.BytesIO(), until=int(FINGERPRINT.partition(":")[0]))
    assert file.getvalue() == (FOLDER / "extract.jsonl").read_bytes()


@pytest.mark.filterwarnings("error")
def test_old_vectors_are_still_this_models(old):
    memory = EventLogMemoryStore(old, index=INDEX)
    for query, key in {"allergic to peanuts": "food", "front": "seat", "god": "pet"}.items():
        best, _, _, unindexed = memory.search(ANA, query=query)
        assert (best.key, best.score, unindexed.score) == (key, pytest.approx(1), None)
