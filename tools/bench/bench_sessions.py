"""Whether a session, or the summary, costs more with a long past or beside many others."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import SMALL_VALUE, Figures, Options, compare, scratch, seconds

import eventstore
from eventstore_projections import Ledger, Project, Sessions, init_project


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
    _beside_open_ones(options)
    _commands(options)


def _beside_open_ones(options: Options) -> None:
    def session(store: eventstore.Store) -> None:
        with Sessions(store).run("t", directory=store.location, quiet=True):
            pass

    def measure(store: eventstore.Store) -> Figures:
        return {"ms a session": 1000 * seconds(partial(session, store), 5)}

    many = options.size(1000, 10)
    with eventstore.open() as alone, eventstore.open() as crowded:
        crowded.atomically(lambda: [Sessions(crowded).start("t") for _ in range(many)])
        contenders = {"alone": partial(measure, alone), f"{many:,} open": partial(measure, crowded)}
        compare("A session beside open ones", contenders, options.rounds)


def _commands(options: Options) -> None:
    """Each is a process of its own. ``get`` is also timed on a small store outside any project."""
    past = options.size(10_000, 20)
    with scratch() as folder:
        (project := folder / "project").mkdir()
        subprocess.run(["git", "init", "-q", project], check=True)
        init_project(project)
        with Project.find(project).open() as store:
            _fill(store, project, past, 0)

        def command(where: Path, *words: str, event: str = "", text: str = "") -> Figures:
            with open(project / "PROGRESS.md", "a") as file:
                file.write(text)
            given = json.dumps({"session_id": "a", "cwd": str(project), "hook_event_name": event})
            words, before = (sys.executable, "-m", "eventstore_tools", *words), os.times()
            run = partial(subprocess.run, words, cwd=where, input=given.encode(), check=True)
            took = seconds(partial(run, stdout=subprocess.DEVNULL))
            return {
                "ms": 1000 * took,
                "ms of CPU": 1000 * (sum(os.times()[2:4]) - sum(before[2:4])),
            }

        for where in folder, project:
            command(where, "set", "k", "1")
        contenders = {
            "get, in no project": partial(command, folder, "get", "k"),
            "get": partial(command, project, "get", "k"),
            "brief": partial(command, project, "brief"),
            "hook, at the start": partial(command, project, "hook", event="SessionStart"),
            "hook, at the end, after an edit": partial(
                command, project, "hook", event="SessionEnd", text="more\n"
            ),
        }
        compare(f"Commands in a project of {past:,} sessions", contenders, options.rounds)
