# Made by tools/aio_types.py. Do not edit.
import builtins
from abc import ABCMeta
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar, overload

from eventstore import Duration, Event, Point, Removal, Store
from eventstore_projections._episodes.episodes import Episode
from eventstore_projections._keys.events import KeyChange
from eventstore_projections._keys.keys import Default, KeyDifference, T
from eventstore_projections._kit.diff import FieldChange
from eventstore_projections._kit.text_files import FilePath
from eventstore_projections._models.schema import Model
from eventstore_projections._queue.jobs import JobRecord, JobState
from eventstore_projections._queue.queue import Job, Ticket
from eventstore_projections._recordings.reading import Recording
from eventstore_projections._sessions.ledger.finding import LedgerFinding
from eventstore_projections._sessions.ledger.importing import LedgerImport
from eventstore_projections._sessions.ledger.overwritten import Overwritten
from eventstore_projections._sessions.notes import Note, NoteKind
from eventstore_projections._sessions.session import Session
from eventstore_projections._sessions.spans import SessionSpan
from eventstore_projections.threads._history import ChannelChange, Step, ThreadState
from eventstore_projections.threads._threads import Thread
from eventstore_projections.threads._usage import ThreadUsage

_Item = TypeVar("_Item")

class _Iterable(Coroutine[Any, Any, list[_Item]], metaclass=ABCMeta):
    """Serves ``async for``; awaited, it gives a list."""
    def __aiter__(self) -> AsyncIterator[_Item]: ...

class AccumulatorAio(Generic[Model]):
    def __init__(self, target: object) -> None: ...
    def update(self, /, **fields: Any) -> Coroutine[Any, Any, Event]:
        """Append an update, unless the state that it leads to would not fit the model."""
    def get(self, at: Point | None = None) -> Coroutine[Any, Any, Model]:
        """The state, now or at a point."""

class BriefAio:
    def __init__(self, target: object) -> None: ...
    def text(self, max_chars: int = 4000) -> Coroutine[Any, Any, str]:
        """Where things stand, in lines that together have at most ``max_chars`` characters."""

class CacheAio:
    def __init__(self, target: object) -> None: ...
    def key(self, kind: str, query: Any) -> Coroutine[Any, Any, str]:
        """``context:{kind}:{query hash}``. The order of a dict's keys does not count."""
    def get(self, kind: str, query: Any, default: Any = None) -> Coroutine[Any, Any, Any]:
        """The value, or ``default`` if it is missing or has expired. Nothing is appended."""
    def set(self, kind: str, query: Any, value: Any) -> Coroutine[Any, Any, None]:
        """Keep a value for its kind's TTL."""
    async def get_or_compute(
        self, kind: str, query: Any, compute: Callable[[], Any], *, timeout: Duration | None = None
    ) -> Any:
        """What is async runs in the caller's task, and is cancelled with it; else in a thread."""
    def invalidate(self, kind: str, query: Any = ...) -> Coroutine[Any, Any, int]:
        """Drop one entry, or without a query all of a kind. Returns how many had a value."""

class EpisodesAio:
    def __init__(self, target: object) -> None: ...
    def record(self, data: Any) -> Coroutine[Any, Any, str]:
        """Record one, and return its id."""
    def recent(
        self, limit: int | None = 5, archived: bool = False
    ) -> Coroutine[Any, Any, list[Episode]]:
        """The newest ones, oldest first."""
    def matching(
        self, criteria: Mapping[str, Any], limit: int | None = None, archived: bool = False
    ) -> Coroutine[Any, Any, list[Episode]]:
        """Those whose data has all the given values, oldest first; with ``limit``, the newest."""
    def count(self, at: Point | None = None) -> Coroutine[Any, Any, int]:
        """How many are not archived, now or at a point."""
    def erase(
        self, criteria: Mapping[str, Any], *, reason: str = "request", dry_run: bool = False
    ) -> Coroutine[Any, Any, Removal]:
        """Make those that match, archived or not, as if they never were."""

