import sys
from itertools import islice
from typing import Any

import click

from eventstore_projections import Call, CallPair, Recording, Recordings
from eventstore_tools import _options as options
from eventstore_tools._changes import changes_as_json, field_lines, print_lines
from eventstore_tools._output import (
    FailedError,
    brief,
    count,
    print_json,
    print_json_array,
    print_table,
    safe,
    when,
)

_OF_A_RECORDING = (
    "id",
    "status",
    "error",
    "began_at",
    "updated_at",
    "forked_from",
    "forked_before",
)
_OF_A_CALL = ("number", "function", "parent", "status", "attempts", "idempotency_key", "time")
_DIFFERENCES = {
    "function": "they call different functions",
    "arguments": "its arguments differ",
    "outcome": "it was given the same, and came out differently",
}


@click.group("recording")
def command() -> None:
    """Read and compare recordings. None of this needs the program that made them."""


def _summary(recording: Recording) -> dict[str, Any]:
    fields = {name: getattr(recording, name) for name in _OF_A_RECORDING}
    return fields | {"calls": len(recording.calls)}


def _fields(call: Call) -> dict[str, Any]:
    return {name: getattr(call, name) for name in (*_OF_A_CALL, "seconds", "result", "error")}


def _origin(recording: Recording) -> str:
    if recording.forked_before is None:
        return ""
    source = recording.forked_from
    return f"{'a removed recording' if source is None else source} before {recording.forked_before}"


def _outcome(call: Call, width: int = 80) -> str:
    if call.status == "returned":
        return brief(call.result, width)
    return f"{call.status}: {brief(call.error, width)}" if call.status == "failed" else call.status


def _heading(recording: Recording) -> str:
    words = [f"{recording.id}: {recording.status} after {count(len(recording.calls), 'call')}"]
    words += [f"with {brief(recording.error, 200)}"] if recording.status == "failed" else []
    words += [f"(a fork of {origin})"] if (origin := _origin(recording)) else []
    return safe(" ".join(words))


@command.command("list")
@click.argument("prefix", default="")
@click.option("--limit", type=options.Count(0), help="At most this many.")
@options.as_json
def list_(prefix: str, limit: int | None, as_json: bool) -> None:
    """List recordings, the last written first."""
    found = islice(Recordings(options.open_store()).list(prefix), limit)
    if as_json:
        print_json_array(map(_summary, found))
        return
    rows = ([it.id, it.status, len(it.calls), when(it.updated_at), _origin(it)] for it in found)
    print_table(["RECORDING", "STATUS", "CALLS", "UPDATED", "FORK OF"], rows)


@command.command("show")
@click.argument("id", metavar="RECORDING")
@click.argument("number", metavar="[CALL]", type=int, required=False)
@options.full
@options.as_json
def show(id: str, number: int | None, full: bool, as_json: bool) -> None:
    """List a recording's calls, or show one call.

    A single call is shown by what was new in its arguments, and its outcome. With --json it has
    its whole arguments.
    """
    recording = Recordings(options.open_store()).get(id)
    if number is not None:
        if (call := next((it for it in recording.calls if it.number == number), None)) is None:
            raise FailedError(f"The recording {brief(id)} has no call {number}.")
        _show_call(call, full, as_json)
    elif as_json:
        print_json(_summary(recording) | {"calls": [*map(_fields, recording.calls)]})
    else:
        click.echo(_heading(recording))
        depths: dict[int | None, int] = {}
        rows = []
        for call in recording.calls:
            depth = depths[call.number] = depths.get(call.parent, -1) + 1
            seconds = "" if call.seconds is None else f"{call.seconds:.3f}"
            outcome = _outcome(call, sys.maxsize if full else 80)
            rows.append(
                [call.number, "  " * depth + call.function, call.attempts, seconds, outcome]
            )
        print_table(["CALL", "FUNCTION", "TRIES", "SECONDS", "OUTCOME"], rows)


def _show_call(call: Call, full: bool, as_json: bool) -> None:
    if as_json:
        print_json(_fields(call) | {"arguments": call.arguments})
        return
    click.echo(safe(f"Call {call.number}, {call.function}, at {when(call.time)}"))
    click.echo(safe(f"Idempotency key: {call.idempotency_key}"))
    changes = call.changes()
    click.echo("New in its arguments:" if changes else "Nothing is new in its arguments.")
    print_lines(field_lines(changes, full=full))
    click.echo(f"Outcome: {_outcome(call, sys.maxsize if full else 400)}")


@command.command("diff")
@click.argument("one", metavar="RECORDING")
@click.argument("other", metavar="RECORDING")
@options.full
@options.as_json
def diff(one: str, other: str, full: bool, as_json: bool) -> None:
    """Show where two recordings first differ, and how each ended."""
    recordings = Recordings(options.open_store())
    both = recordings.get(one), recordings.get(other)
    pair = next((it for it in both[0].compare(both[1]) if it.difference), None)
    if as_json:
        print_json({"parting": pair and _parting(pair), "recordings": [*map(_ending, both)]})
        return
    width = sys.maxsize if full else 200
    if pair is None:
        click.echo("Their calls are the same.")
    else:
        _print_parting(pair, both, full)
    for recording in both:
        click.echo(_heading(recording))
        if last := _last_call(recording):
            click.echo(safe(f"  call {last.number}, {last.function}: {_outcome(last, width)}"))


def _print_parting(pair: CallPair, both: tuple[Recording, Recording], full: bool) -> None:
    calls = [(it.id, call) for it, call in zip(both, pair[:2], strict=True) if call]
    first_id, first = calls[0]
    why = _DIFFERENCES.get(str(pair.difference), f"only {first_id} has it")
    functions = " and ".join(dict.fromkeys(call.function for _, call in calls))
    click.echo(safe(f"They part at call {first.number}, {functions}: {why}."))
    print_lines(field_lines(pair.changes(), full=full))


def _last_call(recording: Recording) -> Call | None:
    return next((it for it in reversed(recording.calls) if it.parent is None), None)


def _parting(pair: CallPair) -> dict[str, Any]:
    calls = [call and _fields(call) for call in (pair.one, pair.other)]
    changes = changes_as_json(pair.changes())
    return {"difference": pair.difference, "calls": calls, "changes": changes}


def _ending(recording: Recording) -> dict[str, Any]:
    last = _last_call(recording)
    return _summary(recording) | {"last_call": last and _fields(last)}
