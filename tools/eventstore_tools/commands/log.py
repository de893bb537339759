from contextlib import suppress
from typing import Any

import click
from msgspec.structs import replace

from eventstore import Event, Point, Store
from eventstore_projections import find_events
from eventstore_projections.kinds import kind_of
from eventstore_tools import _options as options
from eventstore_tools._changes import as_dict, event_line
from eventstore_tools._output import to_json


@click.command("log")
@click.option("-s", "--stream", "streams", multiple=True, help="Only this stream. Repeatable.")
@click.option("--prefix", "prefixes", multiple=True, help="Only streams that begin so. Repeatable.")
@click.option("-t", "--type", "types", multiple=True, help="Only this event type. Repeatable.")
@click.option("--after", "--since", type=options.POINT, default=0, help="Only after this point.")
@click.option("--until", type=options.POINT, help="Only up to this point.")
@click.option("--session", help="Only what this session did.")
@options.criteria("--meta", help="Only events with this metadata. Repeatable.")
@click.option("--limit", type=options.Count(0), help="Only the last so many.")
@click.option("--reverse", is_flag=True, help="Newest first.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they come.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, an event a line.")
def command(
    streams: tuple[str, ...],
    prefixes: tuple[str, ...],
    types: tuple[str, ...],
    after: Point,
    until: Point | None,
    session: str | None,
    meta: dict[str, object],
    limit: int | None,
    reverse: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """List events, oldest first.

    Data that is stored encoded, as a thread's messages are, is shown decoded. With --json that is
    `content`, beside the stored `data`.
    """
    store = options.open_store()
    events = find_events(
        store,
        streams or None,
        prefix=prefixes or None,
        types=types or None,
        after=after,
        until=until,
        session=session,
        meta=meta,
        last=limit,
        reverse=reverse,
        follow=follow,
    )
    try:
        for event in events:
            content = _decoded(store, event)
            if as_json:
                click.echo(to_json(as_dict(event) | ({"content": content} if content else {})))
            else:
                click.echo(event_line(replace(event, data=content or event.data)))
    except KeyboardInterrupt:
        if not follow:
            raise


def _decoded(store: Store, event: Event) -> Any:
    """What its kind reads in it, if that is not the data itself."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):  # it was written by hand
        if kind := kind_of(event.stream):
            content = kind.content(store, event)[0]
            return None if content is event.data else content
    return None
