"""Which call on record a call of the running program is.

Counting will not do: tasks and threads begin their calls in another order each time. So a call is
known by its *scope*, which is the block or the recorded call that it is made in, and by its
function and arguments. Of several that are alike, it is the one that followed the same call.

Where one thread or task has made all of a scope's calls, both then and now, their order counts too,
and a call that does not fit is a divergence at once. Elsewhere a call that fits nothing may just be
ahead of the other tasks. It is held until they have made the calls on record, and is a divergence
if they stop short of that.

A program may also depend on the order in which calls end, as with ``as_completed``. So results are
handed out in that order, for as long as the program goes along with it. A stream's items come at
once, and its end takes its turn.
"""

from __future__ import annotations

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any
from weakref import WeakValueDictionary

from eventstore.toolkit import Encoded, Pause, Steps
from eventstore_projections._kit.diff import diff_values
from eventstore_projections._recordings.errors import DivergenceError
from eventstore_projections._recordings.journal import Entry, Journal
from eventstore_projections._recordings.wording import changes_text

PATIENCE_SECONDS = 1.0
_MOST_COMPARED = 16


class Signal(Pause):
    """Until ``set`` is called, from any thread, or for so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._event = threading.Event()
        self._wake: Callable[[], object] = lambda: None

    def set(self) -> None:
        if not self._event.is_set():
            self._event.set()
            with suppress(RuntimeError):  # its loop has closed
                self._wake()

    def _block(self) -> None:
        self._event.wait(self._seconds)

    async def _suspend(self) -> None:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(woken.set)
        timer = loop.call_later(self._seconds, woken.set)
        try:
            if not self._event.is_set():
                await woken.wait()
        finally:
            timer.cancel()


class Scope:
    """The calls on record that were made directly in the block, or directly in one call."""

    def __init__(self, journal: Journal, parent: int | None, entries: list[Entry]) -> None:
        self.parent = parent
        self.is_used = False
        self._journal = journal
        self._mutex = threading.RLock()
        self._unmade = OrderedDict((entry.number, entry) for entry in entries)
        self._alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in entries:
            self._alike[entry.identity].append(entry)
        self._sorted_digests: dict[int, str] = {}
        self._was_sequential = all(
            later.after == earlier.number and "spawned" not in later.began.meta
            for earlier, later in pairwise(entries)
        )
        self._began_spawned = bool(entries) and "spawned" in entries[0].began.meta
        self._is_sequential = True
        self.last: int | None = None
        self.firsts: WeakValueDictionary[tuple[str, str], Any] = WeakValueDictionary()
        """The calls under way that are the first of their task or thread."""
        ended = sorted((it for it in entries if it.has_turn), key=lambda it: it.end_offset)
        self._due = OrderedDict((it.number, it) for it in ended if not self._was_sequential)
        self._signals: dict[object, Signal] = {}  # by the entry that waits for its turn
        self._held: dict[object, Signal] = {}
        self._moved_at = time.monotonic()
        self._last_begun = journal.went_on_at(entries)
        self._last_ended = max(
            (it.end_offset for it in entries if it.status != "cancelled" and not it.is_cleanup),
            default=0,
        )

    def is_in_order(self, after: int | None, is_spawned: bool) -> bool:
        """Note a call, and say whether it has to be the next one on record."""
        with self._mutex:
            if after != self.last or (is_spawned and after is not None):
                self._is_sequential = False
            is_sure = after is not None or not (is_spawned or self._began_spawned)
            return self._was_sequential and self._is_sequential and is_sure

    def missing(self) -> Entry | None:
        """The first call on record that has yet to be made."""
        with self._mutex:
            return next((it for it in self._unmade.values() if not it.is_optional), None)

    def take(self, function: str, digest: str, after: int | None, in_order: bool) -> Entry | None:
        with self._mutex:
            return self._take_one(self._alike.get((function, digest), []), after, in_order)

    def has_reordered(self, function: str, arguments: Encoded) -> list[Entry]:
        """Those that might differ from these arguments in nothing but the order of some keys."""
        size = arguments.size_bytes
        with self._mutex:
            unmade = self._unmade.values()
            return [it for it in unmade if it.began.size_bytes == size and it.function == function]

    def take_reordered(
        self, entries: list[Entry], arguments: Encoded, after: int | None, in_order: bool
    ) -> Entry | None:
        """A dict that was made from a set has its keys in another order in each process."""
        digest, known = _sorted_digest(arguments.value), self._sorted_digests
        for entry in entries:
            if entry.number not in known:
                known[entry.number] = _sorted_digest(self._journal.data(entry.began))
        with self._mutex:
            alike = [it for it in entries if known[it.number] == digest]
            return self._take_one(
                [it for it in alike if it.number in self._unmade], after, in_order
            )

    def _take_one(self, alike: list[Entry], after: int | None, in_order: bool) -> Entry | None:
        if not alike:
            return None
        entry = next((it for it in alike if it.after == after), alike[0])
        is_bound = in_order and not entry.is_optional
        if is_bound and (entry is not self.missing() or entry.number < (after or 0)):
            return None
        self._remove(entry)
        return entry

    def _remove(self, entry: Entry) -> None:
        self._alike[entry.identity].remove(entry)
        del self._unmade[entry.number]
        self._moved_at = time.monotonic()
        self._wake()

    def _wake(self) -> None:
        """Those who wait, and may now go on."""
        with self._mutex:
            if signal := self._signals.get(self._first_due()):
                signal.set()
            if self._held and self.missing() is None:
                for signal in self._held.values():
                    signal.set()

    def was_handled(self, entry: Entry) -> bool:
        """Whether the program went on from a call that failed or was cancelled."""
        if entry.is_fatal or entry.is_released:
            return False
        # A stream that was left is closed only when Python gets to it, maybe during the next call.
        is_left = entry.is_stream and entry.status == "cancelled"
        return entry.left_at < max(self._last_begun, self._last_ended if is_left else 0)

    def last_try(self, entry: Entry) -> Entry:
        """If the program itself tried a failed call again until it got further, that last try."""
        with self._mutex:
            tries = [entry]
            for other in self._alike[entry.identity]:
                if other.after == tries[-1].number and tries[-1].has_broken_off:
                    tries.append(other)
            if tries[-1].has_broken_off:
                return entry
            for earlier, later in pairwise(tries):
                self.hand_out(earlier)
                self._remove(later)
            return tries[-1]

    def wait_for_turn(self, entry: Entry) -> Steps[None]:
        """Until the results that came before this one have been handed out."""

        def patience() -> float | None:
            first = self._first_due()
            if first is None or first is entry or entry.is_optional:
                return None
            return PATIENCE_SECONDS + float(first.began.meta.get("pause", 0))

        if entry.number in self._due and not (
            yield from self._wait(self._signals, entry, patience)
        ):
            self.stop_ordering()

    def _first_due(self) -> Entry | None:
        return next((it for it in self._due.values() if not it.is_optional), None)

    def hand_out(self, entry: Entry) -> None:
        with self._mutex:
            self._due.pop(entry.number, None)
            self._moved_at = time.monotonic()
            self._wake()

    def stop_ordering(self) -> None:
        with self._mutex:
            self._due.clear()
            self.wake_all()

    def wake_all(self) -> None:
        with self._mutex:
            for signal in (*self._signals.values(), *self._held.values()):
                signal.set()

    def rivals(self, function: str, after: int | None) -> list[Entry]:
        """The calls that this one might be a changed form of."""
        with self._mutex:
            unmade = (it for it in self._unmade.values() if not it.is_optional)
            return [it for it in unmade if it.function == function and it.after == after]

    def wait_for_the_rest(self, function: str, after: int | None) -> Steps[bool]:
        """Until all calls on record have been made. False if none is made for a while."""

        def patience() -> float | None:
            if self.missing() is None:
                return None
            if self.rivals(function, after):
                return PATIENCE_SECONDS
            pauses = (it.began.meta.get("pause", 0) for it in self._unmade.values())
            return PATIENCE_SECONDS + float(max(pauses))

        return self._wait(self._held, object(), patience)

    def _wait(
        self, signals: dict[object, Signal], waiter: object, patience: Callable[[], float | None]
    ) -> Steps[bool]:
        began = time.monotonic()
        try:
            while True:
                with self._mutex:
                    if (seconds := patience()) is None:
                        return True
                    if (left := max(began, self._moved_at) + seconds - time.monotonic()) <= 0:
                        return False
                    signal = signals[waiter] = Signal(min(left, PATIENCE_SECONDS))
                yield signal
        finally:
            with self._mutex:
                signals.pop(waiter, None)

    def divergence(
        self, function: str, arguments: Any, after: int | None, in_order: bool, next_number: int
    ) -> DivergenceError:
        where = f"The recording {self._journal.id!r:.200}"
        if (first := self.missing()) is None:
            return DivergenceError(
                f"{where} has no further call, but the program calls {function:.200}.", next_number
            )
        with self._mutex:
            named = [it for it in self._unmade.values() if it.function == function]
        likely: Iterable[Entry] = self.rivals(function, after) or named
        if in_order:
            likely = [first] if first.function == function else []
        compared = [
            (entry, [*diff_values(self._journal.data(entry.began), arguments)])
            for entry in islice(likely, _MOST_COMPARED)
        ]
        entry, changes = min(compared, key=lambda it: len(changes_text(it[1])), default=(first, []))
        if changes:
            problem = f"with other arguments:{changes_text(changes)}"
        elif compared:
            problem = "at an earlier place."
        else:
            problem = f"where the program calls {function:.200}."
        advice = f"To go on another way from there, fork it with before={entry.number}."
        return DivergenceError(f"{where} has {entry} {problem}\n{advice}", entry.number, changes)


def _sorted_digest(value: Any) -> str:
    return Encoded(_with_sorted_keys(value)).digest()


def _with_sorted_keys(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_sorted_keys(value[key]) for key in sorted(value, key=ascii)}
    return type(value)(map(_with_sorted_keys, value)) if type(value) in (list, tuple) else value
