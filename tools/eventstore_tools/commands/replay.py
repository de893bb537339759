import click

from eventstore import Point, Projection
from eventstore_projections import built_in_projections, replay_fold, replay_keys
from eventstore_tools import _options as options
from eventstore_tools import _projections as projections
from eventstore_tools._changes import (
    as_dict,
    changes_as_json,
    event_line,
    field_lines,
    print_lines,
)
from eventstore_tools._output import progress, to_json


@click.command("replay")
@click.option("--after", "--from", type=options.POINT, default=0, help="Start after this point.")
@click.option("--until", "--to", type=options.POINT, help="Stop at this point.")
@projections.option
@click.option("--step", is_flag=True, help="Wait for a key after each event; q stops.")
@click.option("--rebuild", is_flag=True, help="Throw away derived state, and derive it again.")
@options.full
@click.option("--json", "as_json", is_flag=True, help="Print JSON, an event a line.")
def command(
    after: Point,
    until: Point | None,
    specs: tuple[str, ...],
    step: bool,
    rebuild: bool,
    full: bool,
    as_json: bool,
) -> None:
    """Show what each event changed, in order; or rebuild projections.

    It shows the changes to keys, or with --projection those to your fold's state.
    """
    loaded = projections.load(specs)
    if rebuild:
        store = options.open_store(write=True)
        with progress("Rebuilding"):
            store.rebuild()
            store.rebuild(*built_in_projections(store), *loaded)
        click.echo("Rebuilt. Projections that were not named are derived again when next used.")
        return
    folds = [projection for projection in loaded if isinstance(projection, Projection)]
    if len(loaded) > len(folds[:1]):
        raise click.UsageError("Stepping follows one fold. Others go only with --rebuild.")
    store = options.open_store()
    store.register(*(event_type for fold in folds for event_type in fold.typed_events))
    steps = (
        replay_fold(store, folds[0], after, until) if folds else replay_keys(store, after, until)
    )
    for event, changes in steps:
        if as_json:
            click.echo(to_json(as_dict(event) | {"changes": changes_as_json(changes or [])}))
            continue
        click.echo(event_line(event, with_data=bool(loaded) or changes is None))
        print_lines("      " + line for line in field_lines(changes or [], full=full))
        if step and click.getchar() in ("q", "Q"):
            break
