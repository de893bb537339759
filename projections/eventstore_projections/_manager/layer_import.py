"""From a ``PersistenceLayer`` into the log. Each function runs within one transaction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from eventstore import Event, NewEvent, Store, stream_parts
from eventstore_projections._episodes.episodes import EPISODES
from eventstore_projections._errors import StateError
from eventstore_projections._keys.events import PREFIX, SAVED, to_delete
from eventstore_projections._keys.joined import to_joined_save, to_save_over
from eventstore_projections._keys.keys import write
from eventstore_projections._manager.json_import import take_id, to_episode_events
from eventstore_projections._manager.older_layout import (
    erasures,
    in_full,
    is_held,
    name_of,
    names_at,
    saves_among,
)


def take_in(
    store: Store, state: Mapping[str, Any], episodes: Iterable[Mapping[str, Any]]
) -> list[str]:
    """Returns the keys whose values in the log stay. The layer's then become history."""
    events, overruled = [], []
    lasts = {name_of(event.stream): event for event in store.latest(PREFIX)}
    lasts |= saves_among(store.latest(PREFIX), store.now())
    for name, value in state.items():
        if name != in_full(name) and in_full(name) in state:
            raise StateError(f"The layer has both {name!r:.80} and 'default:' before it.")
        if (last := lasts.get(in_full(name))) is None:
            events.append(to_joined_save(store, name, value, {}))
        elif last.type != SAVED or not is_held(last.data, value):
            again = NewEvent(last.stream, last.type, last.data, meta=last.meta)
            events += [to_save_over(store, last, value), again]
            overruled.append(name)
    recorded = Counter(event.meta["id"] for event in store.read(EPISODES.stream, data=False))
    events += [new for new in to_episode_events(store, episodes) if not take_id(recorded, new)]
    store.append_many(events, data=False)
    return overruled


def restore_old(
    store: Store, id: str, checkpoint: Mapping[str, Any], taken_in_at: int
) -> tuple[list[Event], int]:
    """Restore a checkpoint from before the log. Returns the changes, and how many keys it left out.

    No erasure has reached it. So after one, only the keys that are known to have survived return.
    """
    wanted = {in_full(name): value for name, value in checkpoint["memory_store"].items()}
    erasure = next(erasures(store, taken_in_at), None)
    names = set(wanted) if erasure is None else wanted.keys() & names_at(store, erasure)
    saves, changes = saves_among(store.latest(PREFIX), store.now()), []
    for name in sorted(names | saves.keys()):
        if (save := saves.get(name)) is None:
            changes.append(to_joined_save(store, name, wanted[name], {}))
        elif name not in names:
            namespace, key = stream_parts(save.stream)
            changes.append(to_delete(store, key, namespace))
        elif not is_held(save.data, wanted[name]):
            changes.append(to_save_over(store, save, wanted[name]))
    events = write(store, changes)
    meta = {name: it for name, it in checkpoint.items() if name in ("timestamp", "episode_count")}
    store.checkpoint(id=id, meta=meta)
    return events, len(wanted) - len(names)
