"""What is asked of git. The branch and the commit, needed often, are read from its files."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

_BRANCHES = "refs/heads/"
_REFTABLE = f"ref: {_BRANCHES}.invalid"  # HEAD, where the references are in no plain files
_MADE = re.compile(r"> (\d+) [+-]\d+\tbranch: (?:Created from|Reset to) ")
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class Repository(NamedTuple):
    """One worktree of a repository."""

    top: Path
    own: Path
    """Git's folder for this worktree."""
    common: Path
    """Git's folder for all of them."""

    @classmethod
    def at(cls, folder: Path) -> Repository | None:
        own = folder / ".git"
        if (link := _text(own)).startswith("gitdir: "):
            own = (folder / link.removeprefix("gitdir: ")).resolve()
        if not os.path.exists(own / "HEAD"):
            return None
        return cls(folder, own, (own / _text(own / "commondir")).resolve())

    @classmethod
    def around(cls, folder: Path) -> Repository | None:
        return next(filter(None, map(cls.at, (folder, *folder.parents))), None)

    @property
    def main_top(self) -> Path:
        """The folder that stays when worktrees are removed. A bare repository has only its own."""
        if self.own == self.common:
            return self.top
        return self.common.parent if self.common.name == ".git" else self.common

    def branch(self) -> str | None:
        """``None`` for a detached HEAD. In a rebase it is the branch that is being rebased."""
        if (head := _text(self.own / "HEAD")) == _REFTABLE:
            head = self.ask("symbolic-ref", "HEAD") or ""
        rebased = (_text(self.own / it / "head-name") for it in ("rebase-merge", "rebase-apply"))
        name = head.removeprefix("ref: ").strip()
        if not name.startswith(_BRANCHES):
            name = next(filter(None, rebased), "")
        return name.removeprefix(_BRANCHES) if name.startswith(_BRANCHES) else None

    def made_at(self, branch: str | None) -> int | None:
        """When a branch was last made, in Unix time. It tells apart two that have had one name."""
        reflog = _text(self.common / "logs" / _BRANCHES / branch) if branch else ""
        times = _MADE.findall(reflog)
        return int(times[-1]) if times else None

    def commit(self) -> str | None:
        """``None`` before the first."""
        if (head := _text(self.own / "HEAD")).startswith("ref: "):
            head = _text(self.common / head.removeprefix("ref: "))
        if not re.fullmatch("[0-9a-f]{40,64}", head):
            head = self.ask("rev-parse", "--verify", "--quiet", "HEAD") or ""
        return head.strip() or None

    def under_way(self) -> str | None:
        """What git has begun and not finished, such as ``merge``."""
        return next((it for name, it in _UNDER_WAY.items() if (self.own / name).exists()), None)

    def ask(self, *words: str) -> str | None:
        """What a command of git's prints; ``None`` if it fails, or there is no git."""
        import subprocess

        command = ["git", f"--git-dir={self.own}", f"--work-tree={self.top}", *words]
        try:
            done = subprocess.run(
                command, cwd=self.top, stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            return None
        return done.stdout.decode(errors="surrogateescape")

    def is_ignored(self, path: Path) -> bool:
        return self.ask("check-ignore", "--quiet", str(path)) is not None

    def staged(self, path: Path) -> str | None:
        """A file as git's index has it."""
        return self.ask("cat-file", "blob", f":0:{path.relative_to(self.top).as_posix()}")


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
