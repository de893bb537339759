"""The recordings of a store."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Self

import eventstore
from eventstore import Duration, HistoryPrunedError, InvalidInputError, NewEvent, Store, stream_name
from eventstore.toolkit import Condition, Lock, Steps, append_if, named_lock, read_each, stepwise
from eventstore_projections._aio_types import RecordingsAio
from eventstore_projections._errors import StateError
from eventstore_projections._kit.arguments import check_store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.lease import lease_seconds
from eventstore_projections._kit.present import latest_now
from eventstore_projections._recordings.errors import UnknownRecordingError
from eventstore_projections._recordings.forking import copy_calls, source_of
from eventstore_projections._recordings.journal import (
    BEGAN,
    RELEASED,
    RETURNED,
    Journal,
    recording_stream,
)
from eventstore_projections._recordings.reading import Recording
from eventstore_projections._recordings.run import Run, place

_ABSENT: Any = object()


class Recordings:
    """Blocks in which the calls of ``@recorded`` functions are kept, or answered from the record.

    ``lease`` is how long a holder on another machine may be silent before it counts as dead.
    """

    def __init__(self, store: Store, *, lease: Duration = 30) -> None:
        self.store = check_store(store)
        self._lease = lease_seconds(lease)

    @classmethod
    def from_extract(cls, file: str | os.PathLike[str] | IO[bytes]) -> Self:
        """Those in what ``eventstore export`` wrote. They are read into a temporary store."""
        store = eventstore.open()
        try:
            eventstore.import_log(file, store.location)
        except BaseException:
            store.close()
            raise
        return cls(store)

    @property
    def aio(self) -> RecordingsAio:
        """The same methods for asyncio: ``async with recordings.aio.record(id)``."""
        return RecordingsAio(self)

    @contextmanager
    def record(self, id: str, *, timeout: Duration | None = 0) -> Iterator[None]:
        """Begin a recording, or resume it: a call that has a result gets that, and is not run.

        Raises ``BusyError`` if someone else still holds it after ``timeout``.
        """
        stream = recording_stream(id)
        with self._lock(id, timeout) as lock:
            if not self.store.version(stream):
                self._append(NewEvent(stream, BEGAN, meta=attributed(self.store)), lock)
            with Run(self._whole(stream), lock).entered():
                yield

    @contextmanager
    def replay(self, id: str) -> Iterator[None]:
        """Answer every call from the record, and write nothing.

        A different, extra or missing call raises ``DivergenceError``.
        """
        with Run(self._whole(recording_stream(id)), None).entered():
            yield

    @contextmanager
    def fork(
        self, id: str, new_id: str, *, before: int, timeout: Duration | None = 0
    ) -> Iterator[None]:
        """Record ``new_id``, in which the calls before number ``before`` are those of ``id``.

        If that very fork exists, it is resumed.
        """
        source, stream = recording_stream(id), recording_stream(new_id)
        with self._lock(new_id, timeout) as lock:
            journal = Journal(self.store, stream) if self.store.version(stream) else None
            if journal is not None and not self._is_fork(journal, id, before):
                raise InvalidInputError(
                    f"There is a recording {new_id!r:.200} already, and it is not this fork. "
                    "Choose another id, or erase it."
                )
            if journal is None or not journal.is_copied:
                copy_calls(self._whole(source), stream, before, lock)
                journal = Journal(self.store, stream)
            with Run(journal, lock).entered():
                yield

    def _is_fork(self, journal: Journal, id: str, before: int) -> bool:
        if journal.first.meta.get("before", 0) != before or not before:
            return False
        if (source := source_of(self.store, journal.first)) is not None:
            return source == id
        return self.store.last(recording_stream(id), data=False) is None  # it has been removed

    def resolve(
        self, id: str, number: int, *, result: Any = _ABSENT, run_again: bool = False
    ) -> None:
        """Say what came of a call that has no result: it had ``result``, or may be run again.

        A generator's result is the list of its items.
        """
        if bool(run_again) == (result is not _ABSENT):
            raise InvalidInputError("Give either result or run_again=True.")
        stream = recording_stream(id)
        with self._lock(id, 0) as lock:
            entry = self._whole(stream).calls.get(number) if type(number) is int else None
            if entry is None or entry.status == "returned":
                problem = f"no call {number!r:.50}" if entry is None else f"a result for {entry}"
                raise InvalidInputError(f"The recording {id!r:.200} has {problem}.")
            if entry.is_stream and not run_again and not isinstance(result, list):
                raise InvalidInputError(f"The result of {entry} must be the list of its items.")
            outcome = {"items": result, "result": None} if entry.is_stream else {"result": result}
            type_, data = (RELEASED, None) if run_again else (RETURNED, outcome)
            meta = attributed(self.store, call=number, resolved=True)
            self._append(NewEvent(stream, type_, data, meta=meta), lock)

    def get(self, id: str) -> Recording:
        """Raises ``UnknownRecordingError``, or ``HistoryPrunedError``."""
        return Recording(Journal(self.store, recording_stream(id)))

    def list(self, prefix: str = "") -> Iterator[Recording]:
        """Those whose ids begin with ``prefix``, the last written first. Pruned ones are not."""
        lasts = latest_now(self.store, stream_name("recording", prefix), data=False)
        streams = (last.stream for last in sorted(lasts, key=lambda last: -last.offset))
        return filter(None, read_each(self.store, self._if_whole, streams, at_once=64))

    def _if_whole(self, stream: str) -> Recording | None:
        with suppress(HistoryPrunedError, UnknownRecordingError):
            return Recording(Journal(self.store, stream))
        return None

    def _lock(self, id: str, timeout: Duration | None) -> Lock:
        if (outer := place.get()) and outer.run.is_replay and not outer.run.is_over:
            raise StateError(
                f"The recording {id!r:.200} cannot be written inside a replay, which runs no call. "
                "Replay it too, or put @recorded on the function that opens it."
            )
        return named_lock(self.store, f"the recording {id!r}", timeout=timeout, lease=self._lease)

    @stepwise
    def _append(self, event: NewEvent, lock: Lock) -> Steps[None]:
        yield from append_if(self.store, [event], Condition(event.stream, lock=lock))

    def _whole(self, stream: str) -> Journal:
        if not (journal := Journal(self.store, stream)).is_copied:
            raise StateError(
                f"The fork {journal.id!r:.200} does not yet have all the calls that it begins "
                "with. Enter the same fork again."
            )
        return journal
