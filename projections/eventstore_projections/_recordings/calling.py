"""One call inside a recording: it is answered from the record, or run and written down.

A call that is run costs two commits, one before its function and one after. The first is what
lets a later run know that the call may have had its effect, and under which idempotency key.
"""

from __future__ import annotations

import os
import sys
import threading
import time
import warnings
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from eventstore import EventStoreError, InvalidInputError, InvalidValueError, NewEvent
from eventstore.toolkit import Encoded, Steps, before_reading, stepwise
from eventstore_projections._kit.attribution import is_in_event_loop
from eventstore_projections._recordings import journal as events
from eventstore_projections._recordings.errors import (
    CallInDoubtError,
    DivergenceError,
    RecordedError,
    describe,
    rebuild,
)
from eventstore_projections._recordings.journal import Entry
from eventstore_projections._recordings.matching import PATIENCE_SECONDS, Signal
from eventstore_projections._recordings.run import Place, lane, place

_SHORTEST_PAUSE_SECONDS = 0.1


class Terms(NamedTuple):
    """What the program has said of a function."""

    name: str
    once: bool = False
    raises: Sequence[type[Exception]] = ()
    is_async: bool = False
    is_stream: bool = False


class Invocation:
    """``begin``, and then either ``replayed`` or the function ``inside`` and one of the ends.

    ``owner`` stands for the function and its ``self``, of which the record has only a name.
    """

    _inner: Place | None

    def __init__(
        self, where: Place, terms: Terms, arguments: Encoded, owner: object = None
    ) -> None:
        self._where = where
        self._owner = owner
        self._run, self._scope = where.run, where.scope
        self._terms = terms
        self._arguments = arguments
        self._is_spawned = where.lane != (own := lane())
        self._lane = where.lane and own
        self._is_on_main = threading.current_thread() is threading.main_thread()
        # To block an event loop would keep out the very tasks that are waited for.
        self._may_wait = terms.is_async or not is_in_event_loop()
        self._started = time.monotonic()
        self._handling = sys.exception()
        self._entry: Entry | None = None
        self._is_ending = False
        self.number = 0
        self.outcome: dict[str, Any] | None = None
        """What is on record, if the function is not to be run."""
        self.items: list[Any] | None = [] if terms.is_stream else None

    @stepwise
    def begin(self) -> Steps[None]:
        run = self._run
        self._scope.is_used = True
        run.check()
        try:
            if (entry := (yield from self._find())) is None:
                yield from self._begin_anew()
            else:
                yield from self._take_up(entry)
        except EventStoreError as error:
            raise run.stop(error) from error.__cause__

    def _find(self) -> Steps[Entry | None]:
        run, scope, name, after = self._run, self._scope, self._terms.name, self._where.after
        self._digest = self._arguments.digest()
        in_order = scope.is_in_order(after, self._is_spawned)
        if entry := scope.take(name, self._digest, after, in_order):
            return entry
        if similar := scope.has_reordered(name, self._arguments):
            yield from before_reading(run.journal.store)
            if entry := scope.take_reordered(similar, self._arguments, after, in_order):
                return entry
        if not run.is_replay:
            if scope.missing() is None or self._within():
                return None
            if in_order:
                pass
            elif self._may_wait and (yield from scope.wait_for_the_rest(name, after)):
                run.check()
                return None
            elif not self._may_wait and not scope.rivals(name, after):
                return None
        yield from before_reading(run.journal.store)
        raise scope.divergence(name, self._arguments.value, after, in_order, next(run.numbers))

    def _within(self) -> int | None:
        """For a thread without a context: the call that may have started it."""
        return next(iter(self._run.main_calls[-1:]), None) if self._where.lane is None else None

    def _begin_anew(self) -> Steps[None]:
        where, key = self._where, os.urandom(16).hex()
        if self._is_spawned:
            self._warn_of_twin()
        self.number = self._scope.last = next(self._run.numbers)
        if self._handling is not None:
            self._run.handlings.append((self._handling, self.number))
        pause = self._started - where.since
        began = self._run.event(
            events.CALLED,
            self._arguments,
            call=self.number,
            function=self._terms.name,
            digest=self._digest,
            key=key,
            parent=self._scope.parent,
            after=where.after,
            spawned=self._is_spawned or None,
            within=self._within(),
            once=self._terms.once or None,
            stream=self._terms.is_stream or None,
            pause=round(pause, 3) if pause >= _SHORTEST_PAUSE_SECONDS else None,
        )
        return self._go_live(began, key)

    def _warn_of_twin(self) -> None:
        """Two tasks' first calls, if they are alike, can be told apart only by their order."""
        firsts, identity = self._scope.firsts, (self._terms.name, self._digest)
        twin, firsts[identity] = firsts.get(identity, self), self
        if twin._owner != self._owner and twin in self._run.running:
            warnings.warn(
                f"{self._terms.name:.200} is called on two objects at once, with the same "
                "arguments. If they begin in another order next time, each will get the other's "
                "result. Pass an argument that tells them apart.",
                RuntimeWarning,
                stacklevel=1,
            )

    def _go_live(self, event: NewEvent, key: str) -> Steps[None]:
        run = self._run
        run.running[self] = None
        yield from run.write(event)
        self._started = time.monotonic()
        self._inner = Place(
            run, run.scope(self.number), key, None, self._lane or lane(), self._started
        )

    def _take_up(self, entry: Entry) -> Steps[None]:
        run, scope = self._run, self._scope
        self.number = scope.last = entry.number
        if entry.ended and entry.is_stream != self._terms.is_stream:
            raise self._diverged(f"as {'a' if entry.is_stream else 'no'} generator")
        outcome = (yield from run.outcome(entry)) if entry.ended else None
        stands = run.is_replay or self._stands(entry, outcome)
        if stands and entry.status == "cancelled" and not entry.is_stream:
            yield from self._await_cancellation(entry)
            if run.is_replay:
                raise self._diverged("as cancelled, without a result")
            run.check()
            stands = False
        if not stands:
            if (last := scope.last_try(entry)) is not entry:
                return (yield from self._take_up(last))
            if self._terms.once and not entry.is_released:
                raise self._in_doubt(entry)
            run.retry(entry)
            scope.hand_out(entry)
            retried = run.event(events.RETRIED, call=entry.number)
            return (yield from self._go_live(retried, entry.began.meta["key"]))
        if entry.ended is None:
            raise self._diverged("without an end, as the program was killed during it")
        self._entry = entry
        if not entry.is_stream:
            yield from self._await_turn(entry)
        self.outcome = outcome
        return None

    @stepwise
    def await_end(self) -> Steps[None]:
        """After the last of a stream's items on record."""
        assert self._entry is not None
        if self._entry.status == "cancelled":
            return self._await_cancellation(self._entry)
        return self._await_turn(self._entry)

    def _await_turn(self, entry: Entry) -> Steps[None]:
        run = self._run
        if entry.missed and not entry.is_released:
            if run.is_replay or self._scope.was_handled(entry):
                self._scope.hand_out(entry)
                yield from self._await_cancellation(entry)
            run.deferred.append(run.event(events.RELEASED, call=entry.number))  # it is seen now
        if self._may_wait:
            yield from self._scope.wait_for_turn(entry)

    def _await_cancellation(self, entry: Entry) -> Steps[None]:
        """Whatever cancelled the call then should do so again."""
        if self._terms.is_async and (cancelled := entry.missed or entry.ended):
            yield Signal(2 * cancelled.meta["seconds"] + PATIENCE_SECONDS)

    def _stands(self, entry: Entry, outcome: dict[str, Any] | None) -> bool:
        """Whether a resumed program gets what is on record, without another try."""
        if entry.ended is None or outcome is None:
            return False
        if entry.status == "returned":
            return True
        # A fork lacks the later calls that would show it, and so has a mark.
        is_copied = "handled" in entry.ended.meta and not (entry.is_fatal or entry.is_released)
        if not is_copied and not self._scope.was_handled(entry):
            return False
        if entry.status == "cancelled":
            return True
        error = rebuild(outcome["error"], self._terms.raises)
        return is_copied or not isinstance(error, RecordedError)

    def _diverged(self, how: str) -> DivergenceError:
        id, name = self._run.journal.id, self._terms.name
        problem = f"The recording {id!r:.200} has call {self.number} ({name:.200}) {how}."
        return self._run.stop(DivergenceError(problem, self.number))

    def _in_doubt(self, entry: Entry) -> CallInDoubtError:
        id = self._run.journal.id
        fate = {"unfinished": "never ended", "cancelled": "was cancelled"}.get(
            entry.status, "failed"
        )
        resolve = f"recordings.resolve({id!r:.200}, {entry.number}"
        return CallInDoubtError(
            f"In the recording {id!r:.200}, {entry} {fate}, and may be run only once. Find out "
            f"what came of it (its idempotency key is {entry.began.meta['key']}), and say so with "
            f"{resolve}, result=...) or {resolve}, run_again=True).",
            entry.number,
        )

    def move_on(self) -> None:
        """The caller's next call follows this one."""
        if not self.number:
            return
        now = time.monotonic()
        if self._where.lane is None and place.get() is None:
            self._run.adopted.last = self.number, now
        else:
            place.set(self._where._replace(after=self.number, lane=lane(), since=now))

    def replayed(self) -> Any:
        """The result on record, or the error. For a stream, that is what follows its items.

        Only here is the next result let through. The steps before may have run in a worker thread,
        and another task could have overtaken this one on its way back to the event loop.
        """
        assert self.outcome is not None and self._entry is not None
        self._scope.hand_out(self._entry)
        if "result" in self.outcome:
            return self.outcome["result"]
        if "error" not in self.outcome:
            raise self._diverged("with no further item, as the program left it there")
        error = rebuild(self.outcome["error"], self._terms.raises)
        self._run.failures.append((error, self.number))
        raise error

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Around the function's own code. A stream enters it for each item."""
        outer = place.get()
        place.set(self._inner)
        if self._is_on_main:
            self._run.main_calls.append(self.number)
        try:
            yield
        finally:
            if self._is_on_main:
                self._run.main_calls.remove(self.number)
            self._inner = place.get()
            place.set(outer)

    def stored(self, value: Any) -> Any:
        """A copy, as a later run will read it."""
        try:
            return Encoded(value).value
        except InvalidInputError as error:
            problem = str(error)
        if isinstance(value, Awaitable):
            problem = "It has yet to be awaited. Put @recorded on an async def that awaits it."
        elif isinstance(value, Iterator | AsyncIterator):
            problem = "It is a stream. Put @recorded on a generator that yields its items."
        raise InvalidValueError(f"What {self._terms.name:.200} gave cannot be recorded. {problem}")

    def add(self, item: Any) -> Any:
        """Keep a stream's item. The copy that is returned is the program's to change."""
        assert self.items is not None
        self.items.append(self.stored(item))
        return self.stored(item)

    @stepwise
    def end(self, result: Any) -> Steps[None]:
        return self._write_end(events.RETURNED, {"result": result})

    @stepwise
    def fail(self, error: Exception) -> Steps[None]:
        if self._run.error is None:  # else the error may be ours, and says nothing of the call
            self._run.failures.append((error, self.number))
            yield from self._write_end(events.FAILED, {"error": describe(error)})

    def _write_end(self, type: str, outcome: dict[str, Any]) -> Steps[None]:
        # After a stop within it, a call may have caught that error and made up a result.
        if self._run.error is not None and self._has_made_calls():
            raise self._run.error
        if self._stop_running():
            self._is_ending = True
            yield from self._run.write(self._ending(type, outcome))
            self._is_ending = False

    def _has_made_calls(self) -> bool:
        return self._inner is not None and self._inner.scope.is_used

    def cancel(self, cause: BaseException | None = None) -> None:
        """If that happens while its end is being committed, both are put on record."""
        if cause is not None and not isinstance(cause, GeneratorExit) and self.number:
            self._run.failures.append((cause, self.number))
        if self._entry is not None:
            self._scope.hand_out(self._entry)
        if self._stop_running() or (self._is_ending and cause is not None):
            self._run.deferred.append(self._ending(events.CANCELLED, {}))

    def _stop_running(self) -> bool:
        """False if it has ended already, as all do with their block."""
        return self._run.running.pop(self, False) is None

    def _ending(self, type: str, outcome: dict[str, Any]) -> NewEvent:
        if self.items is not None:
            outcome = {"items": self.items, **outcome}
        seconds = round(time.monotonic() - self._started, 6)
        return self._run.event(type, outcome, call=self.number, seconds=seconds)
