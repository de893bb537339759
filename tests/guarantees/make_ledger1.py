"""Made ``ledger1/``: a project's events and files. Never run it again: users' stores stay too."""

import shutil
import tempfile
from pathlib import Path

from eventstore_projections import Keys, Ledger, Project, Sessions, init_project

FOLDER = Path(__file__).parent / "ledger1"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        init_project(root)
        with Project.find(root).open() as store:
            ledger, sessions = Ledger(store), Sessions(store)
            with open(Path(root, "PROGRESS.md"), "a") as file:
                file.write("overwritten\n")
            ledger.update()
            Path(root, "PROGRESS.md").write_text("# Progress\n")
            Keys(store).save("phase", "build", "agent")
            ledger.close_note(ledger.note("closed", "next").id)
            ledger.note("open", "next")
            sessions.end(sessions.start("Written", id="written").id, directory=root)
            sessions.end(sessions.start("Due", id="due").id)
            sessions.start("Open", id="open")
            with open(FOLDER / "export.jsonl", "wb") as export:
                store.export(export)
        for name in ("PROGRESS.md", "STATE.json"):
            shutil.copy(Path(root, name), FOLDER)
