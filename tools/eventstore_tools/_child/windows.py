"""The child shares our console, so Ctrl-C reaches it directly. Windows has no other signals."""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

assert sys.platform == "win32"

_READ_BY_CMD_IN_QUOTES = re.compile(r'["%\r\n]')
_PLAIN = re.compile(r"[\w./:\\-]+")


@contextmanager
def holding_signals() -> Iterator[None]:
    """Outlive Ctrl-C, to record how the child ends. It would inherit ``SIG_IGN``."""
    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGBREAK):
            handlers.callback(signal.signal, number, signal.signal(number, lambda *_: None))
        yield


def run_child(words: tuple[str, ...], environment: Mapping[str, str]) -> int:
    """The exit status. As in a shell, ``npm`` finds ``npm.cmd``."""
    words = (shutil.which(words[0]) or words[0], *words[1:])
    is_script = words[0].lower().endswith((".bat", ".cmd"))
    return subprocess.call(_for_cmd(words) if is_script else words, env=environment)


def _for_cmd(words: tuple[str, ...]) -> str:
    """A script's arguments are read again by cmd.exe, which would run the ``b`` of ``a&b``."""
    if any(map(_READ_BY_CMD_IN_QUOTES.search, words)):
        raise ValueError('cmd.exe would misread an argument that holds ", % or a line break')
    return " ".join(word if _PLAIN.fullmatch(word) else f'"{word}"' for word in words)


def shell_status(code: int) -> int:
    """A crash's status has 32 bits, which ``sys.exit`` takes only with a sign."""
    return code - (code >> 31 << 32)