class HostedSessionsAio:
    def __init__(self, target: object) -> None: ...
    def start(
        self, id: str, task: str | None = None, transcript: str | None = None
    ) -> Coroutine[Any, Any, Session]:
        """Start or continue a session, and end those that have long been silent as ``interrupted``."""
    def end_turn(self, id: str, error: str | None = None) -> Coroutine[Any, Any, None]:
        """Record the files as a turn has left them, and the error at which it broke off, if any."""
    def end(self, id: str, reason: str | None = None) -> Coroutine[Any, Any, Session | None]:
        """End a session as ``ended`` or with its last turn's failure, unless it has ended."""
    def acting(
        self, id: str | None = None, *, as_server: bool = False
    ) -> AbstractAsyncContextManager[None]:
        """Attribute a block's writes to a session: this one, or else the agent's own."""

class JobAio:
    def __init__(self, target: object) -> None: ...
    def complete(self, result: Any = None) -> Coroutine[Any, Any, None]:
        """End the job, and give every ticket this result."""
    def fail(self, error: str | BaseException) -> Coroutine[Any, Any, None]:
        """End the job, and have every ticket raise ``JobFailedError``. It is not tried again."""
    def extend(self, lease: Duration | None = None) -> Coroutine[Any, Any, None]:
        """Start the lease afresh, for as long as before or for ``lease``."""
    def kept_alive(self) -> AbstractAsyncContextManager[None]:
        """Extend the lease in the background for as long as a ``with`` block runs."""

