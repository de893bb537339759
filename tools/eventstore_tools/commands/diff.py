import click

from eventstore import Point
from eventstore_projections import Keys, diff_changes
from eventstore_tools import _options as options
from eventstore_tools._changes import (
    changes_as_json,
    field_lines,
    key_name,
    print_lines,
    report_pruned,
)
from eventstore_tools._output import print_json_array


@click.command("diff")
@click.argument("before", metavar="POINT", type=options.POINT)
@click.argument("after", metavar="[POINT]", type=options.POINT, required=False)
@options.any_namespace
@options.full
@options.as_json
def command(
    before: Point, after: Point | None, namespace: str | None, full: bool, as_json: bool
) -> None:
    """Show how the state differs between two points, or between one and now."""
    found = Keys(options.open_store()).diff(
        before, after, namespace, on_pruned=None if as_json else report_pruned
    )
    differences = [(it.namespace, it.key, diff_changes(it.before, it.after)) for it in found]
    if as_json:
        print_json_array(
            {"namespace": name, "key": key, "changes": changes_as_json(changes)}
            for name, key, changes in differences
        )
        return
    for name, key, changes in differences:
        click.secho(key_name(name, key), bold=True)
        print_lines(field_lines(changes, full=full))
    if not differences:
        click.echo("No difference was found.", err=True)
