import json
import os
import sys
from contextlib import ExitStack, suppress
from typing import Any

import click
import msgspec

import eventstore
from eventstore import EventStoreError, Store, StoreNotFoundError
from eventstore_projections import Brief, ConfigError, HostedSessions, Project, parse_json
from eventstore_tools import _options as options
from eventstore_tools._agents import as_data
from eventstore_tools._output import FailedError, safe

_ADVICE = (
    "This project keeps a ledger. Leave what the next session needs with "
    '`eventstore note "TEXT" --kind note|decision|next`. When the task is over, say how it went '
    "with `eventstore session end --result success|failure|blocked`."
)


class _Input(msgspec.Struct):
    hook_event_name: str
    session_id: str
    cwd: str = "."
    transcript_path: str | None = None
    session_title: str | None = None
    reason: str | None = None
    error: Any = None


@click.command("hook", short_help="Serve a coding agent's hooks.")
@click.option(
    "--max-chars",
    type=options.Count(500, 1 << 30),
    default=4000,
    show_default=True,
    help="The most to tell the agent.",
)
def command(max_chars: int) -> None:
    """Serve a hook of Claude Code or Codex, whose JSON is on standard input.

    SessionStart opens or continues the session, and gives the brief. Stop and StopFailure record
    how a turn ended, and SessionEnd the session's end. Other events are passed over. The exit
    status is never 2, which would block the agent.
    """
    if sys.stdin.isatty():
        raise FailedError(
            "This reads a hook's JSON from standard input. See `eventstore init --help`."
        )
    try:
        given = msgspec.convert(parse_json(sys.stdin.buffer.read(), "The hook's input"), _Input)
    except msgspec.ValidationError as error:
        raise FailedError(f"The hook's input is wrong: {error}.") from None
    if given.hook_event_name == "SessionStart":
        context = {"hookEventName": "SessionStart", "additionalContext": _start(given, max_chars)}
        click.echo(json.dumps({"hookSpecificOutput": context}))
    elif given.hook_event_name in ("Stop", "StopFailure", "SessionEnd"):
        with suppress(StoreNotFoundError):
            project, directory = _place(given)
            _open(project, given, readonly=True).close()
            with _open(project, given) as store:
                _end(HostedSessions(store, directory), given)


def _end(hosted: HostedSessions, given: _Input) -> None:
    if given.hook_event_name == "SessionEnd":
        hosted.end(given.session_id, given.reason)
    else:
        has_failed = given.hook_event_name == "StopFailure"
        hosted.end_turn(given.session_id, str(given.error or "unknown") if has_failed else None)


def _place(given: _Input) -> tuple[Project | None, str]:
    """The agent may have left the project by the time that it ends."""
    folders = [given.cwd, *filter(None, [os.environ.get("CLAUDE_PROJECT_DIR")])]
    found = (Project.find(folder, store=options.given_location()) for folder in folders)
    project = next(filter(None, found), None)
    return project, str(project.root) if project else given.cwd


def _open(project: Project | None, given: _Input, readonly: bool = False) -> Store:
    if project is not None:
        return project.open(readonly=readonly)
    location = options.plain_location()
    is_default = location == options.DEFAULT_LOCATION
    return eventstore.open(
        os.path.join(given.cwd, location) if is_default else location, readonly=readonly
    )


def _start(given: _Input, max_chars: int) -> str:
    """Where the store fails, the agent still gets what the files say."""
    project, directory = _place(given)
    with ExitStack() as stack:
        try:
            store = stack.enter_context(_open(project, given))
            hosted = HostedSessions(store, directory)
            session = hosted.start(given.session_id, given.session_title, given.transcript_path)
            stack.enter_context(hosted.acting(session.id))
            brief, lead = Brief(store, directory), _ADVICE
        except ConfigError:
            raise
        except EventStoreError as error:
            FailedError(str(error)).show()
            trouble = FailedError(str(error)).message[: max_chars // 3]
            brief, lead = Brief(None, directory), safe(f"This session is not recorded. {trouble}")
        return f"{lead}\n{as_data(brief.text(max_chars - len(lead) - len(as_data('')) - 1))}"
