import re
import sys

import click
from msgspec.structs import astuple

from eventstore_projections import Ledger, LedgerFinding, Overwritten, Sessions
from eventstore_tools import _options as options
from eventstore_tools import _session_options as session_options
from eventstore_tools._output import FailedError, count, print_json, safe, when

_WORDS = {
    "leftover": "leftover of what was erased",
    "edited": "edited, and not yet in the log",
}


@click.command("ledger")
@session_options.directory
@click.option("--stdout", is_flag=True, help="Print the ledger as the log has it; write nothing.")
@click.option("--check", is_flag=True, help="Compare the files with the log; write nothing.")
@click.option("--overwritten", is_flag=True, help="Show the text that PROGRESS.md has lost.")
@click.option(
    "--restore",
    type=options.Count(0),
    is_flag=False,
    flag_value=0,
    metavar="[OFFSET]",
    help="Put such text back: by default, the latest that was overwritten.",
)
@options.as_json
def command(
    directory: str, stdout: bool, check: bool, overwritten: bool, restore: int | None, as_json: bool
) -> None:
    """Bring PROGRESS.md and STATE.json up to date.

    What others wrote in them is first taken into the log. A deleted file is made again.
    """
    if stdout + check + overwritten + (restore is not None) > 1:
        raise click.UsageError("Give only one of --stdout, --check, --overwritten and --restore.")
    ledger = Ledger(options.open_store(write=not (stdout or check or overwritten)), directory)
    options.warn_of_git()
    if check:
        _check(ledger.check(), as_json)
    elif stdout:
        _print(ledger.text(), as_json)
    elif overwritten:
        _show(ledger.overwritten(), as_json)
    elif restore is not None:
        loss = ledger.restore(restore or None)
        print_json(loss) if as_json else click.echo(f"Put back {count(len(loss.lines), 'line')}.")
    else:
        interrupted = [session.id for session in Sessions(ledger.store).recover()]
        ledger.update()
        if as_json:
            print_json({"directory": str(ledger.directory), "interrupted": interrupted})


def _print(text: str, as_json: bool) -> None:
    if as_json:
        print_json({"text": text})
    elif sys.stdout.isatty():
        click.echo(re.sub(r"[^\n\t]+", lambda found: safe(found[0]), text), nl=False)
    else:  # on its way to a file, others' text must stay as it is
        click.echo(text.encode(errors="surrogateescape"), nl=False)


def _show(losses: list[Overwritten], as_json: bool) -> None:
    if as_json:
        print_json(losses)
        return
    for loss in losses:
        how = "taken out by git" if loss.by_git else "overwritten"
        heading = f"{count(len(loss.lines), 'line')} {how} by {when(loss.time)}"
        click.secho(f"{heading}. To put back: eventstore ledger --restore {loss.offset}", bold=True)
        for line in loss.lines:
            click.echo(f"  {safe(line)}")
    if not losses:
        click.echo("PROGRESS.md has lost nothing that the log saw in it.")


def _check(findings: list[LedgerFinding], as_json: bool) -> None:
    faults = sum(finding.is_fault for finding in findings)
    if as_json:
        print_json({"ok": not faults, "findings": findings})
    else:
        for file, line, kind, text, expected in map(astuple, findings):
            where = file if line is None else f"{file}, line {line}"
            click.echo(f"{where}: {_WORDS.get(kind, kind)}: {safe(text)}")
            if expected is not None:
                click.echo(f"  the log has: {safe(expected)}")
        if not faults:
            click.echo("The ledger agrees with the log.")
    if faults:
        raise FailedError(
            f"{count(faults, 'fault')}. Delete the lines named, and `eventstore ledger` puts back "
            "what is missing."
        )
