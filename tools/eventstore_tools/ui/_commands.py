"""What the page offers to paste into a shell, since it changes nothing itself."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path

from eventstore import Store
from eventstore_tools._output import for_shell


def location_of(store: Store) -> str:
    """As a shell takes it from any folder. With ``~``, a screenshot does not name its user."""
    with suppress(ValueError, RuntimeError):  # it is elsewhere, or there is no home
        if sys.platform != "win32":
            return "~/" + for_shell(str(Path(store.location).relative_to(Path.home())))
    return for_shell(store.location)


def restore_command(store: Store, offset: int) -> str:
    return f"eventstore --store {location_of(store)} restore {offset}"
