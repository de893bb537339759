"""Writes extract1/: an extract of memories with vectors, the store made of it, and its export.

    python tests/guarantees/make_extract1.py

Those files stand for what users have. Once a release has written them, never make them again.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import eventstore
from eventstore_projections import Retention
from eventstore_projections.langgraph import EventLogMemoryStore

FOLDER = Path(__file__).with_name("extract1")
ANA = ("users", "ana")


def count_letters(texts):
    return [[text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz"] for text in texts]


INDEX = {"dims": 26, "embed": count_letters, "fields": ["text"]}


def write(store):
    memory = EventLogMemoryStore(store, index=INDEX)
    memory.put(ANA, "food", {"text": "likes peanuts"})
    memory.put(("users", "bo"), "seat", {"text": "aisle"})
    memory.put(ANA, "food", {"text": "allergic to peanuts"})
    memory.put(ANA, "seat", {"text": "window", "tags": ["quiet", "front"]}, index=["tags[*]"])
    memory.put(ANA, "private", {"text": "unindexed"}, index=False)
    EventLogMemoryStore(store).put(ANA, "pet", {"text": "dog"})
    memory.reindex()
    Retention(keep_memory_versions=1).prune(store)


def main():
    folder = FOLDER.resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with eventstore.open() as whole, open("extract.jsonl", "wb") as file:
            write(whole)
            whole.export(file, streams=whole.streams("$memory/users/ana/"))
            Path("fingerprint.txt").write_text(whole.fingerprint() + "\n")
        eventstore.import_log("extract.jsonl", "store")
        with eventstore.open("store") as store, open("export.jsonl", "wb") as file:
            store.compact()
            store.export(file)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(".", folder, ignore=shutil.ignore_patterns("lock.mdb"))
    (folder / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    main()
