import os
from collections.abc import Callable
from typing import Any

import click

from eventstore import Store
from eventstore_projections import (
    Ledger,
    Session,
    Sessions,
    UnknownSessionError,
    attributed,
    format_summary,
)
from eventstore_tools import _options as options
from eventstore_tools import _session_options as session_options
from eventstore_tools._output import FailedError, print_json, print_table, safe, to_json, when


@click.group("session")
def command() -> None:
    """Start, end, continue, list and delete sessions by hand."""


@command.command()
@click.option("--task", required=True, help="What the session is to do.")
@session_options.mode
@session_options.new_id
@session_options.metadata
@session_options.directory
@session_options.quiet
@options.as_json
def start(task: str, mode: str, id: str | None, metadata: dict[str, Any], **rest: Any) -> None:
    """Start a session that stays open until it is ended, and print its id.

    Export the id as EVENTSTORE_SESSION to have writes attributed to it.
    """

    def begin(store: Store) -> Session:
        return Sessions(store).start(task, mode, id, metadata=metadata)

    store = options.open_or_create(begin)
    _open(Sessions(store), lambda: begin(store), **rest)


@command.command("continue")
@click.argument("id", required=False)
@session_options.directory
@session_options.quiet
@options.as_json
def resume(id: str | None, **rest: Any) -> None:
    """Open a session again, by default the last, and print its id."""
    sessions = Sessions(options.open_store(write=True))
    sessions.recover()
    session = sessions.last() if id is None else sessions.get(id)
    if session is None:
        raise FailedError("No session has ended yet.") if id is None else UnknownSessionError(id)
    _open(sessions, lambda: sessions.resume(session.id), **rest)


def _open(
    sessions: Sessions, begin: Callable[[], Session], directory: str, quiet: bool, as_json: bool
) -> None:
    sessions.recover()
    Ledger(sessions.store, directory).update()
    summary = None if quiet else format_summary(sessions.summary(limit=5))
    session = begin()
    if summary is not None:
        options.warn_of_git()
        click.echo(summary, err=True)
    if as_json:
        print_json(session.as_dict())
    else:
        click.echo(safe(session.id))


@command.command()
@click.argument("id", required=False)
@click.option("--result", default="success", show_default=True, help="Any text, such as failure.")
@session_options.metadata
@session_options.directory
def end(id: str | None, result: str, metadata: dict[str, Any], directory: str) -> None:
    """End a session, and bring PROGRESS.md and STATE.json up to date.

    Without an ID it ends $EVENTSTORE_SESSION, or else the only one that is open.
    """
    sessions = Sessions(options.open_store(write=True))
    sessions.end(_given_or_only(sessions, id), result, metadata=metadata, directory=directory)


def _given_or_only(sessions: Sessions, id: str | None) -> str:
    if id is not None or (id := os.environ.get(options.SESSION_VARIABLE)):
        return id
    if (meta := attributed(sessions.store)) and not meta.get("session_guessed"):
        return str(meta["session"])  # as a coding agent's host names it
    root = str(project.root) if (project := options.project()) else None
    found = sessions.unfinished(everywhere=True)  # it may have changed its branch
    ids = [
        it.id for it in found if it.status == "open" and it.worktree in (None, root or it.worktree)
    ]
    if len(ids) > 1:
        raise FailedError(f"{len(ids)} sessions are open. Name one, such as {ids[-1]}.", 2)
    if not ids:
        raise FailedError("No session is open. To end one that a process runs, give its id.")
    return ids[0]


@command.command("list")
@click.option("--unfinished", is_flag=True, help="Only those without a result.")
@click.option("--branch", help="Only those that were last on this branch.")
@options.as_json
def list_(unfinished: bool, branch: str | None, as_json: bool) -> None:
    """List the sessions of every branch, oldest first."""
    sessions = Sessions(options.open_store())
    found = sessions.unfinished(everywhere=True) if unfinished else sessions.list()
    found = [session for session in found if branch in (None, session.branch)]
    if as_json:
        print_json([session.as_dict() for session in found])
        return
    has_branches = any(session.branch for session in found)
    rows = (
        [
            s.id,
            when(s.started_at),
            *[s.branch or ""] * has_branches,
            s.mode,
            s.result or s.status,
            s.task[:200],
        ]
        for s in found
    )
    print_table(["ID", "STARTED", *["BRANCH"] * has_branches, "MODE", "RESULT", "TASK"], rows)


@command.command()
@click.argument("id")
@options.as_json
def show(id: str, as_json: bool) -> None:
    """Print one session, with its metadata."""
    if (session := Sessions(options.open_store()).get(id)) is None:
        raise UnknownSessionError(id)
    if as_json:
        print_json(session.as_dict())
        return
    times = {"started_at": when(session.started_at)}
    times["ended_at"] = "" if session.ended_at is None else when(session.ended_at)
    for name, value in (session.as_dict() | times).items():
        if value:
            click.echo(f"{name:<11} {safe(value) if isinstance(value, str) else to_json(value)}")


@command.command()
@click.argument("id")
def delete(id: str) -> None:
    """Take a session off the list. Its history and its line in the ledger stay."""
    Sessions(options.open_store(write=True)).delete(id)
