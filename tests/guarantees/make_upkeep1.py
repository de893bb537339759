"""Writes upkeep1/: the export of a store that was pruned, and took a layer in.

    python tests/guarantees/make_upkeep1.py

That file stands for what users have. Once a release has written it, never make it again.
"""

import tempfile
from pathlib import Path

import eventstore
from eventstore_projections import JSONPersistence, Keys, StateManager

FOLDER = Path(__file__).with_name("upkeep1")


class Layer(JSONPersistence):
    identity = "a layer"


def main():
    FOLDER.mkdir(exist_ok=True)
    with eventstore.open() as store, tempfile.TemporaryDirectory() as folder:
        keys = Keys(store)
        expired = keys.save("token", "brief", ttl=0).offset
        keys.save("token", "lasting")
        store.prune(lambda _: [expired], reason="cleanup", blocks_restore=False)
        (layer := Layer(folder)).save("default:theme", "dark")
        StateManager(store=store, persistence=layer).close()
        with open(FOLDER / "export.jsonl", "wb") as file:
            store.export(file)
    (FOLDER / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    main()
