"""Whether a session, or the summary, costs more in a store with a long past."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from harness import SMALL_VALUE, Figures, Options, compare, scratch, seconds

import eventstore
from eventstore_projections import Ledger, Sessions


def _fill(store: eventstore.Store, folder: Path, past_sessions: int, other_events: int) -> None:
    sessions = Sessions(store)
    store.atomically(lambda: [sessions.end(sessions.start("t").id) for _ in range(past_sessions)])
    Ledger(store, folder).update()
    batch = [eventstore.NewEvent("other", "Happened", SMALL_VALUE)] * min(other_events, 10_000)
    for _ in range(other_events // len(batch) if batch else 0):
        store.append_many(batch)


def _measure(store: eventstore.Store, folder: Path) -> Figures:
    sessions = Sessions(store)

    def session(note: str = "") -> None:
        with sessions.run("t", directory=folder, quiet=True):
            if note:
                with open(folder / "PROGRESS.md", "a") as file:
                    file.write(note)

    return {
        "ms a summary": 1000 * seconds(sessions.summary),
        "ms a session": 1000 * seconds(session),
        "ms one that adds a note": 1000 * seconds(partial(session, "a note\n")),
    }


def run(options: Options) -> None:
    past, others = options.size(10_000, 20), options.size(1_000_000, 100)
    with (
        scratch() as folder,
        eventstore.open(folder / "new" / "store") as new,
        eventstore.open(folder / "old" / "store") as old,
    ):
        _fill(new, folder / "new", 1, 0)
        _fill(old, folder / "old", past, others)
        contenders = {
            "a new store": partial(_measure, new, folder / "new"),
            f"{past:,} sessions, {others:,} events": partial(_measure, old, folder / "old"),
        }
        compare("Sessions, with their files", contenders, options.rounds)
