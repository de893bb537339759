"""The store's methods for its operator: removing, auditing and copying."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from itertools import chain
from os import PathLike
from typing import IO, Any, Self

from eventstore._audit.fingerprint import Fingerprint, erased_since
from eventstore._audit.usage import StreamUsage, usage
from eventstore._audit.verify import Verification, verify
from eventstore._audit.walk import Progress, no_progress
from eventstore._cache import Cache
from eventstore._copying.backup import Backup, backup
from eventstore._copying.compact import Compaction, compact, estimate
from eventstore._copying.destination import key_for, refuse_plain
from eventstore._copying.export import Export
from eventstore._copying.extract import export_or_extract
from eventstore._copying.orphans import OrphanSweeper
from eventstore._derived import checkpoints
from eventstore._derived.definition import Definition
from eventstore._derived.registry import Registry
from eventstore._errors import EventStoreError, InvalidInputError
from eventstore._event import Point
from eventstore._format.names import check_name, check_writable_stream, name_tuple
from eventstore._log.log import Log
from eventstore._log.metrics import Metrics
from eventstore._log.writer import LogWriter
from eventstore._projection import Index, Projection
from eventstore._removal.erase import erase
from eventstore._removal.holes import Removal
from eventstore._removal.prune import prune
from eventstore.backends import Location


class Upkeep:
    """A part of ``Store``. All of it runs while other processes read and write.

    Long work calls ``progress`` now and then with how much is done, and of how much.
    """

    _cache: Cache
    _log: Log
    _orphans: OrphanSweeper
    _registry: Registry
    _writer: LogWriter

    def erase(
        self,
        *streams: str,
        offsets: Iterable[int] = (),
        reason: str = "request",
        dry_run: bool = False,
    ) -> Removal:
        """Make whole streams, or single events, as if they never were. One commit.

        The ``reason`` stays for good, so keep names out of it. The bytes leave the disk at the
        next compaction.
        """
        names = [check_writable_stream(stream) for stream in streams]
        check_name(reason, "The reason")
        return erase(
            self._writer, self._registry, names, list(offsets), reason, dry_run, self._orphans.note
        )

    def prune(
        self,
        *policies: Callable[[Self], Iterable[int]],
        reason: str = "retention",
        dry_run: bool = False,
        blocks_restore: bool = True,
    ) -> Removal:
        """Drop the events whose offsets the policies yield, oldest first within a stream.

        It spares users' own streams, what a named consumer has yet to get, a stream's last event
        at each checkpoint, and its very last unless the whole stream goes.

        A restore to a pruned point is refused. Pass ``blocks_restore=False`` if no restore would
        bring these events back, because they have expired or are not the values of keys.
        """
        if not dry_run:
            self._log.check_writable()
        offsets = chain.from_iterable(policy(self) for policy in policies)
        check_name(reason, "The reason")
        return prune(
            self._writer, offsets, reason, bool(blocks_restore), dry_run, self._orphans.note
        )

    def fingerprint(self) -> str:
        """The head and its hash, as one line to keep elsewhere and give to ``verify``."""
        return str(Fingerprint.of(self._log))

    def verify(
        self,
        fingerprint: str | None = None,
        *,
        projections: Iterable[Projection[Any] | Index] = (),
        progress: Progress | None = None,
    ) -> Verification:
        """Check every event, piece, hole and row, and that the log has a ``fingerprint``'s past.

        What the registered and the given ``projections`` stored is compared with a replay. If
        one of them fails in it, that is a ``ProjectionError``, and no damage.
        """
        parsed = None if fingerprint is None else Fingerprint.parse(fingerprint)
        definitions = [*self._registry.definitions(), *map(Definition, projections)]
        return verify(self._log, parsed, definitions, progress or no_progress)

    def usage(self, *, progress: Progress | None = None) -> dict[str, StreamUsage]:
        """By stream, where the bytes are. It reads the whole store."""
        return usage(self._log, progress or no_progress)

    def metrics(self) -> Metrics:
        """This object's commits and conflicts, and the state of the disk and the readers."""
        log, meter = self._log, self._log.meter
        log.check_open()
        counted = meter.commits, meter.conflicts, meter.total_seconds, meter.percentiles()
        gauges = log.backend.gauges()
        reported = gauges.get("free_bytes"), gauges.get("stale_readers")
        return Metrics(*counted, self._cache.size_bytes, *reported)

    def compact(self, *, dry_run: bool = False, progress: Progress | None = None) -> Compaction:
        """Give back the space of what was removed, and leave none of its bytes. Safe to kill."""
        self._check_not_in_transaction("compact")
        if dry_run:
            return estimate(self._log, progress or no_progress)
        self._log.check_writable()
        return compact(self._log, progress or no_progress)

    def backup(
        self,
        destination: Location,
        *,
        archive: bool = False,
        progress: Progress | None = None,
        key: str | bytes | PathLike[str] | None = None,
        plain: bool = False,
    ) -> Backup:
        """Make a synced, verified copy that opens as a store, or update an earlier one.

        An ``archive`` needs an empty destination, and no later backup will write to it.

        The copy of an encrypted store has the same key, unless it is given another ``key`` or is
        asked to be ``plain``. A ``key`` also makes an encrypted copy of a plain store.
        """
        self._check_not_in_transaction("backup")
        copy_key = key_for(self._log, destination, key, plain)
        return backup(self._log, destination, copy_key, archive, progress or no_progress)

    def export(
        self,
        file: IO[bytes],
        *,
        until: Point | None = None,
        progress: Progress | None = None,
        streams: str | Iterable[str] | None = None,
        offsets: Iterable[int] | None = None,
        plain: bool = False,
    ) -> Export:
        """Write the log as JSON Lines, for ``import_log``. See ``lost`` for what was unreadable.

        Given ``streams`` or ``offsets``, even empty ones, it writes an extract: those streams and
        single events, and of all else only digests and times.

        An export is never encrypted, so that of an encrypted store needs ``plain=True``.
        """
        self._check_not_in_transaction("export")
        if not plain:
            refuse_plain(self._log, "an export")
        if isinstance(file, io.TextIOBase) or not hasattr(file, "write"):
            raise InvalidInputError("export takes a file that is open for writing in binary mode.")
        offset = None if until is None else checkpoints.offset_at(self._log, until)
        names = None if streams is None else name_tuple(streams)
        return export_or_extract(self._log, file, names, offsets, offset, progress or no_progress)

    def erased_since(self, copy: Upkeep) -> set[int]:
        """The offsets that this log has erased since it was as the earlier ``copy`` is."""
        return erased_since(self._log, copy._log)

    def _check_not_in_transaction(self, method: str) -> None:
        self._log.check_open()
        if self._log.backend.in_transaction:
            raise EventStoreError(f"{method}() cannot run inside atomically(). Call it afterwards.")
