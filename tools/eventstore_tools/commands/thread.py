import sys
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import click
from msgspec.structs import asdict

import eventstore
from eventstore_projections import FieldChange, diff_values, read_messages
from eventstore_projections.threads import Step, Threads
from eventstore_tools import _options as options
from eventstore_tools._changes import changes_as_json, field_lines, print_lines
from eventstore_tools._output import (
    FailedError,
    brief,
    count,
    print_json,
    print_table,
    safe,
    size,
    when,
)

_OF_THE_STEP = ("source", "step", "parents", "writes", "counters_since_delta_snapshot")

_thread = click.argument("thread_id", metavar="THREAD")
_namespace = click.option("-n", "--namespace", default="", help="A subgraph's namespace.")
_limit = click.option("--limit", type=options.Count(0), help="At most this many.")


@click.group("thread")
def command() -> None:
    """Read, copy and remove LangGraph threads.

    None of this needs LangGraph or your classes, and nothing that the data names is run. The start
    of a checkpoint's id will do for CHECKPOINT.
    """


@command.command("new")
@click.argument("user", required=False)
@options.as_json
def new(user: str | None, as_json: bool) -> None:
    """Print a fresh thread id, or with --json its config. Nothing is stored."""
    thread_id = Threads.new_id(user)
    if as_json:
        print_json(Threads.config(thread_id, **({} if user is None else {"user_id": user})))
    else:
        click.echo(safe(thread_id))


