import os
import sys
from contextlib import suppress
from typing import Any

import click

from eventstore import EventStoreError
from eventstore_projections import Session, Sessions
from eventstore_tools import _options as options
from eventstore_tools import _session_options as session_options
from eventstore_tools._child import holding_signals, run_child, shell_status
from eventstore_tools._output import FailedError


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--task", help="What the session is to do.")
@session_options.mode
@session_options.new_id
@click.option("--continue", "continued", metavar="ID", help="Continue this session instead.")
@session_options.metadata
@session_options.directory
@session_options.quiet
@click.argument("words", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, required=True)
def command(
    task: str | None,
    mode: str,
    id: str | None,
    continued: str | None,
    metadata: dict[str, Any],
    directory: str,
    quiet: bool,
    words: tuple[str, ...],
) -> None:
    """Run a program as a session, and record how it ended.

    The terminal, signals and the exit status pass through. The program finds the store in
    $EVENTSTORE_URL and its session in $EVENTSTORE_SESSION.
    """
    if (task is None) == (continued is None) or None not in (id, continued):
        raise click.UsageError("Give --task for a new session, or --continue alone for an old one.")
    code = None
    with holding_signals():
        if task is None:
            store = options.open_store(write=True)
        else:
            store = options.open_or_create(
                lambda trial: Sessions(trial).start(task, mode, id, metadata=metadata)
            )
        is_local = "://" not in store.location.removeprefix("sqlite:///")  # and so it is absolute
        location = store.location if is_local else options.location()
        run = Sessions(store).run(
            task, mode, continued or id, metadata=metadata, directory=directory, quiet=quiet
        )
        try:
            with run as session:
                code = _run(words, {options.LOCATION_VARIABLE: location}, session)
                if code:
                    session.result = "failure"
                    with suppress(LookupError):  # the program has deleted its session
                        session.update(**{"exit_status": code} if code > 0 else {"signal": -code})
        except EventStoreError as error:
            if code is None:
                raise
            FailedError(str(error)).show()  # the program's status matters more
    sys.exit(shell_status(code or 0))


def _run(words: tuple[str, ...], variables: dict[str, str], session: Session) -> int:
    try:
        return run_child(words, {**os.environ, **variables, options.SESSION_VARIABLE: session.id})
    except (OSError, ValueError) as error:
        FailedError(f"Cannot run {words[0]!r}: {getattr(error, 'strerror', error)}.").show()
        return 127 if isinstance(error, FileNotFoundError) else 126
