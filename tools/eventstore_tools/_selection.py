"""The options that select, which `search`, `messages`, `export` and `erase` share."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import click

from eventstore import Store
from eventstore_projections.kinds import Selection, all_selectors, kind_of, select
from eventstore_tools import _options as options
from eventstore_tools._output import FailedError, brief, count, safe


def selection_options(command: options.F) -> options.F:
    """An option for each selector of each kind."""
    for selector in reversed([selector for own in all_selectors() for selector in own]):
        flags = [*filter(None, [selector.short, options.flag_of(selector.name)])]
        if selector.takes_criteria:
            option = options.criteria(
                flags[-1], help=f"{selector.help} Repeat it to match more fields."
            )
        else:
            option = click.option(*flags, multiple=True, help=selector.help)
        command = option(command)
    return command


def _choices(given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Arguments for ``select``: a kind at a time, and one value of each repeated option."""
    for own in all_selectors():
        values = {
            it.name: [given[it.name]] if it.takes_criteria else given[it.name]
            for it in own
            if given[it.name]
        }
        if values:
            yield from (dict(zip(values, each, strict=True)) for each in product(*values.values()))


def selected(store: Store, given: dict[str, Any], *, quietly: bool = False) -> Selection | None:
    """``None`` if no option was given. One that names nothing may be mistyped, so it is said."""
    if not any(given.values()):
        return None
    everything, missed = Selection(), []
    for choice in _choices(given):
        everything |= (found := select(store, **choice))
        if not found:
            missed.append(" ".join(f"{options.flag_of(k)} {brief(it)}" for k, it in choice.items()))
    if not everything:
        raise FailedError(f"Nothing matches {', '.join(missed)}.")
    if missed and not quietly:
        click.echo(safe(f"Nothing matches {', '.join(missed)}."), err=True)
    return everything


@contextmanager
def reporting_unreadable() -> Iterator[Callable[[str], object]]:
    """Gives an ``on_unreadable``, and says at the end what had to be left out."""
    counts: Counter[str] = Counter()
    with warnings.catch_warnings(record=True) as warned:
        yield lambda stream: counts.update([stream])
    if counts:
        plurals = sorted({kind.plural if kind else "streams" for kind in map(kind_of, counts)})
        click.echo(
            f"Could not read {count(counts.total(), 'value')} (encrypted, pickled, binary or "
            f"malformed), in {len(counts):,} of the {' and '.join(plurals)}.",
            err=True,
        )
    for warning in warned:
        click.echo(safe(str(warning.message)), err=True)
