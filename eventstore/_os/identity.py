"""Telling whether the process that holds a session is still there.

A pid means something only within one boot and one pid namespace, and is used again. So on Linux a
process is named by those and by its start time; elsewhere only its absence can be known.
"""

from __future__ import annotations

import os
from typing import Any


def this_process() -> dict[str, Any]:
    """Plain data that names this process, to store and later give to ``is_alive``."""
    pid = os.getpid()
    return {"host": _host(), "pid": pid, "started": _status(pid)[1]}


def is_alive(process: dict[str, Any]) -> bool | None:
    """Whether the process still runs; ``None`` where this machine cannot tell."""
    if process["host"] != _host():
        return None
    try:
        os.kill(process["pid"], 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    state, started = _status(process["pid"])
    if started is None or process["started"] is None:
        return None
    return started == process["started"] and state not in ("Z", "X")


def _host() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            boot = file.read().strip()
        return f"{os.uname().nodename} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return os.uname().nodename


def _status(pid: int) -> tuple[str | None, int | None]:
    """A process's state and its start time: fields 3 and 22 of proc_pid_stat(5)."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return fields[0].decode(), int(fields[19])
    except (OSError, IndexError):
        return None, None
