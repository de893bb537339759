"""Telling whether the process that holds a session is still there.

A pid means something only within one boot and one pid namespace, and is used again. So a process is
named by those and by its start time. Where that is not to be had, only its absence can be known.
"""

from __future__ import annotations

import os
from typing import Any

from eventstore._os import native

_UNKNOWN_HOST = os.urandom(8).hex()


def this_process() -> dict[str, Any]:
    """Plain data that names this process, to store and later give to ``is_alive``."""
    pid = os.getpid()
    return {
        "host": native.pid_space() or _UNKNOWN_HOST,
        "pid": pid,
        "started": native.start_time(pid),
    }


def is_alive(process: dict[str, Any]) -> bool | None:
    """Whether the process still runs; ``None`` where this machine cannot tell."""
    if (host := native.pid_space()) is None or process["host"] != host:
        return None
    try:
        started = native.start_time(process["pid"])
    except ProcessLookupError:
        return False
    if started is None or process["started"] is None:
        return None
    return bool(started == process["started"])