class KeysAio:
    def __init__(self, target: object) -> None: ...
    def save(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
    ) -> Coroutine[Any, Any, Event]:
        """Save a value. With a ``ttl`` it is short-term, and absent once that has passed."""
    def delete(
        self, key: str, namespace: str = "default", *, meta: Mapping[str, Any] | None = None
    ) -> Coroutine[Any, Any, bool]:
        """Delete a key, and say whether it was there. Its history stays."""
    def clear(self, namespace: str) -> Coroutine[Any, Any, int]:
        """Delete the keys of a namespace and of those below it, in one commit. Returns how many."""
    def restore(
        self,
        point: Point,
        namespace: str | None = None,
        *,
        source: Store | None = None,
        until: Point | None = None,
    ) -> Coroutine[Any, Any, list[KeyChange]]:
        """Bring keys back to a point, by appending the saves and deletes that undo what followed."""
    def preview_restore(
        self, point: Point, namespace: str | None = None, *, until: Point | None = None
    ) -> _Iterable[tuple[str, str]]:
        """The namespace and key of each that ``restore`` would change. It writes nothing."""
    def erase(
        self,
        key: str,
        namespace: str = "default",
        *,
        reason: str = "request",
        dry_run: bool = False,
    ) -> Coroutine[Any, Any, Removal]:
        """Make a key, with all its history, as if it never was."""
    def erase_namespace(
        self, namespace: str, *, reason: str = "request", dry_run: bool = False
    ) -> Coroutine[Any, Any, Removal]:
        """Erase every key that a namespace, or one below it, ever had."""
    @overload
    def load(
        self,
        key: str,
        default: None = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> Coroutine[Any, Any, T | None]:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
    @overload
    def load(
        self,
        key: str,
        default: Default,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> Coroutine[Any, Any, T | Default]:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
    @overload
    def load(
        self,
        key: str,
        default: Any = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: Any = None,
    ) -> Coroutine[Any, Any, Any]:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
    def get(
        self, key: str, namespace: str = "default", at: Point | None = None, *, data: bool = True
    ) -> Coroutine[Any, Any, KeyChange | None]:
        """The save that gives a key its value, or ``None`` if it has none."""
    def current(
        self,
        namespace: str | None = None,
        at: Point | None = None,
        *,
        nested: bool = True,
        data: bool = True,
        on_pruned: Callable[[str, str], object] | None = None,
    ) -> _Iterable[KeyChange]:
        """The save behind each key that has a value: of one namespace and those below, or all."""
    def as_dict(
        self, namespace: str = "default", at: Point | None = None
    ) -> Coroutine[Any, Any, dict[str, Any]]:
        """The keys and values of one namespace."""
    def history(
        self,
        key: str,
        namespace: str = "default",
        *,
        reverse: bool = False,
        limit: int | None = None,
        data: bool = True,
    ) -> _Iterable[KeyChange]:
        """The saves and deletes of a key that remain, oldest first."""
    def diff(
        self,
        before: Point,
        after: Point | None = None,
        namespace: str | None = None,
        *,
        on_pruned: Callable[[str, str], object] | None = None,
    ) -> _Iterable[KeyDifference]:
        """The keys whose values differ between two points; the second is now unless given."""

class LedgerAio:
    def __init__(self, target: object) -> None: ...
    def text(self) -> Coroutine[Any, Any, str]:
        """The ledger as the log has it, with others' text in place. Lines end in ``\\n``."""
    def update(self, *, files: bool = True) -> Coroutine[Any, Any, None]:
        """Take what others wrote into the log, and bring both files up to date."""
    def note(self, text: str, kind: NoteKind = "note") -> Coroutine[Any, Any, Note]:
        """Write a note, a ``decision`` or a ``next`` step: an event, and a line in the file."""
    def notes(self) -> Coroutine[Any, Any, list[Note]]:
        """Those in the file that have not been closed, oldest first."""
    def close_note(self, id: str, text: str = "done") -> Coroutine[Any, Any, None]:
        """Add a line that closes a next step, or that withdraws a note or a decision."""
    def overwritten(self) -> Coroutine[Any, Any, list[Overwritten]]:
        """The lines that the log saw in ``PROGRESS.md``, on this branch, and that it now lacks."""
    def restore(self, offset: int | None = None) -> Coroutine[Any, Any, Overwritten]:
        """Put one such loss back, beside what is there now: by default the latest not by git."""
    def check(self) -> Coroutine[Any, Any, list[LedgerFinding]]:
        """Compare the files with the log, and change neither."""
    def import_file(self, path: FilePath) -> Coroutine[Any, Any, LedgerImport]:
        """Take in any ``PROGRESS.md``, in one commit, and leave the file untouched."""

class RecordingsAio:
    def __init__(self, target: object) -> None: ...
    def record(self, id: str, *, timeout: Duration | None = 0) -> AbstractAsyncContextManager[None]:
        """Begin a recording, or resume it: a call that has a result gets that, and is not run."""
    def replay(self, id: str) -> AbstractAsyncContextManager[None]:
        """Answer every call from the record, and write nothing."""
    def fork(
        self, id: str, new_id: str, *, before: int, timeout: Duration | None = 0
    ) -> AbstractAsyncContextManager[None]:
        """Record ``new_id``, in which the calls before number ``before`` are those of ``id``."""
    def resolve(
        self, id: str, number: int, *, result: Any = ..., run_again: bool = False
    ) -> Coroutine[Any, Any, None]:
        """Say what came of a call that has no result: it had ``result``, or may be run again."""
    def get(self, id: str) -> Coroutine[Any, Any, Recording]:
        """Raises ``UnknownRecordingError``, or ``HistoryPrunedError``."""
    def list(self, prefix: str = "") -> _Iterable[Recording]:
        """Those whose ids begin with ``prefix``, the last written first. Pruned ones are not."""

class SessionAio:
    def __init__(self, target: object) -> None: ...
    def update(self, /, **metadata: Any) -> Coroutine[Any, Any, None]:
        """Add to the session's metadata."""
    def end(self, result: str = "success") -> Coroutine[Any, Any, None]:
        """End the session now."""
    def as_dict(self) -> Coroutine[Any, Any, dict[str, Any]]:
        """The fields, with the id as ``session_id``. Those of a project are there only in one."""

class SessionsAio:
    def __init__(self, target: object) -> None: ...
    def get(self, id: str, at: Point | None = None) -> Coroutine[Any, Any, Session | None]:
        """The session with this id, now or at a point, unless there is none or it was deleted."""
    def list(self) -> Coroutine[Any, Any, Sequence[Session]]:
        """All sessions, of every branch, in the order in which they entered the log."""
    def unfinished(self, *, everywhere: bool = False) -> Coroutine[Any, Any, Sequence[Session]]:
        """The sessions that have no result yet, oldest first."""
    def last(self) -> Coroutine[Any, Any, Session | None]:
        """The session that ended last, with that end's result; in a project, on this branch."""
    def spans(
        self, after: Point = 0, until: Point | None = None, *, among_last: int | None = None
    ) -> _Iterable[SessionSpan]:
        """When sessions ran between two points: those that are open, then the latest ends."""
    def spans_of(
        self, id: str, at: Point | None = None
    ) -> Coroutine[Any, Any, Sequence[SessionSpan]]:
        """Each time that a session was started or continued, oldest first, now or at a point."""
    def summary(self, *, limit: int | None = None) -> Coroutine[Any, Any, dict[str, Any]]:
        """Where things stand: ``phase``, ``last_session``, ``features`` and ``unfinished``."""
    def start(
        self,
        task: str,
        mode: str = "normal",
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
    ) -> Coroutine[Any, Any, Session]:
        """Start a session that belongs to no process, and stays open until it is ended."""
    def resume(self, id: str) -> Coroutine[Any, Any, Session]:
        """Continue a session, as ``start`` would begin one. Its next end is a line of its own."""
    def update(
        self,
        id: str,
        *,
        task: str | None = None,
        mode: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Coroutine[Any, Any, Session]:
        """Change the task or the mode, or add to the metadata. Lines in the ledger stay."""
    def end(
        self,
        id: str,
        result: str = "success",
        *,
        metadata: Mapping[str, Any] | None = None,
        directory: FilePath | None = None,
    ) -> Coroutine[Any, Any, Session]:
        """Record a session's result: ``success``, ``failure``, ``blocked`` or any text."""
    def delete(self, id: str) -> Coroutine[Any, Any, None]:
        """Take a session off the lists. Its history and its lines in the ledger stay."""
    def erase(
        self, id: str, *, reason: str = "request", dry_run: bool = False
    ) -> Coroutine[Any, Any, Removal]:
        """Make a session as if it never was, and every imported one whose line has that id."""
    def recover(self) -> Coroutine[Any, Any, Sequence[Session]]:
        """End the sessions whose processes are gone as ``interrupted``, and return them."""
    def run(
        self,
        task: str | None = None,
        mode: str = "normal",
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        directory: FilePath | None = ".",
        quiet: bool = False,
    ) -> AbstractAsyncContextManager[Session]:
        """Run a block as a session: a new one, or with an ``id`` and no ``task`` a continued one."""

class SettingsAio(Generic[Model]):
    def __init__(self, target: object) -> None: ...
    def get(self, at: Point | None = None) -> Coroutine[Any, Any, Model]:
        """The settings, now or at a point."""
    def update(self, /, **fields: Any) -> Coroutine[Any, Any, Model]:
        """Change some fields in one commit, or none if any is invalid. Returns the settings."""
    def add(self, field: str, item: Any) -> Coroutine[Any, Any, Model]:
        """Append an item to a list, unless it is there."""
    def toggle(self, field: str, item: Any) -> Coroutine[Any, Any, Model]:
        """Take an item out of a list if it is there, and else append it."""
    def clear(self, field: str) -> Coroutine[Any, Any, Model]:
        """Empty a list."""
    def watch(self, timeout: Duration | None = None, *, initial: bool = False) -> _Iterable[Model]:
        """The settings after each change from now on, by any process; with ``initial``, now too."""

class StateManagerAio:
    def __init__(self, target: object) -> None: ...
    def close(self) -> Coroutine[Any, Any, None]:
        """Flush, end the background tasks, and close the store if this opened it."""
    def flush(self) -> Coroutine[Any, Any, None]:
        """Put on disk what ``async_writes`` holds, update the layer, and prune what is due."""
    def atomically(self, work: Callable[[], T]) -> Coroutine[Any, Any, T]:
        """Run ``work`` while nobody else can write, and commit all that it wrote, or nothing."""
    def save_state(
        self,
        key: str,
        value: Any,
        namespace: str = "default",
        *,
        ttl: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Coroutine[Any, Any, None]:
        """Save a value. With a ``ttl`` it is short-term, and absent once that has passed."""
    @overload
    def load_state(
        self,
        key: str,
        default: None = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> Coroutine[Any, Any, T | None]:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
    @overload
    def load_state(
        self,
        key: str,
        default: Default,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: type[T],
    ) -> Coroutine[Any, Any, T | Default]:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
    @overload
    def load_state(
        self,
        key: str,
        default: Any = None,
        namespace: str = "default",
        at: Point | None = None,
        *,
        type: Any = None,
    ) -> Coroutine[Any, Any, Any]:
        """A key's value, now or at a point; as an instance of ``type``, if one is named."""
    def delete_state(self, key: str, namespace: str = "default") -> Coroutine[Any, Any, None]:
        """Delete a key. One that is missing is no error."""
    def clear_namespace(self, namespace: str) -> Coroutine[Any, Any, None]:
        """Delete the keys of a namespace and of those below it: ``user:ana``, not ``users``."""
    def history(self, key: str, namespace: str = "default") -> Coroutine[Any, Any, list[KeyChange]]:
        """A key's saves and deletes, oldest first."""
    def record_episode(self, data: Any) -> Coroutine[Any, Any, str]:
        """Record an episode, and return its id."""
    def get_recent_episodes(
        self, limit: int | None = 5, archived: bool = False
    ) -> Coroutine[Any, Any, list[Episode]]:
        """The newest episodes, oldest first. ``archived`` includes those past the limits."""
    def get_episodes_by_criteria(
        self, criteria: Mapping[str, Any], limit: int | None = None, archived: bool = False
    ) -> Coroutine[Any, Any, list[Episode]]:
        """The episodes whose data has these values; a key is literal, or else a dotted path."""
    def record_introspection(self, data: Any) -> Coroutine[Any, Any, str]:
        """Record a note of the program's on itself, and return its id."""
    def get_recent_introspections(
        self, limit: int | None = 5, archived: bool = False
    ) -> Coroutine[Any, Any, list[Episode]]:
        """As ``get_recent_episodes``, for introspection records."""
    def get_introspections_by_criteria(
        self, criteria: Mapping[str, Any], limit: int | None = None, archived: bool = False
    ) -> Coroutine[Any, Any, list[Episode]]:
        """As ``get_episodes_by_criteria``, for introspection records."""
    def session(
        self,
        task: str,
        mode: str = "normal",
        id: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        directory: FilePath | None = ".",
        quiet: bool = False,
    ) -> AbstractAsyncContextManager[Session]:
        """Run a block as a session: print a summary first, and record the result at the end."""
    def erase_state(self, key: str, namespace: str = "default") -> Coroutine[Any, Any, Removal]:
        """Make a key, with all its history, as if it never was. No restore brings it back."""
    def erase_namespace(self, namespace: str) -> Coroutine[Any, Any, Removal]:
        """Erase every key that a namespace, or one below it, ever had."""
    def erase_episodes(self, criteria: Mapping[str, Any]) -> Coroutine[Any, Any, Removal]:
        """Erase the episodes that match, archived or not."""
    def checkpoint(self) -> Coroutine[Any, Any, str]:
        """Take a checkpoint, which stays until it is deleted, and return its id."""
    def list_checkpoints(self) -> Coroutine[Any, Any, list[dict[str, Any]]]:
        """The checkpoints that are kept, oldest first."""
    def delete_checkpoint(self, checkpoint_id: str) -> Coroutine[Any, Any, None]:
        """Delete a checkpoint. An unknown id raises ``StateError``."""
    def restore(
        self, point: Point, *, source: Store | None = None
    ) -> Coroutine[Any, Any, list[KeyChange]]:
        """Bring keys back to a checkpoint, offset or time, and return the changes that did it."""
    def get_statistics(self) -> Coroutine[Any, Any, dict[str, Any]]:
        """Counts, sizes and latencies. ``memory_size_bytes`` is the current values' size."""

class TicketAio:
    def __init__(self, target: object) -> None: ...
    def result(self, timeout: Duration | None = None) -> Coroutine[Any, Any, Any]:
        """Wait for the job's result. Raises ``JobFailedError``, or ``TimeoutError``."""

class WorkQueueAio:
    def __init__(self, target: object) -> None: ...
    @staticmethod
    def names(store: Store) -> Coroutine[Any, Any, list[str]]:
        """The queues that have jobs in a store, sorted."""
    def submit(self, key: str, payload: Any = None) -> Coroutine[Any, Any, Ticket]:
        """Ask for a job. While one of this key waits or runs, join it; it keeps its payload."""
    def ticket(self, id: int) -> Coroutine[Any, Any, Ticket]:
        """A ticket for a job that was submitted before, perhaps by another process."""
    def claim(
        self, lease: Duration = 30, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, Job | None]:
        """Take the oldest job for the time of ``lease``; ``None`` if none comes by ``timeout``."""
    def jobs(
        self, state: JobState | None = None, *, limit: int | None = None, data: bool = True
    ) -> _Iterable[JobRecord]:
        """The jobs, newest first. Without ``data``: no payloads, results or errors."""

class ThreadsAio:
    def __init__(self, target: object) -> None: ...
    @staticmethod
    def new_id(user: str | None = None) -> Coroutine[Any, Any, str]:
        """A fresh thread id. A user's all begin with ``USER:``, a prefix to list them by."""
    @staticmethod
    def config(
        thread_id: str, checkpoint_id: str | None = None, **values: Any
    ) -> Coroutine[Any, Any, dict[str, Any]]:
        """The config to run a graph with. Text and numbers in ``values`` become metadata."""
    def list(
        self,
        prefix: str = "",
        *,
        metadata: Mapping[str, Any] | None = None,
        idle: Duration | None = None,
        active_within: Duration | None = None,
        limit: int | None = None,
        at: Point | None = None,
        on_pruned: Callable[[str], object] | None = None,
    ) -> Coroutine[Any, Any, builtins.list[Thread]]:
        """Threads, the last written first. Both durations count from a thread's last write."""
    def history(
        self, thread_id: str, *, namespace: str | None = "", limit: int | None = None
    ) -> Coroutine[Any, Any, builtins.list[Step]]:
        """A thread's checkpoints, newest first; with ``namespace=None``, its subgraphs' too."""
    def state(
        self,
        thread_id: str,
        checkpoint_id: str | None = None,
        *,
        at: Point | None = None,
        namespace: str = "",
    ) -> Coroutine[Any, Any, ThreadState]:
        """The state now, at one of the thread's checkpoints, or at a time or point of the store."""
    def diff(
        self, thread_id: str, before: str, after: str | None = None, *, namespace: str = ""
    ) -> Coroutine[Any, Any, builtins.list[FieldChange]]:
        """What differs between two checkpoints; ``after`` is the latest unless given."""
    def changes(
        self, thread_id: str, channel: str, *, namespace: str = "", limit: int | None = None
    ) -> Coroutine[Any, Any, builtins.list[ChannelChange]]:
        """Each change of a channel, newest first: when, by which node, and what differs."""
    def usage(self, thread_id: str) -> Coroutine[Any, Any, ThreadUsage]:
        """Where a thread's bytes go. It reads all of the thread."""
    def copy(
        self, thread_id: str, new_id: str | None = None, *, to: Store | None = None
    ) -> Coroutine[Any, Any, int]:
        """Copy a thread under a new id, to another store, or both. Counts its checkpoints."""
    def delete(
        self, thread_id: str, *, reason: str = "request", dry_run: bool = False
    ) -> Coroutine[Any, Any, Removal]:
        """Erase a thread, as if it never was. An unknown one is no error."""
    def prune(
        self,
        *,
        keep_last: int | None = None,
        idle: Duration | None = None,
        prefix: str = "",
        dry_run: bool = False,
    ) -> Coroutine[Any, Any, Removal]:
        """Drop threads not written for ``idle``, and all but the others' last checkpoints."""
