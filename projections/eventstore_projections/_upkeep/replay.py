"""Stepping through the log, with what each event changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from eventstore import (
    Event,
    HistoryPrunedError,
    Point,
    Projection,
    ProjectionError,
    Store,
)
from eventstore.toolkit import RESERVED_PREFIX
from eventstore_projections._keys.diff import diff_changes
from eventstore_projections._keys.events import PREFIX, KeyChange
from eventstore_projections._kit.arguments import as_stored
from eventstore_projections._kit.diff import FieldChange, diff_values


def replay_keys(
    store: Store, after: Point = 0, until: Point | None = None
) -> Iterator[tuple[Event, list[FieldChange] | None]]:
    """Every event; and if it is a key's, how the value differs from the one before."""
    for event in store.read(after=after, until=until):
        if not event.stream.startswith(PREFIX):
            yield event, None
            continue
        before = None
        with suppress(HistoryPrunedError):
            before = store.last(event.stream, event.offset - 1)
        yield (
            event,
            diff_changes(
                None if before is None else KeyChange.from_event(before),
                KeyChange.from_event(event),
            ),
        )


def replay_fold(
    store: Store, fold: Projection[Any], after: Point = 0, until: Point | None = None
) -> Iterator[tuple[Event, list[FieldChange]]]:
    """The events that a fold reads, each with how it changed the fold's state."""
    start = store.offset_at(after)
    state = store.project(fold, start)
    is_declared = bool(fold.streams or fold.prefixes)
    prefixes = fold.prefixes if is_declared else ""
    shown = as_stored(fold.dump(state))
    for event in store.read(
        fold.streams,
        prefix=prefixes,
        types=fold.types,
        after=start,
        until=until,
        data=fold.needs_data,
    ):
        if is_declared or not event.stream.startswith(RESERVED_PREFIX):
            try:
                state = fold.apply(state, event)
            except Exception as error:
                message = f"The fold {fold.name!r} failed at offset {event.offset}: {error!r}"
                raise ProjectionError(message) from error
            before, shown = shown, as_stored(fold.dump(state))
            yield event, list(diff_values(before, shown))
