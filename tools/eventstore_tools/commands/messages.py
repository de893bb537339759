import csv
import io
import sys
from collections.abc import Iterable
from typing import Any

import click

from eventstore import Point
from eventstore_projections import MessageRow, messages
from eventstore_tools import _options as options
from eventstore_tools._output import dim, safe, to_cell, to_json, when, without_surrogates
from eventstore_tools._selection import reporting_unreadable, selected, selection_options

_COLUMNS = MessageRow._fields[: MessageRow._fields.index("is_current") + 1]
_WIDTH = 160


@click.command("messages")
@selection_options
@click.option("--after", "--since", type=options.POINT, default=0, help="Only after this point.")
@click.option("--until", type=options.POINT, help="Only up to this point.")
@click.option("--errors", is_flag=True, help="Only failed tools and invalid calls.")
@click.option("--full", is_flag=True, help="Show texts uncut.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, a message a line.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def command(
    after: Point,
    until: Point | None,
    errors: bool,
    full: bool,
    as_json: bool,
    as_csv: bool,
    **selectors: Any,
) -> None:
    """List every chat message once, from any framework.

    Those that were summarized away, or said on an abandoned fork or in a sub-agent, are marked.
    With several selecting options, it lists all that they name.
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    store = options.open_store()
    selection = selected(store, selectors)
    with reporting_unreadable() as note:
        found = messages(store, selection, after=after, until=until, on_unreadable=note)
        rows = (row for row in found if row.is_error or not errors)
        if as_json:
            _print_json(rows)
        elif as_csv:
            _print_csv(rows)
        else:
            _print_lines(rows, full)


def _print_json(rows: Iterable[MessageRow]) -> None:
    for row in rows:
        click.echo(to_json(dict(zip(_COLUMNS, map(without_surrogates, row), strict=False))))


def _print_csv(rows: Iterable[MessageRow]) -> None:
    """In UTF-8 whatever the locale, since that is what its readers expect."""
    output = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", newline="")
    try:
        output.write(",".join(_COLUMNS) + "\n")
        writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(map(to_cell, row[: len(_COLUMNS)]) for row in rows)
    finally:
        output.detach()


def _print_lines(rows: Iterable[MessageRow], full: bool) -> None:
    heading, total = None, 0
    for total, row in enumerate(rows, 1):
        if heading != (heading := (row.kind, row.name)):
            click.secho("\n" * (total > 1) + safe(" ".join(heading)), bold=True)
        calls = (f"→ {call['name']}({call['arguments']})" for call in row.tool_calls)
        text = " ".join(filter(None, [row.text, *calls]))
        text = safe(text if full or len(text) <= _WIDTH else text[: _WIDTH - 1] + "…")
        marks = [dim(f"[{row.status}]")] * (not row.is_current)
        marks += [click.style("[error]", fg="red")] * row.is_error
        words = [f"{row.offset:>6}", dim(when(row.time)), f"{safe(row.role):<9}", *marks, text]
        click.echo("  ".join(words))
    if not total:
        click.echo("No messages.", err=True)
