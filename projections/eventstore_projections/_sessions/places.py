"""Where a session is, in a project: its worktree, branch and commit."""

from __future__ import annotations

from eventstore import Store
from eventstore_projections._kit.attribution import project_of, session_id
from eventstore_projections._sessions import index
from eventstore_projections._sessions.index import Place
from eventstore_projections._sessions.session import Session

UNTITLED = "Agent session"


def here(store: Store) -> Place | None:
    if (project := project_of(store)) is None:
        return None
    worktree = {"worktree": project._worktree_id(store), "root": str(project.root)}
    branch = {"branch": project.branch, "branch_made": project._branch_made}
    return {**worktree, **branch, "commit": project._commit}


def of_end(own: Place | None, ender: Place | None, result: str) -> Place | None:
    """A session may change its branch. One that was interrupted had no part in what came later."""
    if own is None or index.place_digest(own) == index.place_digest(ender):
        return ender
    if ender and ender["worktree"] == own["worktree"] and result != "interrupted":
        return ender
    return {**own, "commit": None}


def title_of(store: Store, session: Session) -> dict[str, str]:
    """For one with none, a ``task``: the subject of the last commit that it made and HEAD has.

    Commits that were only pulled are not in the reflog. A rebase keeps subjects, but not hashes.
    """
    git = (project := project_of(store)) and project._git
    if session.task != UNTITLED or not git or git.commit() == session.commit_before:
        return {}
    since = f"--since={session.started_at:%Y-%m-%dT%H:%M:%SZ}"
    log = "log", "--no-show-signature", "--format=%s", since
    added = f"{session.commit_before}..HEAD" if session.commit_before else "HEAD"
    kept = set((git.ask(*log, added, "--") or "").splitlines())
    made = (git.ask(*log, "--walk-reflogs", "--grep-reflog=^commit") or "").splitlines()
    return next(({"task": subject} for subject in made if subject and subject in kept), {})


def follow(store: Store, *, from_anywhere: bool = False) -> None:
    """If the current session has gone to another branch, say so, in case it never ends.

    A command in another worktree is only a visit, unless ``from_anywhere``.
    """
    if not (id := session_id(store)) or not id.isprintable() or (place := here(store)) is None:
        return
    stream = index.session_stream(id)
    types = index.STARTED, index.CONTINUED, index.UPDATED, index.ENDED, index.DELETED

    def opening_if_moved() -> list[int]:
        last = None
        for event in store.read(stream, types=types, reverse=True):
            if event.type in (index.ENDED, index.DELETED):
                break
            last = last or event.data.get("place")
            if event.type != index.UPDATED:
                is_ours = last and (from_anywhere or last["worktree"] == place["worktree"])
                has_moved = index.place_digest(last) != index.place_digest(place)
                return [event.offset] if is_ours and has_moved else []
        return []

    def move() -> None:
        if openings := opening_if_moved():
            moved = store.append(stream, index.UPDATED, {"place": place}, meta={"session": id})
            index.Roster(store).add([moved], openings)

    if opening_if_moved():
        store.atomically(move)
