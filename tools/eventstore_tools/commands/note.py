import sys
from tempfile import TemporaryDirectory
from typing import Any

import click

from eventstore import Store
from eventstore_projections import Ledger
from eventstore_tools import _options as options
from eventstore_tools import _session_options as session_options
from eventstore_tools._output import print_json, print_table


@click.command("note")
@click.argument("text", required=False)
@click.option(
    "--kind",
    type=click.Choice(["note", "decision", "next"]),
    help="A next step stays open until it is closed.  [default: note]",
)
@click.option("--close", "closed", metavar="ID", help="Close this one; TEXT may say how.")
@click.option("--list", "is_list", is_flag=True, help="List those that are not closed.")
@session_options.directory
@options.as_json
def command(
    text: str | None, kind: Any, closed: str | None, is_list: bool, directory: str, as_json: bool
) -> None:
    """Add a note, a decision or a next step to PROGRESS.md, and print its id.

    With - for TEXT, read it from standard input.
    """
    if is_list == (text is not None or closed is not None) or (closed is not None and kind):
        raise click.UsageError("Give TEXT, or --close ID, or --list.")
    if is_list:
        notes = [
            it for it in Ledger(options.open_store(), directory).notes() if kind in (None, it.kind)
        ]
        if as_json:
            print_json(notes)
        else:
            print_table(
                ["ID", "TIME", "KIND", "TEXT"], ([n.id, n.time, n.kind, n.text] for n in notes)
            )
        return
    words = _piped() if text == "-" else "done" if text is None else text
    if closed is not None:
        Ledger(options.open_store(write=True), directory).close_note(closed, words)
    else:
        store = options.open_or_create(lambda trial: _rehearse(trial, words))
        note = Ledger(store, directory).note(words, kind or "note")
        print_json(note) if as_json else click.echo(note.id)
    options.warn_of_git()


def _piped() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8 text.") from None


def _rehearse(trial: Store, text: str) -> None:
    with TemporaryDirectory(prefix="eventstore-") as folder:
        Ledger(trial, folder).note(text)
