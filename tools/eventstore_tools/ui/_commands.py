"""What the page offers to paste into a shell, since it changes nothing itself."""

from __future__ import annotations

import shlex
from contextlib import suppress
from pathlib import Path

from eventstore import Store


def location_of(store: Store) -> str:
    """As a shell takes it from any folder. With ``~``, a screenshot does not name its user."""
    with suppress(ValueError, RuntimeError):  # it is elsewhere, or there is no home
        return "~/" + shlex.quote(str(Path(store.location).relative_to(Path.home())))
    return shlex.quote(store.location)


def restore_command(store: Store, offset: int) -> str:
    return f"eventstore --store {location_of(store)} restore {offset}"