@command.command("list")
@click.argument("prefix", default="")
@options.criteria("--metadata", help="Only those whose latest metadata has this value.")
@click.option("--idle", type=options.AGE, help="Not written for this long.")
@click.option("--active-within", type=options.DURATION, help="Written within this time.")
@_limit
@options.as_json
def list_(
    prefix: str,
    metadata: dict[str, Any],
    idle: timedelta | None,
    active_within: timedelta | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List threads, the last written first."""
    threads = Threads(options.open_store()).list(
        prefix, metadata=metadata, idle=idle, active_within=active_within, limit=limit
    )
    if as_json:
        print_json(threads)
        return
    rows = []
    for thread in threads:
        own = {key: value for key, value in thread.metadata.items() if key not in _OF_THE_STEP}
        rows.append(
            [thread.id, thread.checkpoints, when(thread.updated_at), brief(own) if own else ""]
        )
    print_table(["THREAD", "CHECKPOINTS", "UPDATED", "METADATA"], rows)


def _author(step: Step, nodes: list[str]) -> str:
    return ", ".join(nodes) or f"({step.source or 'unknown'})"


@command.command("history")
@_thread
@_namespace
@click.option("--subgraphs", is_flag=True, help="Those of every namespace.")
@_limit
@options.as_json
def history(
    thread_id: str, namespace: str, subgraphs: bool, limit: int | None, as_json: bool
) -> None:
    """List a thread's checkpoints, newest first. SIZE is of the whole state, before sharing."""
    threads = Threads(options.open_store())
    steps = threads.history(thread_id, namespace=None if subgraphs else namespace, limit=limit)
    if as_json:
        print_json(steps)
        return
    rows = []
    previous: dict[str, str] = {}
    for step in reversed(steps):
        forks = [f"{step.children} branches"] if step.children > 1 else []
        if step.parent_id and previous.get(step.namespace, step.parent_id) != step.parent_id:
            forks.append(f"from {step.parent_id}")
        previous[step.namespace] = step.checkpoint_id
        cells = [step.step, _author(step, step.nodes), when(step.time), size(step.size_bytes)]
        rows.append([step.checkpoint_id, *cells, ", ".join(forks), step.namespace][: 6 + subgraphs])
    columns = ["CHECKPOINT", "STEP", "NODE", "TIME", "SIZE", "FORKS", "NAMESPACE"]
    print_table(columns[: 6 + subgraphs], reversed(rows))


@command.command("show")
@_thread
@click.argument("checkpoint", required=False)
@options.at
@_namespace
@options.as_json
def show(
    thread_id: str,
    checkpoint: str | None,
    at: eventstore.Point | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Print a thread's state: now, at a checkpoint or at a time.

    With --json, also its step, metadata and pending writes.
    """
    state = Threads(options.open_store()).state(thread_id, checkpoint, at=at, namespace=namespace)
    print_json(state if as_json else state.values)
    _note_unreduced(state.unreduced)


def _note_unreduced(channels: Iterable[str]) -> None:
    if names := safe(", ".join(sorted(channels))):
        click.echo(f"Shown as written, without the graph's reducer: {names}.", err=True)


def _gist(value: Any) -> Any:
    """A message by its role and text, which would otherwise be cut off by its other fields."""
    if isinstance(value, list | tuple):
        return [*map(_gist, value)]
    said = [(it.role, it.text or it.tool_calls or it.blocks or "") for it in read_messages(value)]
    if len(said) == 1 and value.get("type") in ("human", "ai"):  # as the rest of the state has it
        return {value["type"]: said[0][1]}
    return [{role: text} for role, text in said] if len(said) > 1 else dict(said) or value


def _print(differences: list[FieldChange], full: bool) -> None:
    if not full:
        differences = [
            d._replace(before=_gist(d.before), after=_gist(d.after)) for d in differences
        ]
    print_lines(field_lines(differences, full=full))


@command.command("diff")
@_thread
@click.argument("before", metavar="CHECKPOINT")
@click.argument("after", metavar="[CHECKPOINT]", required=False)
@_namespace
@options.full
@options.as_json
def diff(
    thread_id: str, before: str, after: str | None, namespace: str, full: bool, as_json: bool
) -> None:
    """Show what differs between two checkpoints, or between one and the latest."""
    threads = Threads(options.open_store())
    old, new = (threads.state(thread_id, id, namespace=namespace) for id in (before, after))
    differences = [*diff_values(old.values, new.values)]
    _note_unreduced({*old.unreduced, *new.unreduced} & {it.path[0] for it in differences})
    if as_json:
        print_json(changes_as_json(differences))
    else:
        _print(differences, full)


@command.command("changes")
@_thread
@click.argument("channel")
@_namespace
@_limit
@options.full
@options.as_json
def changes(
    thread_id: str, channel: str, namespace: str, limit: int | None, full: bool, as_json: bool
) -> None:
    """Show which node changed a channel, when and how; newest first."""
    threads = Threads(options.open_store())
    found = threads.changes(thread_id, channel, namespace=namespace, limit=limit)
    if not found and limit != 0:
        raise FailedError(f"Thread {thread_id!r} has no channel {channel!r}.")
    _note_unreduced({channel for change in found if change.is_unreduced})
    if as_json:
        print_json([asdict(c) | {"differences": changes_as_json(c.differences)} for c in found])
        return
    for change in found:
        step = change.step
        heading = f"{when(step.time)}  step {step.step}  {_author(step, change.nodes)}"
        click.secho(safe(f"{heading}  {step.checkpoint_id}"), bold=True)
        _print(change.differences, full)


@command.command("copy")
@_thread
@click.argument("new_id", metavar="[NEW_THREAD]", required=False)
@click.option("--to", metavar="LOCATION", help="Into this store, which is made if need be.")
def copy(thread_id: str, new_id: str | None, to: str | None) -> None:
    """Copy a thread under a new id, to another store, or both."""
    if new_id is None and to is None:
        raise FailedError("Give a new id for the copy, or another store with --to.", 2)
    threads = Threads(options.open_store(write=to is None))
    threads.history(thread_id, limit=0)  # so that a mistyped id makes no store
    target = None if to is None else click.get_current_context().with_resource(eventstore.open(to))
    click.echo(f"Copied {count(threads.copy(thread_id, new_id, to=target), 'checkpoint')}.")


@command.command("delete")
@_thread
@click.option("--dry-run", is_flag=True, help="Only count.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask, even on a terminal.")
def delete(thread_id: str, dry_run: bool, yes: bool) -> None:
    """Erase a thread. On a terminal it asks first. The bytes go at the next compaction."""
    threads = Threads(options.open_store(write=not dry_run))
    asks = not (dry_run or yes) and sys.stdin is not None and sys.stdin.isatty()
    if asks and (events := threads.delete(thread_id, dry_run=True).events):
        question = f"Erase thread {thread_id!r}, {count(events, 'event')}, for good?"
        click.confirm(safe(question), abort=True, err=True)
    removal = threads.delete(thread_id, dry_run=dry_run)
    if not removal.events:
        raise FailedError(f"There is no thread {thread_id!r}.")
    click.echo(f"{'Would erase' if dry_run else 'Erased'} {count(removal.events, 'event')}.")


@command.command("prune")
@click.argument("prefix", default="")
@click.option("--keep-last", type=options.Count(1), help="Checkpoints to keep of each thread.")
@click.option("--idle", type=options.AGE, help="Drop threads not written for this long.")
@click.option("--dry-run", is_flag=True, help="Only count.")
def prune(prefix: str, keep_last: int | None, idle: timedelta | None, dry_run: bool) -> None:
    """Drop old checkpoints and idle threads. What is kept resumes with its full state."""
    if keep_last is None and idle is None:
        raise FailedError("Say what to prune: give --keep-last, --idle or both.", 2)
    threads = Threads(options.open_store(write=not dry_run))
    removal = threads.prune(keep_last=keep_last, idle=idle, prefix=prefix, dry_run=dry_run)
    click.echo(f"{'Would prune' if dry_run else 'Pruned'} {count(removal.events, 'event')}.")
