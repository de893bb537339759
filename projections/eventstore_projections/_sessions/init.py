"""Setting a project up. Each step looks before it acts, so it can be stopped and run again."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import eventstore
from eventstore import InvalidInputError, StoreNotFoundError
from eventstore_projections._errors import ConfigError, FileContentError, StateError
from eventstore_projections._keys.worktree import MARK, parse_state, spell_state
from eventstore_projections._kit import shared_file
from eventstore_projections._kit.git import Repository
from eventstore_projections._kit.project import (
    DEFAULT_LOCATION,
    OUTSIDE_GIT,
    SETTINGS,
    Project,
    in_git,
    is_same_location,
    keep_out_of_git,
    local_path,
    settings_above,
    without_password,
)
from eventstore_projections._kit.text_files import FilePath, parse_json, problem
from eventstore_projections._sessions.ledger import text as texts
from eventstore_projections._sessions.ledger.contents import split_lines
from eventstore_projections._sessions.ledger.ledger import Ledger
from eventstore_projections._sessions.ledger.projected import ProjectedLedger
from eventstore_projections._sessions.sessions import Sessions

_EVENTS = {"SessionStart": {}, "Stop": {}, "SessionEnd": {"timeout": 3}}  # the most that both allow
_HOSTS: dict[str, tuple[str, dict[str, Any]]] = {
    "claude": (".claude/settings.json", _EVENTS | {"StopFailure": {}}),
    "codex": (".codex/hooks.json", _EVENTS),
}
_OUR_HOOK = re.compile(r"eventstore\S*\s(.*\s)?hook\b")
_MERGES = "Set git up to merge PROGRESS.md and STATE.json in this clone."
_MERGE_AGAIN = "`git checkout --merge FILE` now merges one afresh. Then run init again."
_HEADER = """\
# Below this file, eventstore uses one store and one ledger. Commit it.
# store:  a folder, a URL or "${VARIABLE}". Default: in git's own folder, or else .eventstore
# ledger: the folder of PROGRESS.md and STATE.json. Default: this one
"""


def init_project(
    directory: FilePath = ".",
    *,
    store: str | None = None,
    ledger: FilePath | None = None,
    hooks: Iterable[str] = (),
) -> list[str]:
    """Set up the project that a folder is in, or a new one there. Returns what it did, in words.

    ``store`` is a location and ``ledger`` a folder, for a new project's settings. ``hooks`` are the
    hosts to call ``eventstore hook``: ``claude`` and ``codex``.
    """
    found = Project.find(directory)
    root = found.root if found else Path(directory).resolve()
    settings = _settings(root, store, ledger)
    project = found or Project(root, settings)
    _check_settings_agree(project, store, ledger)
    state_path, progress_path = project.directory / "STATE.json", project.directory / "PROGRESS.md"
    try:  # all is read before anything is changed
        parse_state(shared_file.read(state_path), state_path)
        texts.decode(shared_file.read(progress_path) or b"", progress_path)
    except FileContentError as error:
        is_merging = found and found._git and found._git.under_way()
        said = list(_set_up_git(project)) if is_merging else []  # the driver may be all it lacks
        if _MERGES in said:
            raise FileContentError(f"{error} {_MERGES} {_MERGE_AGAIN}") from None
        raise
    hook_files = [_with_hooks(root, host) for host in dict.fromkeys(hooks)]

    done = list(_adopt_store(project))
    if found is None:
        _settle(project)
    done += _write_settings(project, settings)
    done += _start_files(project, state_path, progress_path)
    done += _set_up_git(project)
    for path, old, new in hook_files:
        if new != old:
            shared_file.write(path, old, new)
            done.append(f"Added the hooks to {path.relative_to(root).as_posix()}.")
    return done


def _settings(root: Path, store: str | None, ledger: FilePath | None) -> dict[str, str]:
    settings = {}
    if store is not None and without_password(store) != store:
        raise ConfigError(
            f"{SETTINGS} is to be committed, so it takes no password. Put the URL in "
            "$EVENTSTORE_URL, and run `eventstore init` without --store."
        )
    if store is not None and not is_same_location(store, str(root / DEFAULT_LOCATION)):
        if (path := local_path(store)) and not os.path.isabs(path) and path[0] not in "~$":
            relative = os.path.relpath(path, Project(root, {})._main_root)
            store = store.removesuffix(path) + Path(relative).as_posix()
        settings["store"] = store
    if ledger is not None and not is_same_location(str(ledger), str(root)):
        settings["ledger"] = Path(os.path.relpath(os.path.realpath(ledger), root)).as_posix()
    return settings


def _check_settings_agree(project: Project, store: str | None, ledger: FilePath | None) -> None:
    asked = Project(project.root, settings := _settings(project.root, store, ledger))
    if ("store" in settings and asked._own_location() != project._own_location()) or (
        ledger is not None and asked.directory != project.directory
    ):
        raise ConfigError(
            f"{project.root / SETTINGS} says otherwise. To move the store or the ledger, move its "
            "files and edit that file."
        )


def _has_store(location: FilePath) -> bool:
    try:
        eventstore.open(location, readonly=True).close()
    except StoreNotFoundError:
        return False
    return True


def _adopt_store(project: Project) -> Iterator[str]:
    """Move a store out of the work tree, and leave a link for the programs that name its folder."""
    target, usual = project.location, project.root / DEFAULT_LOCATION
    outside_git = project._main_root / OUTSIDE_GIT
    if project._store_setting is None and is_same_location(target, str(outside_git)):
        target = str(project._default_folder)
    for old in (outside_git, usual):
        if not old.is_dir() or is_same_location(str(old), target) or not _has_store(old):
            continue
        if "://" in target or os.path.lexists(target):
            yield f"Left the store in {old} alone, as the project has another."
            continue
        with eventstore.open(old, readonly=True) as store:
            if any(it.status == "running" for it in Sessions(store).unfinished(everywhere=True)):
                raise StateError(f"A session is running on {old}. Let it end, and run init again.")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(old, target)
        keep_out_of_git(target)
        if old == usual:
            with suppress(OSError):  # Windows allows links only to some
                old.symlink_to(os.path.relpath(target, old.parent), target_is_directory=True)
        yield f"Moved the store from {old} to {target}."


def _settle(project: Project) -> None:
    """The files are about to become the truth, so they must first have all that the log has."""
    if _has_store(project.location):
        with eventstore.open(project.location) as store:
            ProjectedLedger(store, project.directory).update()


def _write_settings(project: Project, settings: dict[str, str]) -> Iterator[str]:
    path, above = project.root / SETTINGS, settings_above(project.root)
    lines = [f"{name} = {json.dumps(it, ensure_ascii=False)}\n" for name, it in settings.items()]
    content = (above and shared_file.read(above[1])) or (_HEADER + "".join(lines)).encode()
    if not path.exists():
        shared_file.write(path, None, content)
        yield f"Wrote {SETTINGS}."
    if project._git is not None:
        copy = in_git(project._git, project.root, ".toml")
        shared_file.write(copy, shared_file.read(copy), content)


def _start_files(project: Project, state_path: Path, progress_path: Path) -> Iterator[str]:
    is_new = not _has_store(project.location)
    with project.open() as store:
        ledger = Ledger(store)
        ledger.update()
        if not progress_path.exists():
            shared_file.write(progress_path, None, b"# Progress\n\n")
            yield "Made PROGRESS.md."
        old = shared_file.read(state_path)
        if old is None or MARK in parse_state(old, state_path):
            fields = parse_state(old, state_path) or {"last_updated": None, "last_session": None}
            fields.pop(MARK, None)
            shared_file.write(state_path, old, spell_state(fields))
            yield "Made STATE.json." if old is None else f"Took {MARK} out of STATE.json."
        ledger.update()
        if is_new:
            yield f"Made the store in {store.location}."
        git, folder = project._git, Path(local_path(store.location) or "")
        if git and folder.is_relative_to(git.top) and not folder.is_relative_to(git.common):
            if folder.is_dir():
                keep_out_of_git(folder)
            else:
                yield f"Add {folder.name}* to .gitignore: the store is not to be committed."
            yield "Mind that the store is in the work tree, where `git clean -fdx` deletes it."


def _set_up_git(project: Project) -> Iterator[str]:
    """A clone has the attributes but not the driver, so those name a merge that git has itself."""
    if (git := project._git) is None:
        yield "This is no git repository. If it becomes one, run init again."
        return
    progress, state = (project.directory / name for name in ("PROGRESS.md", "STATE.json"))
    union = f"{_pattern(progress, project.root)} merge=union"
    if _add_lines(project.root / ".gitattributes", [union]):
        yield "Added PROGRESS.md to .gitattributes."
    usual = project.root / DEFAULT_LOCATION
    link = [_glob(usual, git.top)] if usual.is_symlink() else []
    _add_lines(git.common / "info" / "exclude", [".PROGRESS.md.*.new", ".STATE.json.*.new", *link])
    setting = "config", "--local", "merge.eventstore.driver"
    has_driver = git.ask(*setting) == _driver() + "\n"
    if not has_driver and git.ask(*setting, _driver()) is None:
        yield "Could not run `git config`, so merges are not set up. Mend that, and run init again."
        return
    ours = [f"{_pattern(path, git.top)} merge=eventstore" for path in (progress, state)]
    if _add_lines(git.common / "info" / "attributes", ours) or not has_driver:
        yield _MERGES
    yield from _committed_stores(git, usual)


def _committed_stores(git: Repository, usual: Path) -> Iterator[str]:
    if git.ask("ls-files", "--", f":(literal){usual.relative_to(git.top).as_posix()}"):
        yield f"Git has a copy of the store in {usual}. The next `git add -A` takes it out."


def _driver() -> str:
    """Git gives it to a shell. Its own merge runs whatever became of ours."""
    python = shlex.quote(Path(sys.executable).as_posix()).replace("%", "%%")
    ours = f"{python} -P -m eventstore_tools merge-driver %O %A %B %P"
    return f"{ours}; git merge-file -L ours -L base -L theirs --marker-size=%L %A %O %B"


def _glob(path: Path, base: Path) -> str:
    return re.sub(r"([*?\[\\])", r"\\\1", "/" + path.relative_to(base).as_posix())


def _pattern(path: Path, base: Path) -> str:
    """As a file of attributes has it."""
    pattern = _glob(path, base)
    return json.dumps(pattern, ensure_ascii=False) if re.search(r'[\s"]', pattern) else pattern


def _add_lines(path: Path, lines: list[str]) -> bool:
    old = shared_file.read(path)
    encoding, text = texts.decode(old or b"", path)
    if new := [line for line in lines if line not in split_lines(text)]:
        shared_file.write(path, old, encoding.encode(texts.with_lines(text, new)))
    return bool(new)


def _with_hooks(root: Path, host: str) -> tuple[Path, bytes | None, bytes]:
    """A host's settings file, as it is and as it should be."""
    if host not in _HOSTS:
        raise InvalidInputError(f"Hooks are for claude or codex, not {host!r:.60}.")
    name, events = _HOSTS[host]
    old = shared_file.read(path := root / name)
    settings: Any = parse_json(old, path) if old and old.strip() else {}
    is_changed = False
    for event, options in events.items():
        try:
            groups = settings.setdefault("hooks", {}).setdefault(event, [])
            commands = [it.get("command", "") for group in groups for it in group.get("hooks", ())]
            if not any(map(_OUR_HOOK.search, commands)):
                groups.append(
                    {"hooks": [{"type": "command", "command": "eventstore hook", **options}]}
                )
                is_changed = True
        except (AttributeError, TypeError):
            raise problem(
                path, None, f"hooks.{event} must be a list of objects with hooks"
            ) from None
    newline = "\r\n" if b"\r" in (old or b"") else "\n"
    return path, old, spell_state(settings, newline) if is_changed or old is None else old
