"""The kinds of thing that a log holds, and how to add one.

Retention, usage, verification, erasure, search and the page go through these and name none. A
package adds a kind by an entry point in the group ``eventstore.kinds``; a program, by a call.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from eventstore import CorruptionError, Index, InvalidInputError, Projection, Store
from eventstore_projections._cache.kind import CacheKind
from eventstore_projections._conversations.kind import ConversationKind, SharedValueKind
from eventstore_projections._episodes.kind import EpisodeKind
from eventstore_projections._errors import ConfigError
from eventstore_projections._keys.kind import KeyKind
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector, StreamKind
from eventstore_projections._kit.messages import Said
from eventstore_projections._memories.kind import MemoryKind
from eventstore_projections._queue.kind import JobKind
from eventstore_projections._recordings.kind import RecordingKind
from eventstore_projections._sessions.kind import SessionKind
from eventstore_projections._sessions.project_kinds import NoteKind, WorktreeKind
from eventstore_projections.threads._kind import ThreadKind

__all__ = [
    "Kind",
    "Limit",
    "Pruner",
    "Said",
    "Selection",
    "Selector",
    "all_kinds",
    "all_selectors",
    "kind_of",
    "register_kind",
    "select",
]

_OURS = (
    KeyKind,
    EpisodeKind,
    ThreadKind,
    SessionKind,
    NoteKind,
    WorktreeKind,
    JobKind,
    CacheKind,
    MemoryKind,
    ConversationKind,
    RecordingKind,
    SharedValueKind,
)
_STREAMS = StreamKind()


@cache
def _by_root() -> dict[str, Kind]:
    from importlib.metadata import entry_points

    known: dict[str, Kind] = {}
    for kind in _OURS:
        _add(known, kind())
    for entry in entry_points(group="eventstore.kinds"):
        try:
            _add(known, entry.load()())
        except Exception as error:
            raise ConfigError(f"Cannot load the kind {entry.value}: {error}") from error
    return known


def _add(known: dict[str, Kind], kind: Kind) -> None:
    if not isinstance(kind, Kind) or not all(hasattr(kind, n) for n in ("name", "plural", "roots")):
        raise InvalidInputError("Give an instance of a Kind that has a name, a plural and roots.")
    if not kind.roots or not all(root[:1] == "$" and "/" not in root for root in kind.roots):
        raise InvalidInputError('The roots of a kind are a list of names such as "$toy".')
    taken = {"$log"}.union(*map(_names_in, [_STREAMS, *known.values()]))
    if clashes := sorted(taken & _names_in(kind)):
        raise InvalidInputError(f"Another kind has the name {clashes[0]!r}. Choose another.")
    known.update(dict.fromkeys(kind.roots, kind))


def _names_in(kind: Kind) -> set[str]:
    options = [limit.name for limit in kind.limits] + [each.name for each in kind.selectors]
    return {kind.name, *kind.roots, *options}


def register_kind(kind: Kind) -> None:
    """Add a kind, for this process."""
    _add(_by_root(), kind)


def all_kinds() -> list[Kind]:
    """Ours, and then those that were added."""
    return list(dict.fromkeys(_by_root().values()))


def kind_of(stream: str) -> Kind | None:
    """The kind that a stream belongs to; ``None`` for a user's own, and for the log's."""
    return _by_root().get(stream.partition("/")[0])


def reader_of(stream: str) -> Kind:
    return kind_of(stream) or _STREAMS


def all_selectors() -> list[tuple[Selector, ...]]:
    """The selectors of each kind that has some, and last that for streams."""
    return [tuple(kind.selectors) for kind in [*all_kinds(), _STREAMS] if kind.selectors]


def select(store: Store, **selectors: Any) -> Selection:
    """All that some selectors name, as in ``select(store, threads="ana:", memory="users/ana")``."""
    check_store(store)
    known = [selector.name for own in all_selectors() for selector in own]
    if unknown := [name for name in selectors if name not in known]:
        raise InvalidInputError(f"There is no selector {unknown[0]!r}, only {known}.")
    found = Selection()
    for kind in [*all_kinds(), _STREAMS]:
        names = [each.name for each in kind.selectors if selectors.get(each.name) is not None]
        if names:
            found |= kind.select(store, {name: selectors[name] for name in names})
    return found


def built_in_projections(store: Store) -> list[Projection[Any] | Index]:
    """The folds and indexes that the kinds keep, for ``store.verify`` and ``store.rebuild``."""
    check_store(store)
    found: list[Projection[Any] | Index] = []
    for kind in all_kinds():
        try:
            found.extend(kind.projections(store))
        except CorruptionError:
            continue  # the caller is about to name the damage, or repair it
    return found
