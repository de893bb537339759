"""The child shares our terminal, files and process group, so the keyboard reaches it directly.

Signals sent to us alone are passed on. They are taken one at a time, with none lost between steps.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

assert sys.platform != "win32"

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_FROM_OTHERS = {signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_PASSED_ON = _FROM_KEYBOARD | _FROM_OTHERS
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


@contextmanager
def holding_signals() -> Iterator[None]:
    """Keep signals for ``run_child``. Enter it before any thread starts: they inherit the mask."""
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)  # if ignored, there is no exit status
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield
    finally:
        while late := signal.sigpending() & _PASSED_ON:  # the child's status stands
            signal.sigwait(late)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGCHLD, handler)


def run_child(words: tuple[str, ...], environment: Mapping[str, str]) -> int:
    """The exit status, or the negative of the signal that ended it."""
    pid = os.posix_spawnp(words[0], words, environment, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON)
    early = signal.sigpending()  # there was no child yet for the keyboard to reach
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        number, is_from_keyboard = _next_signal()
        if number != signal.SIGCHLD and (number in early or not is_from_keyboard):
            os.kill(pid, number)
        early.discard(number)
    return os.waitstatus_to_exitcode(ended[1])


def _next_signal() -> tuple[int, bool]:
    if hasattr(signal, "sigwaitinfo"):
        info = signal.sigwaitinfo(_AWAITED)
        return info.si_signo, info.si_signo in _FROM_KEYBOARD and info.si_code > 0
    number = signal.sigwait(_AWAITED)  # macOS does not say who sent it
    return number, number in _FROM_KEYBOARD and _is_in_foreground()


def _is_in_foreground() -> bool:
    return any(os.isatty(n) and os.tcgetpgrp(n) == os.getpgrp() for n in range(3))


def shell_status(code: int) -> int:
    """As a shell reports it. A shell's loop stops only if Ctrl-C ends us too, so here it does."""
    if code == -signal.SIGINT:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return code if code >= 0 else 128 - code
