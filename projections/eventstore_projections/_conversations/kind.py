"""Conversations, as upkeep and the tools see them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any

from eventstore import Event, Index, InvalidInputError, NewEvent, Store, stream_name, stream_parts
from eventstore.toolkit import read_each, read_together
from eventstore_projections._conversations import adk, transcripts, trees
from eventstore_projections._conversations.conversation import CLEARED, said_in_list
from eventstore_projections._conversations.revisions import IS_NEWS, SAVED
from eventstore_projections._kit.deadlines import time_before
from eventstore_projections._kit.idle import drop_idle
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector
from eventstore_projections._kit.messages import Said

_LISTS = "$conversation"
_READERS: dict[str, Callable[[Store, str], Iterator[Said]]] = {
    _LISTS: said_in_list,
    trees.ROOT: trees.said_in_tree,
    adk.ROOT: adk.said_in_session,
    transcripts.ROOT: transcripts.said_in_transcript,
}
_BY_ID = (_LISTS, trees.ROOT)
_BY_PATH = (adk.ROOT, transcripts.ROOT)
"""Their names have several parts, so a slash within one stays escaped."""
_SHARED = (adk.APP_ROOT, adk.USER_ROOT)
_REASON = "$conversations"


class ConversationKind(Kind):
    name, plural = "conversation", "conversations"
    roots = tuple(_READERS)
    grouped_by = "conversation"
    limits = (
        Limit("conversations_idle_for", "Drop conversations not written for so long.", is_age=True),
    )
    selectors = (
        Selector("conversation", "A conversation, by its name or its id."),
        Selector("conversations", "The conversations whose names have this prefix."),
    )
    has_versions = False

    def name_of(self, stream: str) -> str:
        if _root_of(stream) in _BY_ID:
            return super().name_of(stream)
        return _whole(stream).partition("/")[2]

    def content(self, store: Store, event: Event) -> tuple[Any, Any]:
        """Most records only repeat what earlier events said."""
        if _root_of(event.stream) == _LISTS:
            return event.data, event.meta
        is_repeat = event.type == SAVED and not event.meta.get(IS_NEWS)
        meta = {"session": event.meta["session"]} if "session" in event.meta else {}
        return None if is_repeat else event.data, meta

    def messages(
        self, store: Store, streams: list[str], on_unreadable: Callable[[str, bytes], object]
    ) -> Iterator[tuple[str, list[Said]]]:
        def said_in(stream: str) -> list[Said]:
            return read_together(store, lambda: [*_READERS[_root_of(stream)](store, stream)])

        return ((stream, said_in(stream)) for stream in streams)

    def projections(self, store: Store) -> Iterable[Index]:
        return [trees.TREES]

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        if not limits:
            return
        age = limits["conversations_idle_for"]
        for root in (*_BY_ID, adk.ROOT):
            drop_idle(pruner, _REASON, f"{root}/", age, _clear)
        prefix = f"{transcripts.ROOT}/"
        drop_idle(pruner, _REASON, prefix, age, _clear, last_write=transcripts.last_write)
        pruner.prune(_REASON, _replaced_values(pruner.store, age))

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        streams: list[str] = []
        if "conversation" in given:
            streams += _named(store, given["conversation"])
        if "conversations" in given:
            streams += _beginning(store, given["conversations"])
        streams = [*dict.fromkeys(streams)]
        return Selection(streams, traces=[*dict.fromkeys(_traces(store, streams))])


class SharedValueKind(Kind):
    """The state that ADK's sessions share. It is selected and pruned with conversations."""

    name, plural = "shared value", "shared values"
    roots = _SHARED

    def name_of(self, stream: str) -> str:
        return stream.partition("/")[2]


def _root_of(stream: str) -> str:
    return stream.partition("/")[0]


def _whole(stream: str) -> str:
    """A sub-agent's transcript belongs to its session."""
    return transcripts.main_of(stream) if _root_of(stream) == transcripts.ROOT else stream


def _named(store: Store, name: str) -> list[str]:
    """Ids are unique only within an app's user or a project, so one must not be in doubt."""
    wanted = {stream_name(root[1:], name) for root in _BY_ID}
    found = [*filter(store.version, sorted(wanted))]
    for root in _BY_PATH:
        found += [it for it in store.streams(f"{root}/{name}") if _whole(it) == f"{root}/{name}"]
    if found:
        return found
    every = (stream for root in _BY_PATH for stream in store.streams(f"{root}/"))
    found = [stream for stream in every if stream_parts(_whole(stream))[-1] == name]
    if len(names := sorted({_whole(stream).partition("/")[2] for stream in found})) > 1:
        raise InvalidInputError(
            f"{len(names):,} conversations have the id {name!r:.200}. "
            f"Give the whole name, such as {names[0]!r:.200} or {names[1]!r:.200}."
        )
    return found


def _beginning(store: Store, prefix: str) -> list[str]:
    """With the shared state of the apps and users that the prefix takes in whole."""
    if prefix == "":  # as from a variable that was never set
        raise InvalidInputError("An empty prefix would select every conversation. Give one.")
    starts = [stream_name(root[1:], prefix) for root in _BY_ID]
    owners = _SHARED[prefix.removesuffix("/").count("/") :]
    starts += [f"{root}/{prefix}" for root in (*_BY_PATH, *owners)]
    return [stream for start in starts for stream in store.streams(start)]


def _traces(store: Store, streams: list[str]) -> Iterator[str]:
    chosen, users = set(streams), set()
    for stream in streams:
        if _root_of(stream) == adk.ROOT:
            users.add("/".join(stream.split("/")[1:3]) + "/")
        elif _root_of(stream) == trees.ROOT:
            for other in sorted(trees.sharing_with(store, stream) - chosen):
                yield f"the messages that {stream_parts(other)[0]!r} shares with it by a fork"
    for user in sorted(users):
        if not chosen.issuperset(store.streams(f"{adk.USER_ROOT}/{user}")):
            yield f"the user's state, which goes with the conversations that begin {user!r}"


def _clear(store: Store, lasts: list[Event]) -> None:
    store.append_many(NewEvent(last.stream, CLEARED) for last in lasts if last.type != CLEARED)


def _replaced_values(store: Store, age: timedelta) -> Iterator[int]:
    """Those that had been replaced by so long ago."""
    until = store.offset_at(time_before(store, age))
    for root in _SHARED:
        streams = store.streams(f"{root}/")
        for offsets in read_each(store, lambda it: [*store.offsets(it, until=until)], streams):
            yield from offsets[:-1]
