"""A recording's events, and what they say of each call. Only their metadata is needed for that.

    $recording/<id>   $RecordingBegan or $RecordingForked, then
                      $CallBegan (the data is the arguments, by name),
                      $CallReturned, $CallFailed, $CallCancelled (the data has ``result``, ``error``
                      and a stream's ``items``), $CallRetried, $CallReleased (it may be run again),
                      $RecordingEnded (the data is the error, if any) each time that a block ends

A failure is one of two things. The program may have *handled* it and gone on, and then the later
calls make sense only after that same failure. Or it was *fatal*: it ended the block, and what came
after it was cleanup. Once a call is tried again, such cleanup and the program's own further tries
may never come again, so they become *optional*: they are answered if made, and not missed if not.
So are the calls made in an ``except`` or ``finally`` clause for an exception that ended a block,
and those that the reader of a stream made before the stream was cut off.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from eventstore import Event, HistoryPrunedError, Store, stream_name, stream_parts
from eventstore.toolkit import check_name, read_together
from eventstore_projections._recordings.errors import UnknownRecordingError

PREFIX = stream_name("recording", "")
BEGAN, FORKED, ENDED = "$RecordingBegan", "$RecordingForked", "$RecordingEnded"
CALLED, RETRIED, RELEASED = "$CallBegan", "$CallRetried", "$CallReleased"
RETURNED, FAILED, CANCELLED = "$CallReturned", "$CallFailed", "$CallCancelled"

CallStatus = Literal["returned", "failed", "cancelled", "unfinished"]
STATUSES: dict[str, CallStatus] = {RETURNED: "returned", FAILED: "failed", CANCELLED: "cancelled"}


def recording_stream(id: str) -> str:
    return stream_name("recording", check_name(id, "A recording's id"))


@dataclass(eq=False, slots=True)
class Entry:
    """A call on record. ``began`` and ``ended`` are events without their data."""

    began: Event
    number: int
    function: str
    parent: int | None
    after: int | None
    """The call that its thread or task made before it, or that was made before that started."""
    is_optional: bool
    ended: Event | None = None
    missed: Event | None = None
    """A cancellation that came while the end was committed, so that the caller never saw that."""
    status: CallStatus = "unfinished"
    attempts: int = 1
    is_fatal: bool = False
    is_cleanup: bool = False
    is_released: bool = False

    @property
    def identity(self) -> tuple[str, str]:
        return self.function, self.began.meta["digest"]

    @property
    def is_stream(self) -> bool:
        return "stream" in self.began.meta

    @property
    def has_broken_off(self) -> bool:
        return self.status in ("failed", "cancelled")

    @property
    def is_progress(self) -> bool:
        return not (self.has_broken_off or self.is_cleanup)

    @property
    def end_offset(self) -> int:
        return self.ended.offset if self.ended else 0

    @property
    def has_turn(self) -> bool:
        """Whether its end says when the program got it, among the ends of other calls."""
        if self.ended is None or self.status == "cancelled":
            return False
        return "unordered" not in self.ended.meta

    @property
    def left_at(self) -> int:
        """The offset at which its caller stopped waiting for it."""
        return self.missed.offset if self.missed else self.end_offset

    def __str__(self) -> str:
        return f"call {self.number} ({self.function:.200})"


class Journal:
    def __init__(self, store: Store, stream: str) -> None:
        self.store = store
        self.stream = stream
        self.id = stream_parts(stream)[0]
        self.calls: dict[int, Entry] = {}
        self.completed_at = 0
        """The offset at which a block last ended without an error."""
        events, self.version = read_together(
            store, lambda: ([*store.read(stream, data=False)], store.version(stream))
        )
        if not self.version:
            raise UnknownRecordingError(
                f"There is no recording {self.id!r:.200}. See `eventstore recording list`."
            )
        if len(events) != self.version or events[0].type not in (BEGAN, FORKED):
            raise HistoryPrunedError(
                f"The recording {self.id!r:.200} has been pruned, or lacks some of its events. "
                "To use its id again, erase it."
            )
        self.first, self.last = events[0], events[-1]
        for event in events:
            self.apply(event)
        self.calls = dict(sorted(self.calls.items()))

    @property
    def is_copied(self) -> bool:
        """False for a fork that was stopped before it had all the calls that it begins with."""
        return self.version > int(self.first.meta.get("copies", 0))

    def went_on_at(self, entries: Iterable[Entry]) -> int:
        """The offset at which the program last got further, as far as these calls show."""
        return max([self.completed_at, *(it.began.offset for it in entries if it.is_progress)])

    def apply(self, event: Event) -> None:
        meta = event.meta
        if event.type == CALLED:
            place = meta["call"], meta["function"], meta.get("parent"), meta.get("after")
            entry = Entry(event, *place, "optional" in meta or "within" in meta)
            entry.is_cleanup = "cleanup" in meta
            self.calls[entry.number] = entry
        elif event.type == ENDED:
            self._end(event)
        elif (known := self.calls.get(meta.get("call", 0))) is None:
            pass
        elif event.type == RETRIED:
            self.retry(known)
        elif event.type == RELEASED:
            known.is_released = True
        elif event.type == CANCELLED and known.ended:
            known.missed = event
        elif event.type in STATUSES:
            self._supersede(known)
            known.missed = None
            known.ended, known.status, known.is_fatal = event, STATUSES[event.type], "fatal" in meta

    def _end(self, event: Event) -> None:
        if "fatal" not in event.meta:
            self.completed_at = event.offset
        for entry in filter(None, map(self.calls.get, event.meta.get("unwinding", ()))):
            entry.is_cleanup = entry.is_optional = True
        if fatal := [self.calls[n] for n in event.meta.get("fatal", ()) if n in self.calls]:
            since = min(entry.end_offset or event.offset for entry in fatal)
            for entry in fatal:
                entry.is_fatal = True
            for entry in self.calls.values():
                entry.is_cleanup |= entry.began.offset > since
                is_cancelled = entry.status == "cancelled" or entry.missed is not None
                entry.is_fatal |= is_cancelled and entry.left_at > since

    def _supersede(self, entry: Entry) -> None:
        for later in self.calls.values() if entry.ended else ():
            if later.began.offset > entry.end_offset and not later.is_progress:
                # One that may have had its effect must not be passed over for a changed form of it.
                is_in_doubt = later.has_broken_off and "once" in later.began.meta
                later.is_optional |= not is_in_doubt or later.identity == entry.identity

    def _free_reader(self, stream: Entry) -> None:
        """A stream that starts again may give other items, which lead to other calls."""
        chain = {stream.number}
        for later in self.calls.values():
            if later.after in chain and not 0 < stream.end_offset < later.began.offset:
                chain.add(later.number)
                later.is_optional |= "once" not in later.began.meta

    def retry(self, entry: Entry) -> None:
        self._supersede(entry)
        if entry.is_stream:
            self._free_reader(entry)
        entry.ended, entry.status, entry.attempts = None, "unfinished", entry.attempts + 1
        entry.is_fatal = entry.is_released = entry.is_cleanup = False
        entry.is_optional = "within" in entry.began.meta

    def data(self, event: Event) -> Any:
        for whole in self.store.events_at([event.offset]):
            return whole.data
        raise self.removed()

    def removed(self) -> HistoryPrunedError:
        return HistoryPrunedError(f"The recording {self.id!r:.200} was erased or pruned meanwhile.")
