"""Child processes that work for us: forks, or on Windows new interpreters.

What a worker is given must therefore be fit to pickle.
"""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import signal
import sys
from typing import NamedTuple


class Ending(NamedTuple):
    """How a worker died."""

    how: str
    is_fault: bool = False
    """As when it read what is not there."""
    short_of: str | None = None


if sys.platform == "win32":
    import msvcrt

    context = multiprocessing.get_context("spawn")
    _FAULTS = {
        0xC0000005: "Access violation",
        0xC0000006: "Page not readable",
        0xC000001D: "Illegal instruction",
        0xC0000094: "Division by zero",
        0xC0000374: "Heap corrupted",
        0xC0000409: "Aborted",
    }

    def ending(exit_code: int) -> Ending:
        return Ending(_FAULTS.get(exit_code, f"exit status {exit_code}"), exit_code in _FAULTS)

    def has_memory_limit() -> bool:
        return False

    def begin_work(lifetime_seconds: int | None = None) -> None:
        """The parent hears Ctrl-C too, and ends both. The lifetime is for when it is killed."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        msvcrt.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)
        if lifetime_seconds is not None:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(lifetime_seconds, exit=True, file=nowhere)

else:
    import resource

    context = multiprocessing.get_context("fork")
    _FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE}
    _SHORT_OF: dict[int, str] = {signal.SIGKILL: "memory or CPU time", signal.SIGXCPU: "CPU time"}

    def ending(exit_code: int) -> Ending:
        how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        return Ending(str(how), -exit_code in _FAULTS, _SHORT_OF.get(-exit_code))

    def has_memory_limit() -> bool:
        kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
        return any(resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in kinds)

    def begin_work(lifetime_seconds: int | None = None) -> None:
        """The parent hears Ctrl-C too, and ends both. The lifetime is for when it is killed."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if lifetime_seconds is not None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(lifetime_seconds)
