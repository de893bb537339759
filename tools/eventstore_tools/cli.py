"""The ``eventstore`` command: it finds the subcommands, and turns errors into exit statuses."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise
from typing import Any

import click

import eventstore
from eventstore_tools import commands
from eventstore_tools._encryption import KEY_FILE_VARIABLE, KEY_VARIABLE, use_key_file
from eventstore_tools._options import DEFAULT_LOCATION, LOCATION_VARIABLE
from eventstore_tools._output import FailedError

_GLOBAL = ("--store", "--key-file")
_BAD_INPUT = (eventstore.InvalidInputError, eventstore.FormatError, eventstore.MissingExtraError)
_BY_TASK = {
    "Get started": "demo import ui",
    "Read and change keys": "show get set delete",
    "Find out what happened": "search history diff log replay messages recording thread",
    "Go back": "checkpoint restore",
    "Keep a ledger of sessions": "init run session note brief status ledger",
    "Check and audit": "verify fingerprint health stats",
    "Copy and protect": "backup export rekey",
    "Remove data": "erase prune archive compact",
    "Called by agents and git": "hook mcp merge-driver",
}


class _Commands(click.Group):
    """Imports only the command that is run: ``commands/NAME.py`` has it as ``command``."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(commands.__path__[0])
        return sorted(name[:-3] for name in files if name.endswith(".py") and name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        found = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        summaries = {name: it.get_short_help_str(limit=200) for name, it in found.items() if it}
        width = max(map(len, summaries))
        for task, names in _BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(it.ljust(width), summaries[it]) for it in names.split()])

    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        """A hook that exits with 2 blocks the agent, so there even a usage error exits with 1."""
        words = list(sys.argv[1:] if args is None else args)
        try:
            return super().main(args, *more, **options)
        except SystemExit as exit:
            if exit.code == 2 and "hook" in words and self._command_in(words) in ("hook", None):
                sys.exit(1)
            raise

    def _command_in(self, words: list[str]) -> str | None:
        names = self.list_commands(click.Context(self))
        return next(
            (it for last, it in pairwise(["", *words]) if it in names and last not in _GLOBAL), None
        )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            if isinstance(error, click.NoSuchOption) and error.option_name in _GLOBAL:
                raise FailedError(
                    f"{error.option_name} goes before the command's name.", 2
                ) from error
            path = (error.ctx or ctx).command_path
            raise FailedError(f"{error.format_message()} See `{path} --help`.", 2) from error
        except eventstore.EventStoreError as error:
            raise FailedError(str(error), 2 if isinstance(error, _BAD_INPUT) else 1) from error
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (MemoryError, RecursionError) as error:
            cause = str(error) or "There is not enough memory."
            raise FailedError(f"{cause} Raise this process's limit, and try again.") from error
        except OSError as error:
            raise FailedError(str(error)) from error


@click.group("eventstore", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--store",
    "location",
    metavar="LOCATION",
    envvar=LOCATION_VARIABLE,
    default=DEFAULT_LOCATION,
    help=f"A folder or a URL. Default: ${LOCATION_VARIABLE}, then the project's, then "
    f"{DEFAULT_LOCATION}.",
)
@click.option(
    "--key-file",
    metavar="FILE",
    help=f"The file with an encrypted store's key. Default: ${KEY_FILE_VARIABLE}, or the key in "
    f"${KEY_VARIABLE}.",
)
@click.version_option(package_name="agent-eventstore")
def cli(location: str, key_file: str | None) -> None:
    """Read, change, replay and audit a program's state.

    A POINT is an offset (an event's number in the log), a checkpoint id, an ISO time or "10m ago".
    The exit status is 1 for "not found" or a failed check, and 2 for bad input.
    """
    if key_file is not None:
        use_key_file(key_file)


def main() -> None:
    gc.freeze()  # to search the imported modules for garbage would take a tenth of a short command
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="eventstore", windows_expand_args=False)  # a * or %X% in a value is just text
