from collections.abc import Mapping

import click
import msgspec

from eventstore import Removal, Store
from eventstore_projections import GroupUsage, Retention, measure_usage
from eventstore_projections.kinds import all_kinds
from eventstore_tools import _options as options
from eventstore_tools._output import count, print_json, print_table, progress, size


@click.command("stats")
@click.option(
    "--top", type=options.Count(1), default=10, show_default=True, help="Rows in each table."
)
@options.as_json
def command(top: int, as_json: bool) -> None:
    """Show where the bytes are, and what pruning and compaction would free."""
    store = options.open_store()
    with progress("Measuring") as report:
        usage = measure_usage(store, top, progress=report)
        savings = _savings(store)
        compaction = store.compact(dry_run=True)
    if as_json:
        prunable = {reason: removal for reason, (_, removal) in savings.items()}
        freed = {"prunable": prunable, "compaction_frees_bytes": compaction.freed_bytes}
        print_json(msgspec.structs.asdict(usage) | freed)
        return
    click.echo(
        f"{count(usage.events, 'event')} ({usage.removed_events:,} removed) in a store of "
        f"{size(usage.size_bytes)}.\nWith their names and hashes they take "
        f"{size(usage.stored_bytes)}. Their values, counted as full copies, are "
        f"{size(usage.value_bytes)}."
    )
    _print_sizes("Kind", usage.kinds)
    if usage.streams:
        click.echo()
        rows = ((n, f"{u.events:,}", size(u.stored_bytes)) for n, u in usage.streams.items())
        print_table(["Stream", "Events", "Stored"], rows)
    for title, groups in usage.groups.items():
        _print_groups(title, groups)
    click.echo()
    savings_rows = [
        (command, f"{size(removal.size_bytes)} of records ({count(removal.events, 'event')})")
        for command, removal in savings.values()
    ]
    print_table(
        ["Command", "Would free"],
        [*savings_rows, ("compact", f"about {size(compaction.freed_bytes)}")],
    )


def _savings(store: Store) -> dict[str, tuple[str, Removal]]:
    """By reason: a command that would prune for it, and what that would take."""
    commands: dict[str, dict[str, int]] = {"prune": {}}
    for limit in (limit for kind in all_kinds() for limit in kind.limits):
        if (value := limit.suggested) is not None:
            commands[f"prune {options.flag_of(limit.name)} {value}"] = {limit.name: value}
    savings: dict[str, tuple[str, Removal]] = {}
    for command, limits in commands.items():
        for reason, removal in Retention(limits=limits).prune(store, dry_run=True).items():
            savings.setdefault(reason, (command, removal))
    return savings


def _print_sizes(title: str, sizes: Mapping[str, int]) -> None:
    if sizes:
        click.echo()
        print_table([title, "Stored"], ((name, size(n)) for name, n in sizes.items()))


def _print_groups(title: str, groups: list[GroupUsage]) -> None:
    if any(group.parts for group in groups):
        click.echo()
        rows = ((it.name, size(it.stored_bytes), _largest(it.parts or {})) for it in groups)
        print_table([title.capitalize(), "Stored", "Largest parts, before compression"], rows)
    else:
        _print_sizes(title.capitalize(), {group.name: group.stored_bytes for group in groups})


def _largest(parts: Mapping[str, int]) -> str:
    largest = sorted(parts.items(), key=lambda item: -item[1])[:3]
    return ", ".join(f"{name} {size(n)}" for name, n in largest)
