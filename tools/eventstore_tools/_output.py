"""Printing. Stored text comes from models and web pages, so none of it may drive the terminal."""

from __future__ import annotations

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import click

from eventstore.toolkit import to_jsonable

# Controls, line and paragraph separators, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

_PLAIN_WORD, _QUOTE = re.compile(r"[\w./:\\-]+"), re.compile("['‘’‚‛]")

_CONTROLS = {n: f"\\u{n:04x}" for n in [*range(32), *range(127, 160)] if chr(n) not in "\t\n\r"}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@－＝＋＠]")

# In a URL that was given in the wrong place, and so is quoted back. A path has one slash.
_PASSWORD = re.compile(r"(\w:/+[^\s:/@]*:)\S*(?=@)|(?:(?<=password=)|(?<=Password=))[^\s&']*")


class FailedError(click.ClickException):
    """Ends the command with one line on stderr: 1 for "not found" or failure, 2 for bad input."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(safe(_PASSWORD.sub(r"\1***", message)))
        self.exit_code = status  # type: ignore[misc]


def safe(text: str) -> str:
    """``text`` on one line, with whatever a terminal would act on spelled out as JSON does."""
    if text.isprintable():  # which is quicker to see
        return text
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], text)


def to_json(value: Any, indent: int | None = None) -> str:
    encoding = (getattr(sys.stdout, "encoding", None) or "utf-8").lower()
    text = json.dumps(to_jsonable(value), ensure_ascii="utf" not in encoding, indent=indent)
    return "\n".join(map(safe, text.split("\n")))


def without_surrogates(value: Any) -> Any:
    """DuckDB refuses a whole file for one lone surrogate, so they are spelled out."""
    if isinstance(value, list):
        return [{name: without_surrogates(it) for name, it in item.items()} for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def to_cell(value: Any) -> Any:
    """For CSV. Lines stay lines, but neither a terminal nor a spreadsheet acts on the text."""
    if isinstance(value, list):
        return json.dumps(without_surrogates(value), ensure_ascii=False).translate(_CONTROLS)
    if not isinstance(value, str):
        return to_jsonable(value)
    text = without_surrogates(value).translate(_CONTROLS)
    return "'" + text if _FORMULA.match(text) else text


def print_json(value: Any) -> None:
    """One JSON document: indented on a terminal, and on one line in a pipe."""
    click.echo(to_json(value, 2 if sys.stdout.isatty() else None))


def print_json_array(values: Iterable[Any]) -> None:
    """One JSON array, an item a line, printed as the items come."""
    lead = "["
    for value in values:
        click.echo(lead + to_json(value), nl=False)
        lead = ",\n "
    click.echo("[]" if lead == "[" else "]")


def brief(value: Any, width: int = 80) -> str:
    """A value as JSON, cut to fit a line."""
    text = to_json(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def size(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size_bytes < 1000 or unit == "GB":
            break
        size_bytes /= 1000
    return f"{size_bytes:.0f} B" if unit == "B" else f"{size_bytes:.1f} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def for_shell(word: str, *, always: bool = False) -> str:
    """As it is typed at a prompt, which on Windows is PowerShell's."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if _PLAIN_WORD.fullmatch(word) and not always:
        return word
    return "'" + _QUOTE.sub(r"\g<0>\g<0>", word) + "'"


def dim(text: str) -> str:
    return click.style(text, dim=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, a row a line, never wrapped: it stays fit for grep and for copying ids."""
    from rich.cells import cell_len

    lines = [list(columns), *([safe(str(cell)) for cell in row] for row in rows)]
    widths = [min(max(map(cell_len, column)), 60) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True))
        click.secho("  ".join(padded).rstrip(), bold=number == 0)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of (done, total) that moves a bar on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
