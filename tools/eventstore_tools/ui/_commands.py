"""What the page offers to paste into a shell, since it changes nothing itself.

A command is offered only if the library has said that it would work. Otherwise it is ``None``, and
what is said about it has ``why_not``.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path

from eventstore import HistoryPrunedError, Store, stream_name
from eventstore_projections import Keys
from eventstore_tools._commits import commit_split_by
from eventstore_tools._encryption import KEY_FILE_VARIABLE
from eventstore_tools._output import for_shell
from eventstore_tools.ui._changes import KEY_PREFIX, session_of
from eventstore_tools.ui._query import widened
from eventstore_tools.ui._values import Json

_CHECKED_KEYS, _SEARCHED_VERSIONS = 200, 100


def shell_path(location: str) -> str:
    """As a shell takes it from any folder. With ``~``, a screenshot does not name its user."""
    with suppress(ValueError, RuntimeError):  # it is elsewhere, or there is no home
        if sys.platform != "win32":
            return "~/" + for_shell(str(Path(location).relative_to(Path.home())))
    return for_shell(location)


def program(store: Store) -> str:
    """The start of a command on this store, for a shell that has none of our variables."""
    key_file = os.environ.get(KEY_FILE_VARIABLE) if store.location.startswith("sqlite:") else None
    key = f" --key-file {shell_path(os.path.abspath(key_file))}" if key_file else ""
    return f"eventstore --store {shell_path(store.location)}{key}"


def restore_offer(store: Store, offset: int) -> Json:
    """For all keys. From inside a commit, it goes to the end of that."""
    offset = commit[-1] if (commit := commit_split_by(store, offset)) else offset
    try:
        Keys(store).preview_restore(offset)
    except HistoryPrunedError:
        return {"restore": None, "about_restore": {"at": offset, "why_not": "pruned"}}
    return {"restore": f"{program(store)} restore {offset}", "about_restore": {"at": offset}}


def undo_offer(store: Store, after: int, until: int, session: str | None = None) -> Json:
    """For the keys that changed in a range.

    It would also cost the later work on those that are ``overwritten``, and what others than the
    ``session`` did meanwhile to those that are ``shared``.
    """
    after = commit[0] - 1 if (commit := commit_split_by(store, after)) else after
    until = commit[-1] if (commit := commit_split_by(store, until)) else until
    most = widened(_CHECKED_KEYS)
    try:
        names = [*islice(Keys(store).preview_restore(after, until=until), most + 1)]
    except HistoryPrunedError:
        return {"undo": None, "about_undo": {"why_not": "pruned"}}
    streams = {stream_name("key", *name): "/".join(name) for name in names}
    is_all = len(names) <= most
    first = store.read(prefix=KEY_PREFIX, after=after, until=until, limit=1, data=False)
    changed = [*streams] or [event.stream for event in first]
    if is_all and changed and all(_was_restored(store, it, after, until) for it in changed):
        return {"undo": None, "about_undo": {"why_not": "undone"}}
    if not streams:
        return {"undo": None, "about_undo": {"why_not": "same"}}

    def is_shared(stream: str) -> bool:
        events = store.read(stream, after=after, until=until, data=False)
        return session is not None and any(session_of(event) != session for event in events)

    about = {
        "keys": [*streams.values()],
        "overwritten": [
            name for it, name in streams.items() if any(store.offsets(it, after=until))
        ],
        "shared": [name for it, name in streams.items() if is_shared(it)],
        "is_all": is_all,
    }
    return {"undo": f"{program(store)} restore {after} --until {until}", "about_undo": about}


def _was_restored(store: Store, stream: str, after: int, until: int) -> bool:
    """Whether the key's last restore since the range went back to before it."""
    since = store.read(stream, after=until, reverse=True, limit=_SEARCHED_VERSIONS, data=False)
    sources = (event.meta.get("restored_from") for event in since)
    return next((source <= after for source in sources if type(source) is int), False)
