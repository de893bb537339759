"""What commands share in their arguments: the store, points, and common flags."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

import eventstore
import eventstore_projections as projections  # its names are imported when they are used
from eventstore.toolkit import EXTRACT_STREAM
from eventstore_tools._output import FailedError
from eventstore_tools._points import DurationType, PointType

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

LOCATION_VARIABLE = "EVENTSTORE_URL"
SESSION_VARIABLE = "EVENTSTORE_SESSION"
DEFAULT_LOCATION = "./data/state"


def plain_location() -> str:
    """The location outside a project, password and all."""
    return str(click.get_current_context().find_root().params["location"])


def given_location() -> str | None:
    """What ``--store`` says."""
    source = click.get_current_context().find_root().get_parameter_source("location")
    return plain_location() if source is click.core.ParameterSource.COMMANDLINE else None


def project() -> projections.Project | None:
    """The project that the working directory is in, unless ``--store`` names another store."""
    known = click.get_current_context().meta
    if "project" not in known:
        known["project"] = projections.Project.find(store=given_location())
    found: projections.Project | None = known["project"]
    return found


def location() -> str:
    """The store's location, password and all."""
    return found.location if (found := project()) else plain_location()


def warn(message: str) -> None:
    click.echo(f"Warning: {FailedError(message).message}", err=True)


def warn_of_git() -> None:
    for warning in found.warnings() if (found := project()) else ():
        warn(warning)


def open_store(*, write: bool = False, create: bool = True) -> eventstore.Store:
    """The store, which must be there; but a project's is made from its files, if ``create``.

    It is closed when the command ends.
    """
    context = click.get_current_context()
    if found := project():
        store = _open_in(found, write, create)
    else:
        store = context.with_resource(eventstore.open(location(), readonly=True))
        if write:
            store = context.with_resource(eventstore.open(location()))
    if store.version(EXTRACT_STREAM):
        click.echo("This store is an extract: what was left out of it reads as absent.", err=True)
    return store


def _open_in(project: projections.Project, write: bool, create: bool) -> eventstore.Store:
    """The log first takes in the files. One that is broken stops only a command that needs it."""
    context = click.get_current_context()
    if not create:
        project.open(readonly=True).close()
    try:
        store = context.with_resource(project.open())
    except eventstore.StorageError:
        if write:
            raise
        store = context.with_resource(project.open(readonly=True))
        if any(finding.kind == "edited" for finding in projections.Ledger(store).check()):
            raise  # it would answer for another branch
        return store
    ledger = projections.Ledger(store)

    def update(files: bool) -> None:
        with suppress(eventstore.InvalidInputError):
            ledger.update(files=files)

    update(files=False)
    if not write:
        return context.with_resource(project.open(readonly=True))
    context.with_resource(projections.HostedSessions(store).acting())
    context.call_on_close(lambda: update(files=True))
    return store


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


class Count(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """A whole number. Its upper bound only guards against overflow, so the help leaves it out."""

    name = "integer range"

    def __init__(self, least: int, most: int = 1 << 62) -> None:
        self._least, self._most = least, most

    def get_metavar(self, param: Any, ctx: Any) -> str:
        return "N"

    def convert(self, value: Any, param: Any, ctx: Any) -> int:
        number: int = click.INT.convert(value, param, ctx)
        if not self._least <= number <= self._most:
            bound = f"least {self._least}" if number < self._least else f"most {self._most:,}"
            self.fail(f"It must be at {bound}.", param, ctx)
        return number


POINT, DURATION, AGE = PointType(), DurationType(), DurationType(is_an_age=True)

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
