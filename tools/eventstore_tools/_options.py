"""What commands share in their arguments: the store, points, and common flags."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

import click

import eventstore
from eventstore.toolkit import EXTRACT_STREAM
from eventstore_tools._points import DurationType, PointType

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

LOCATION_VARIABLE = "EVENTSTORE_URL"
SESSION_VARIABLE = "EVENTSTORE_SESSION"
DEFAULT_LOCATION = "./data/state"


def location() -> str:
    """The location as the user gave it, password and all."""
    return str(click.get_current_context().find_root().params["location"])


def open_store(*, write: bool = False) -> eventstore.Store:
    """The store, which must be there. It is closed when the command ends."""
    context = click.get_current_context()
    existing = context.with_resource(eventstore.open(location(), readonly=True))
    if existing.version(EXTRACT_STREAM):
        click.echo("This store is an extract: what was left out of it reads as absent.", err=True)
    return context.with_resource(eventstore.open(location())) if write else existing


def open_or_create(rehearse: Callable[[eventstore.Store], object]) -> eventstore.Store:
    """Bad input must leave no new store behind, so one is made only after a temporary one's try."""
    try:
        return open_store(write=True)
    except eventstore.StoreNotFoundError:
        with eventstore.open(None) as temporary:
            rehearse(temporary)
    return click.get_current_context().with_resource(eventstore.open(location()))


def write(work: Callable[[eventstore.Store], T]) -> T:
    """Do ``work`` on the store, which is made if need be."""
    return work(open_or_create(work))


POINT, DURATION = PointType(), DurationType()

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
at = click.option("--at", type=POINT, help="As it was at this point.")
namespace = click.option(
    "-n", "--namespace", default="default", show_default=True, help="The key's namespace."
)
any_namespace = click.option("-n", "--namespace", help="Only this namespace, and those below it.")
full = click.option("--full", is_flag=True, help="Show every change, and values uncut.")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def criteria(flag: str, help: str) -> Callable[[F], F]:
    """A repeatable NAME=VALUE option, given to the command as a dict."""
    return click.option(flag, multiple=True, metavar="NAME=VALUE", callback=_pairs, help=help)


def _pairs(context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    """A value is JSON if it reads as JSON, and otherwise text."""
    found: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in found:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE with a name of its own.")
        try:
            found[name] = json.loads(text)
        except (ValueError, RecursionError):
            found[name] = text
    return found
