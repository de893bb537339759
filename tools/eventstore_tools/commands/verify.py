from functools import partial

import click
import msgspec

import eventstore
from eventstore import Verification
from eventstore_projections import built_in_projections
from eventstore_tools import _options as options
from eventstore_tools import _projections as projections
from eventstore_tools._isolation import CrashError, Progress, in_child
from eventstore_tools._output import FailedError, count, print_json, safe

_MAX_NAMES_SHOWN = 10


@click.command("verify", short_help="Check every event, the chain and derived state.")
@click.option("--fingerprint", help="Also check that the log still has this fingerprint's past.")
@projections.option
@options.as_json
def command(fingerprint: str | None, specs: tuple[str, ...], as_json: bool) -> None:
    """Check every event, the chain, each hole, and that derived state equals a replay."""
    try:
        report = in_child("Verifying", partial(_verify, options.location(), fingerprint, specs))
    except CrashError as crash:
        problem = f"reading on from offset {crash.done} ended the reader ({crash})"
        report = Verification(0, problem=problem)
    if as_json:
        print_json({"ok": report.ok, **msgspec.structs.asdict(report)})
    if not report.ok:
        raise FailedError(_describe(report))
    if not as_json:
        matches = "" if fingerprint is None else " The fingerprint matches."
        click.echo(f"OK: {count(report.events, 'event')}, {count(report.holes, 'hole')}.{matches}")
        if later := report.events_after_fingerprint:
            click.echo(f"It says nothing of the {count(later, 'event')} after it.")
        if report.extract_of is not None:
            click.echo(
                f"This is an extract, of a log whose fingerprint was {report.extract_of}. "
                "What it left out is among the holes."
            )
        _list("Projections that agree with the log", report.checked)
        _list("Projections not checked (name them with --projection)", report.unchecked)


def _verify(
    location: str, fingerprint: str | None, specs: tuple[str, ...], progress: Progress, _: object
) -> Verification:
    named = projections.load(specs)
    try:
        with eventstore.open(location, readonly=True) as store:
            known = [*built_in_projections(store), *named]
            return store.verify(fingerprint, projections=known, progress=progress)
    except eventstore.CorruptionError as error:
        return Verification(0, problem=error.problem)


def _describe(report: Verification) -> str:
    where = "" if report.offset is None else f" at offset {report.offset}"
    advice = "`eventstore replay --rebuild` mends this."
    if not report.is_mendable:
        advice = "Go back to a backup, or save what can be read with `eventstore export`."
        if report.extract_of is not None:
            advice = "This is an extract: have a new one made from the whole log."
    return f"Verification failed{where}: {report.problem}. {advice}"


def _list(title: str, names: list[str]) -> None:
    if names:
        more = len(names) - _MAX_NAMES_SHOWN
        shown = ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
        click.echo(f"{title}: {safe(shown)}")
