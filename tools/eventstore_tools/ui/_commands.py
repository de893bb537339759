"""What the page offers to paste into a shell, since it changes nothing itself.

A command is offered only if the library has said that it would work. Otherwise it is ``None``, and
what is said about it has ``why_not``.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path

from eventstore import HistoryPrunedError, Store, stream_name
from eventstore_projections import Keys
from eventstore_tools._commits import commit_split_by
from eventstore_tools._output import for_shell
from eventstore_tools.ui._values import Json

_CHECKED_KEYS, _SEARCHED_VERSIONS = 200, 100


def location_of(store: Store) -> str:
    """As a shell takes it from any folder. With ``~``, a screenshot does not name its user."""
    with suppress(ValueError, RuntimeError):  # it is elsewhere, or there is no home
        if sys.platform != "win32":
            return "~/" + for_shell(str(Path(store.location).relative_to(Path.home())))
    return for_shell(store.location)


def restore_command(store: Store, offset: int) -> str:
    return f"eventstore --store {location_of(store)} restore {offset}"


def restore_offer(store: Store, offset: int) -> Json:
    """For all keys. From inside a commit, it goes to the end of that."""
    offset = commit[-1] if (commit := commit_split_by(store, offset)) else offset
    try:
        Keys(store).preview_restore(offset)
    except HistoryPrunedError:
        return {"restore": None, "about_restore": {"at": offset, "why_not": "pruned"}}
    return {"restore": restore_command(store, offset), "about_restore": {"at": offset}}


def undo_offer(store: Store, after: int, until: int) -> Json:
    """For the keys that changed in a range. ``overwritten`` are those with later work on them."""
    after = commit[0] - 1 if (commit := commit_split_by(store, after)) else after
    until = commit[-1] if (commit := commit_split_by(store, until)) else until
    try:
        names = [*islice(Keys(store).preview_restore(after, until=until), _CHECKED_KEYS + 1)]
    except HistoryPrunedError:
        return {"undo": None, "about_undo": {"why_not": "pruned"}}
    streams = {"/".join(name): stream_name("key", *name) for name in names}
    is_all = len(names) <= _CHECKED_KEYS
    if is_all and all(_was_restored(store, stream, after, until) for stream in streams.values()):
        return {"undo": None, "about_undo": {"why_not": "undone"}}
    later = [name for name, stream in streams.items() if any(store.offsets(stream, after=until))]
    return {
        "undo": f"{restore_command(store, after)} --until {until}",
        "about_undo": {"keys": [*streams], "overwritten": later, "is_all": is_all},
    }


def _was_restored(store: Store, stream: str, after: int, until: int) -> bool:
    """Whether the key's last restore since the range went back to before it."""
    since = store.read(stream, after=until, reverse=True, limit=_SEARCHED_VERSIONS, data=False)
    sources = (event.meta.get("restored_from") for event in since)
    return next((source <= after for source in sources if type(source) is int), False)
