"""A project: the folders below an ``eventstore.toml``, with one store and one ledger.

**Each branch has its own truth, and the log has all of them.** Git changes the ledger's files
whenever it likes and tells nobody, so a log cannot know what a branch should hold. It does not try.
In a project the roles are turned round, by three rules:

1. The files of a worktree are where things stand in it. Whatever is told to an agent, and whatever
   is read from the namespace ``agent``, comes from them.
2. Before anything is read or written, the log records how the files have changed since it last saw
   them. It need not know whether git or an editor did that.
3. Only what was done in this worktree, on this branch, is written into them, and only once.

So the log follows the files, and never brings back what git took away. All worktrees share it, and
its write lock also guards their files. ``_keys/worktree`` applies the rules to ``STATE.json``, and
``_sessions/ledger/progress_file`` to ``PROGRESS.md``.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote
from weakref import WeakKeyDictionary

from blake3 import blake3

import eventstore
from eventstore import StorageError, Store
from eventstore_projections._errors import ConfigError, FileContentError
from eventstore_projections._kit.git import Repository
from eventstore_projections._kit.text_files import FilePath, check_is_merged, read_text
from eventstore_projections._kit.variables import BRACED, expand

SETTINGS = "eventstore.toml"
LOCATION_VARIABLE = "EVENTSTORE_URL"
DEFAULT_LOCATION = "./data/state"
OUTSIDE_GIT = ".eventstore"

_PASSWORD = re.compile(r"(?<=://)([^:/@]*):[^/@]*(?=@)|[?&]\w*password=[^&]*", re.IGNORECASE)

_opened_for: WeakKeyDictionary[Store, Project | None] = WeakKeyDictionary()


class Project:
    """One worktree of a project that ``eventstore init`` has set up. Get it from ``find``."""

    def __init__(self, _root: Path, _settings: dict[str, Any]) -> None:
        self.root = _root
        """The folder of the settings file."""
        self._git = Repository.around(_root)
        for name, value in _settings.items():
            if name not in ("store", "ledger"):
                raise self._wrong(f"has {name!r:.60}, where only store and ledger are known")
            if not isinstance(value, str) or not value or "\0" in value:
                raise self._wrong(f"needs {name} to be a path in quotes")
        self.directory = Path(os.path.normpath(_root / _settings.get("ledger", ".")))
        """Where ``PROGRESS.md`` and ``STATE.json`` are."""
        if not self.directory.is_relative_to(_root):
            raise self._wrong("needs ledger to be a folder within the project")
        self._store_setting: str | None = _settings.get("store")
        self._location = os.environ.get(LOCATION_VARIABLE)

    def _wrong(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.root / SETTINGS} {cause}. Mend it; nothing was changed.")

    def __repr__(self) -> str:
        return f"<Project {str(self.root)!r}>"

    @classmethod
    def find(cls, start: FilePath = ".", *, store: str | None = None) -> Project | None:
        """The project that a folder is in, if any. Broken settings raise ``ConfigError``.

        Given the location of a ``store``, only a project whose store that is; it is then the one
        that is opened. ``./data/state`` means the project's store too, unless something is there.
        """
        if (found := settings_above(start)) is None:
            return None
        if store is None:
            return cls._read(*found)
        usual = (DEFAULT_LOCATION, str(found[0] / DEFAULT_LOCATION))
        if not os.path.exists(store) and any(is_same_location(store, it) for it in usual):
            return cls._read(*found)
        with suppress(ConfigError):  # they must not keep anyone from another store
            project = cls._read(*found)
            if is_same_location(store, project.location):
                return project
            if is_same_location(store, own := project._own_location()):
                project._location = own
                return project
        return None

    @classmethod
    def _read(cls, root: Path, path: Path) -> Project:
        import tomllib

        try:
            text = read_text(path)
            check_is_merged(text, path)
            return cls(root, tomllib.loads(text))
        except FileContentError as error:
            raise ConfigError(str(error)) from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ConfigError(f"{path} is not TOML: {error}. Nothing was changed.") from None

    @property
    def location(self) -> str:
        """The store: ``$EVENTSTORE_URL``, or as the settings say, or else in git's own folder."""
        return self._location or self._own_location()

    def _own_location(self) -> str:
        if (setting := self._store_setting) is None:
            outside_git = self._main_root / OUTSIDE_GIT  # where it stays if git comes later
            return str(outside_git if outside_git.is_dir() else self._default_folder)
        location = expand(setting, f"{self.root / SETTINGS}: store", is_path=True)
        if (path := local_path(location)) is None:
            # Or a repository that was cloned could send any variable to a host of its choosing.
            if location != setting and not BRACED.fullmatch(setting):
                raise self._wrong("needs a URL with no variable in it, or one variable for it all")
            return location
        return location.removesuffix(path) + os.path.normpath(
            self._main_root / os.path.expanduser(path)
        )

    @property
    def _main_root(self) -> Path:
        git = self._git
        return self.root if git is None else git.main_top / self.root.relative_to(git.top)

    @property
    def _default_folder(self) -> Path:
        return in_git(self._git, self.root) if self._git else self.root / OUTSIDE_GIT

    def open(self, *, readonly: bool = False, **options: Any) -> Store:
        """Open the store for use in this worktree, as ``eventstore.open`` would."""
        location = self.location
        is_new = "://" not in location and not os.path.exists(location)
        try:
            if not readonly and os.path.isdir(location) and not os.access(location, os.W_OK):
                raise StorageError(f"The store at {location} cannot be written.")
            store = eventstore.open(location, readonly=readonly, **options)
        except StorageError as error:
            if "://" in location:
                raise
            raise StorageError(
                f"{error} Where a sandbox shuts that folder, allow it, or name another as store in "
                f"{SETTINGS} or in ${LOCATION_VARIABLE}."
            ) from error
        if is_new and os.path.isdir(store.location):
            keep_out_of_git(store.location)
        _opened_for[store] = self
        return store

    @property
    def branch(self) -> str | None:
        """``None`` outside git, and for a detached HEAD."""
        return self._git and self._git.branch()

    @property
    def _branch_made(self) -> int | None:
        return self._git and self._git.made_at(self._git.branch())

    @property
    def _commit(self) -> str | None:
        return self._git and self._git.commit()

    def warnings(self) -> list[str]:
        """What is unusual about git here, and what follows from it."""
        from shutil import which

        if (git := self._git) is None:
            return []
        found = []
        if doing := git.under_way():
            found.append(
                f"A {doing} is in progress. What is written to the ledger now becomes part of it, "
                "and stays only in the log if it is aborted."
            )
        elif git.branch() is None:
            found.append(
                "HEAD is detached. What is written to the ledger now is on no branch: make one "
                "with `git switch -c NAME` to keep it in the files."
            )
        if which("git") is None:
            found.append("git is not on the PATH. The ledger works, but commits may go unrecorded.")
        return found

    def _worktree_id(self, store: Store) -> str:
        """What a store calls this worktree. It stays the same when both are moved together."""
        name = str(self.root)
        if (path := local_path(store.location)) is None:
            from socket import gethostname

            name += gethostname()
        else:
            with suppress(ValueError):  # they are on different drives
                name = os.path.relpath(self.root, path)
        return blake3(os.fsencode(name)).hexdigest(5)

    def _was_deleted(self, path: Path, seen: dict[str, Any]) -> bool:
        """Whether a missing file went by hand or by ``git clean``, and not with a move of git's."""
        if (git := self._git) is None:
            return True
        is_on_this_branch = seen["branch"] == git.branch() and (
            seen["commit"] == git.commit() or git.staged(path) is not None
        )
        return is_on_this_branch or git.is_ignored(path)


