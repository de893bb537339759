"""Replacing a file so that a crash leaves the old content or the new, and never a mix."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from pathlib import Path


def replace_file(
    path: Path,
    content: bytes,
    new_mode: int = 0o600,
    *,
    last_check: Callable[[], None] | None = None,
) -> None:
    """Durable on return. A link is followed, and a file that is there keeps its permissions.

    ``last_check`` is called just before the switch, and can stop it by raising.
    """
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.new")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, new_mode)) as file:
            if path.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if last_check is not None:
            last_check()
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
