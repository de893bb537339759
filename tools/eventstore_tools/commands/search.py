from typing import Any

import click

from eventstore import Point
from eventstore_projections import Hit, search
from eventstore_tools import _options as options
from eventstore_tools._changes import path_text
from eventstore_tools._output import dim, safe, to_json, when
from eventstore_tools._selection import reporting_unreadable, selected, selection_options

_COLUMNS = ("kind", "name", "offset", "time", "path", "snippet")


@click.command("search")
@click.argument("text")
@click.option("-E", "--regex", is_flag=True, help="TEXT is a regular expression, as Python's.")
@click.option("--case-sensitive", is_flag=True, help="Tell upper from lower case.")
@click.option("--every", is_flag=True, help="A hit in every version that has the text.")
@selection_options
@click.option("--after", "--since", type=options.POINT, default=0, help="Only after this point.")
@click.option("--until", type=options.POINT, help="Only up to this point.")
@click.option("--limit", type=options.Count(1), help="Only the newest so many.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, a hit a line.")
def command(
    text: str,
    regex: bool,
    case_sensitive: bool,
    every: bool,
    after: Point,
    until: Point | None,
    limit: int | None,
    as_json: bool,
    **selectors: Any,
) -> None:
    """Find text in names, values and messages, newest first.

    A text that several versions hold is one hit, at the first. With several selecting options, it
    searches all that they name. The exit status is 1 if there is no hit.
    """
    store, is_found = options.open_store(), False
    with reporting_unreadable() as note:
        for hit in search(
            store,
            text,
            selected(store, selectors),
            regex=regex,
            case_sensitive=case_sensitive,
            every=every,
            after=after,
            until=until,
            limit=limit,
            on_unreadable=note,
        ):
            is_found = True
            click.echo(_as_json(hit) if as_json else _line(hit))
    if not is_found:
        raise click.exceptions.Exit(1)


def _as_json(hit: Hit) -> str:
    return to_json({column: getattr(hit, column) for column in _COLUMNS})


def _line(hit: Hit) -> str:
    text, (start, end) = hit.snippet, hit.span
    match = click.style(safe(text[start:end]), fg="red", bold=True)
    words = [f"{hit.offset:>6}", dim(when(hit.time)), safe(f"{hit.kind} {hit.name}")]
    words += [dim(path_text(hit.path))] if hit.path else []
    return "  ".join([*words, safe(text[:start]) + match + safe(text[end:])])
