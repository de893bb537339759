"""Format 1 is for ever. If a test here fails, mend the code: users' stores cannot be made again."""

import io
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from blake3 import blake3

import eventstore
import eventstore_projections
from eventstore._format.split import INLINE_MAX_BYTES, Tree
from eventstore._format.values import decode, encode, pack
from eventstore._format.vocabulary import VOCABULARY
from eventstore.backends import LOG
from guarantees.make_format1 import (
    FOLDER,
    LARGE_VALUES,
    QUESTIONS,
    VALUES,
    ByItem,
    Totals,
    answer,
    chat,
    thread,
)
from support.audit import table
from support.values import exactly

ANSWERS = json.loads((FOLDER / "answers.json").read_text())
EXPORT = FOLDER / "export.jsonl"

# The number of parts in each root, the number of pieces below it, and the start of its hash.
ROOTS = {
    "least that is cut": (2, 1, "844b49315f452a0a"),
    "text": (5, 10, "11246ff29134dfbd"),
    "text with no cut in it": (3, 3, "c1c10fa362271d1a"),
    "many bytes": (2, 1, "85cb30209d4c4faa"),
    "run of small elements": (3, 8, "56071bafc9de94b6"),
    "messages": (9, 50, "8b7b9f69b051a471"),
    "map": (4, 4, "37d736508ba0f83e"),
    "elements at the limits": (6, 8, "06b024259460b909"),
    "tuple and set": (7, 8, "0256648c9066086b"),
    "too many open parts": (1, 5, "4268f9e1ec44c52e"),
    "surrogates": (2, 1, "4f5e69b57a8d3585"),
}


def copy_files(path):
    if sys.byteorder != "little" or sys.maxsize < 2**32:
        pytest.skip("the files are those of a little-endian machine with 64 bits")
    shutil.copytree(FOLDER / "store", path)


@pytest.fixture(scope="module", params=["files", "export"])
def old(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("format1") / "store"
    if request.param == "files":
        copy_files(path)
    else:
        eventstore.import_log(EXPORT, path)
    with eventstore.open(path, readonly=True) as store:
        yield store


@pytest.mark.parametrize("question", sorted({*QUESTIONS, *ANSWERS}))
def test_an_old_store_gives_the_same_answer(old, question):
    assert answer(old, question) == ANSWERS[question]


def test_an_old_store_verifies(old):
    report = old.verify(ANSWERS["fingerprint"])
    assert report.ok, report
    assert report.holes > 0


def test_an_old_store_has_every_value_as_it_went_in(old):
    found = {event.type: event.data for event in old.read(["values", "large"])}
    written = {name: value for name, (value, _) in VALUES.items()} | LARGE_VALUES
    assert exactly(found) == exactly(written)


def test_an_old_store_exports_the_same_bytes(old):
    old.export(file := io.BytesIO())
    assert file.getvalue() == EXPORT.read_bytes()


def test_an_old_snapshot_and_index_are_still_found_and_right(path):
    copy_files(path)
    with eventstore.open(path, readonly=True) as store:
        report = store.verify(projections=[Totals(), ByItem()])
    assert report.ok, report
    assert {"by-item", "totals"} <= set(report.checked)


def test_work_goes_on_in_an_old_store(path):
    copy_files(path)
    with eventstore.open(path) as store:
        head, order = store.head, {"item": "tea", "count": 2}
        again = store.append("orders", "Ordered", order, id="first", meta={"by": "web"})
        assert (again.version, store.head) == (1, head)
        store.append("orders", "Ordered", order, expected_version=3)
        assert store.project(Totals())["tea"] == 7
        state = chat(store).invoke({"messages": ["more"]}, thread("talk"))
        assert [message.content for message in state["messages"]][::2] == ["hello", "again", "more"]
        store.erase("large")
        store.compact()
        assert store.verify(ANSWERS["fingerprint"], projections=[Totals(), ByItem()]).ok


def test_the_old_store_holds_every_type_of_event_that_the_source_names(old):
    folders = [Path(package.__file__).parent for package in (eventstore, eventstore_projections)]
    source = "".join(file.read_text() for folder in folders for file in folder.rglob("*.py"))
    named = set(re.findall(r'"(\$[A-Z]\w+)"', source))
    pinned = {event.type for event in old.read(data=False)}
    for export in FOLDER.parent.glob("*1/export.jsonl"):
        pinned |= set(re.findall(r'"type": ?"(\$\w+)"', export.read_text("utf-8")))
    assert {type for type in pinned if type[0] == "$"} == named


@pytest.mark.parametrize("name", VALUES)
def test_the_encoding_of_a_value(name):
    value, encoded = VALUES[name]
    assert encode(value).hex() == encoded
    assert exactly(decode(bytes.fromhex(encoded))) == exactly(value)


@pytest.mark.parametrize("name", LARGE_VALUES)
def test_the_root_of_a_large_value(name):
    tree = Tree(encode(LARGE_VALUES[name]))
    assert (len(tree.root), len(tree.pieces), blake3(pack(tree.root)).hexdigest(8)) == ROOTS[name]


def test_the_vocabulary():
    assert blake3(VOCABULARY).hexdigest(8) == "97bdd4cc351fb802"


def test_the_old_store_holds_every_kind_of_record(path):
    copy_files(path)
    with eventstore.open(path, readonly=True) as store:
        kinds = {record[0] for record in table(store, LOG).values()}
    assert kinds >= {0, 1, 2} and kinds & {5, 6}


def test_the_size_from_which_a_value_is_cut():
    assert INLINE_MAX_BYTES == len(encode(LARGE_VALUES["least that is cut"])) - 1 == 512
