from collections.abc import Mapping

import click
import msgspec

from eventstore_projections import Retention, measure_usage
from eventstore_tools import _options as options
from eventstore_tools._output import count, print_json, print_table, progress, size


@click.command("stats")
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Rows a table.")
@options.as_json
def command(top: int, as_json: bool) -> None:
    """Show where the bytes are, and what pruning and compaction would free."""
    store = options.open_store()
    with progress("Measuring") as report:
        usage = measure_usage(store, top, progress=report)
        everything = Retention(keep_versions=1, keep_thread_checkpoints=1)
        prunable = everything.prune(store, dry_run=True)
        compaction = store.compact(dry_run=True)
    if as_json:
        savings = {"prunable": prunable, "compaction_frees_bytes": compaction.freed_bytes}
        print_json(msgspec.structs.asdict(usage) | savings)
        return
    click.echo(
        f"{count(usage.events, 'event')} ({usage.removed_events:,} removed) in a store of "
        f"{size(usage.size_bytes)}.\nThey take {size(usage.stored_bytes)}; as full copies their "
        f"values would take {size(usage.value_bytes)}."
    )
    _print_sizes("Kind", usage.kinds)
    if usage.streams:
        click.echo()
        rows = ((n, f"{u.events:,}", size(u.stored_bytes)) for n, u in usage.streams.items())
        print_table(["Stream", "Events", "Stored"], rows)
    _print_sizes("Namespace", usage.namespaces)
    if usage.threads:
        click.echo()
        print_table(
            ["Thread", "Stored", "Channels, before compression"],
            (
                (id, size(n), _largest(usage.channels.get(id, {})))
                for id, n in usage.threads.items()
            ),
        )
    click.echo()
    commands = {
        "expired": "prune",
        "superseded": "prune --keep-versions 1",
        "threads": "prune --keep-thread-checkpoints 1",
    }
    savings_rows = [
        (
            commands[reason],
            f"{size(removal.size_bytes)} of records ({count(removal.events, 'event')})",
        )
        for reason, removal in prunable.items()
    ]
    print_table(
        ["Command", "Would free"],
        [*savings_rows, ("compact", f"about {size(compaction.freed_bytes)}")],
    )


def _print_sizes(title: str, sizes: Mapping[str, int]) -> None:
    if sizes:
        click.echo()
        print_table([title, "Stored"], ((name, size(n)) for name, n in sizes.items()))


def _largest(channels: Mapping[str, int]) -> str:
    largest = sorted(channels.items(), key=lambda item: -item[1])[:3]
    return ", ".join(f"{name} {size(n)}" for name, n in largest)
