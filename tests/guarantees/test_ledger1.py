"""A project's events, as they were first stored, mean the same for ever."""

import shutil

import eventstore
from eventstore_projections import Keys, Ledger, Project, Sessions
from guarantees.make_ledger1 import FOLDER


def test_work_goes_on_in_an_old_project(tmp_path):
    root = shutil.copytree(FOLDER, tmp_path / "project")
    (root / "eventstore.toml").touch()
    eventstore.import_log(FOLDER / "export.jsonl", root / ".eventstore")
    with Project.find(root).open() as store:
        ledger, head = Ledger(store), store.head
        assert Keys(store).load("phase", namespace="agent") == "build"
        assert [loss.lines for loss in ledger.overwritten()] == [["overwritten"]]
        assert [session.id for session in Sessions(store).unfinished()] == ["open"]
        assert store.head == head
        (root / "PROGRESS.md").unlink()
        ledger.update()
        *old, due = (root / "PROGRESS.md").read_text().splitlines()
        assert old == (FOLDER / "PROGRESS.md").read_text().splitlines()
        assert due.endswith("Session due: Due [normal] -> success")
        assert [note.text for note in ledger.notes()] == ["open"]
        assert ledger.check() == [] and store.verify().ok
