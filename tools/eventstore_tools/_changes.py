"""Showing events, and changes to values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import click
import msgspec

from eventstore import Event
from eventstore_projections import FieldChange, KeyChange
from eventstore_tools._output import brief, count, dim, safe, when

_MARKS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}
_LINES_SHOWN = 20


def key_name(namespace: str, key: str) -> str:
    return safe(f"{namespace}/{key}")


def report_pruned(namespace: str, key: str) -> None:
    click.echo(f"Left out: {key_name(namespace, key)}, whose value then has been pruned.", err=True)


def _is_word(step: Any) -> bool:
    return isinstance(step, str) and step.removeprefix("$").isidentifier()


def path_text(path: tuple[Any, ...]) -> str:
    steps = (f".{s}" if _is_word(s) else f"[{brief(s)}]" for s in path)
    return safe("".join(steps))


def field_lines(changes: list[FieldChange], *, full: bool = False) -> Iterator[str]:
    width = 1 << 62 if full else 100
    for path, kind, before, after in changes if full else changes[:_LINES_SHOWN]:
        shown = {"added": [after], "removed": [before], "changed": [before, after]}[kind]
        values = " → ".join(brief(value, width // len(shown)) for value in shown)
        mark, colour = _MARKS[kind]
        yield click.style(f"  {mark} {path_text(path)}{': ' if path else ''}{values}", fg=colour)
    if not full and len(changes) > _LINES_SHOWN:
        yield dim(f"  … and {count(len(changes) - _LINES_SHOWN, 'more change')}; see --full")


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)


def change_heading(change: KeyChange) -> str:
    """When, what and who."""
    words = [f"{change.offset:>6}", when(change.time), "deleted" if change.deleted else "saved"]
    if change.restored_from is not None:
        words.append(f"by a restore to offset {change.restored_from}")
    words += [
        f"{name} {brief(value, 60)}"
        for name, value in change.meta.items()
        if name != "restored_from"
    ]
    return safe("  ".join(words))


def event_line(event: Event, *, with_data: bool = True) -> str:
    words = [f"{event.offset:>6}", dim(when(event.time)), safe(event.stream), safe(event.type)]
    if with_data and event.data is not None:
        words.append(brief(event.data))
    if event.meta:
        words.append(dim(brief(event.meta)))
    return "  ".join(words)


def as_dict(struct: Event | KeyChange) -> dict[str, Any]:
    return msgspec.structs.asdict(struct)


def changes_as_json(changes: list[FieldChange]) -> list[dict[str, Any]]:
    return [change._asdict() for change in changes]