def settings_above(start: FilePath) -> tuple[Path, Path] | None:
    """A project's root, and the file of its settings.

    A branch from before ``init`` lacks that file, and yet must not mix its state with the others'.
    So ``init`` leaves a copy in git's folder. A worktree within another is not below that one.
    """
    try:
        first = Path(os.path.realpath(start))
    except FileNotFoundError:  # the working directory was deleted
        return None
    git = Repository.around(first)
    for folder in (first, *first.parents):
        paths = [folder / SETTINGS]
        if git and folder.is_relative_to(git.top):
            paths.append(in_git(git, folder, ".toml"))
        elif git and git.own != git.common:
            break
        if path := next(filter(os.path.lexists, paths), None):
            return folder, path
    return None


def in_git(git: Repository, root: Path, suffix: str = "") -> Path:
    """A project's place in git's folder. A repository may hold several projects."""
    name = "/".join(["eventstore", *root.relative_to(git.top).parts])
    return git.common / (quote(name, safe="") + suffix)


def opened_for(store: Store) -> Project | None:
    """For a store that no project opened, that around the working directory, if it is its store."""
    if store not in _opened_for:
        _opened_for[store] = Project.find(store=store.location)
    return _opened_for[store]


def without_password(url: str) -> str:
    return _PASSWORD.sub(r"\1", url)


def local_path(location: str) -> str | None:
    """A store's folder or SQLite file, as written; ``None`` for any other URL."""
    path = location.removeprefix("sqlite:///")
    return None if "://" in path else path


def is_same_location(one: str, other: str) -> bool:
    paths = [path for it in (one, other) if (path := local_path(it)) is not None]
    if len(paths) < 2:
        return without_password(one) == without_password(other)
    return len({os.path.normcase(os.path.realpath(os.path.expanduser(it))) for it in paths}) == 1


def keep_out_of_git(folder: FilePath) -> None:
    with suppress(FileExistsError), open(Path(folder, ".gitignore"), "x") as file:
        file.write("*\n")
