"""Threads, as upkeep and the tools see them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from eventstore import Event, InvalidInputError, Store
from eventstore_projections._kit.kind import Kind, Limit, Pruner, Selection, Selector
from eventstore_projections._kit.messages import Said
from eventstore_projections.threads._content import content_of
from eventstore_projections.threads._events import stream_of
from eventstore_projections.threads._retention import REASON, prune_threads
from eventstore_projections.threads._said import said_in_thread
from eventstore_projections.threads._threads import ThreadNotFoundError, Threads


class ThreadKind(Kind):
    name, plural = "thread", "threads"
    roots = ("$thread",)
    grouped_by = "thread"
    limits = (
        Limit("keep_thread_checkpoints", "Keep each thread's last N checkpoints.", suggested=1),
        Limit("threads_idle_for", "Drop threads not written for so long.", is_age=True),
    )
    selectors = (
        Selector("thread", "A LangGraph thread."),
        Selector("threads", "The threads whose ids have this prefix, such as `ana:`."),
    )

    def content(self, store: Store, event: Event) -> tuple[Any, Any]:
        return content_of(store, event)

    def messages(
        self, store: Store, streams: list[str], on_unreadable: Callable[[str, bytes], object]
    ) -> Iterator[tuple[str, list[Said]]]:
        for stream in streams:
            yield stream, said_in_thread(store, stream, on_unreadable)

    def prune(self, pruner: Pruner, limits: dict[str, Any]) -> None:
        if limits:  # not by offsets, since a thread is judged and pruned in one commit
            keep, idle = limits.get("keep_thread_checkpoints"), limits.get("threads_idle_for")
            removal = prune_threads(pruner.store, keep, idle, "", pruner.dry_run, pruner.until)
            pruner.count(REASON, removal)

    def select(self, store: Store, given: dict[str, Any]) -> Selection:
        if any(isinstance(it, list | tuple | set | frozenset) for it in given.values()):
            raise InvalidInputError("Give one thread or prefix. Selections add up with |.")
        found = Selection()
        if "thread" in given:
            found.streams += filter(store.version, [stream_of(given["thread"])])
        if "threads" in given:
            if given["threads"] == "":  # as from a variable that was never set
                raise InvalidInputError("An empty prefix would select every thread. Give one.")
            found.streams += store.streams(stream_of(given["threads"]))
        return found

    def breakdown(self, store: Store, group: str) -> dict[str, int] | None:
        with suppress(ThreadNotFoundError):  # it has expired, or was deleted meanwhile
            return Threads(store).usage(group).channels
        return None
