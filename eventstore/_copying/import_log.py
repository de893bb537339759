"""Reading an export into a new store.

Each event is encoded afresh from its line, and must come out with the hash that the line states.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
from array import array
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import filterfalse
from typing import IO, Any

import msgspec
from blake3 import blake3

from eventstore._audit import walk
from eventstore._audit.rebuild import repair
from eventstore._audit.verify import verify
from eventstore._audit.walk import Progress
from eventstore._copying import destination, lines
from eventstore._copying.export import Export
from eventstore._copying.tagged import tag, untag
from eventstore._errors import CorruptionError, FormatError, InvalidInputError
from eventstore._event import NewEvent, _encode_meta
from eventstore._format import rows
from eventstore._format.framing import json_depth
from eventstore._format.names import check_name, check_stream, to_bytes
from eventstore._format.records import (
    FIRST_HASH,
    SALT_BYTES,
    Body,
    Hole,
    chain,
    make_hole,
    make_record,
    offset_key,
    open_record,
)
from eventstore._format.split import INLINE_MAX_BYTES, Tree
from eventstore._format.values import DECODING_FAILURES, MAX_DEPTH, encode, pack
from eventstore._log import streams, tables
from eventstore._log.log import Log
from eventstore._log.pieces import find_new
from eventstore._removal.explanations import ERASED, EXTRACT_STREAM, EXTRACTED, PRUNED, explanation
from eventstore.backends import PIECES, ROWS, Item, Location, Writer
from eventstore.backends.keys import GivenKey, find_key

_COMMIT_BYTES = 16 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024
_OFFSETS_PER_EXPLANATION = 1 << 18
_MAX_LINE_DEPTH = 3 * MAX_DEPTH + 3  # a dict may be a tag, a list of pairs, and a pair
_MALFORMED = (*DECODING_FAILURES, AttributeError, CorruptionError)


def import_log(
    file: str | os.PathLike[str] | IO[bytes],
    location: Location,
    *,
    accept_loss: bool = False,
    progress: Progress | None = None,
    key: GivenKey = None,
) -> Export:
    """Make a store of what ``store.export()`` wrote, at a location that is new or empty.

    The export of a damaged store is taken only with ``accept_loss``: its lost events become holes,
    and the hashes after the first of them change. What an extract left out becomes holes too.
    The ``key`` is as for ``open``.
    """
    with contextlib.ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            try:
                file = stack.enter_context(open(file, "rb"))
            except (OSError, ValueError) as error:
                raise InvalidInputError(f"Cannot read the export: {error}.") from error
        found = _read(file)
        header = _header(next(found, (1, b""))[1])
        report = Export(header.head)
        destination.create(
            location,
            find_key(key),
            lambda log: _Importer(log, header, report, accept_loss).run(found, progress),
        )
    return report


class _Borrowed(io.RawIOBase):
    """The caller's file, which needs only a ``read``, and which we must not close."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not isinstance(chunk := self._file.read(len(buffer)), bytes):
            raise InvalidInputError("Give an export's path, or a file that is open in binary mode.")
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _read(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Numbered lines in UTF-8, whatever a shell or an editor did to their ends and encoding."""
    buffered = io.BufferedReader(_Borrowed(file), _CHUNK_BYTES)
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), "replace")
    number, limit = 0, _CHUNK_BYTES  # no header is so long, but a file of another kind may be
    while line := text.readline(limit):
        number += 1
        if line := line.strip():
            limit = -1
            yield number, line.encode()


def _header(first_line: bytes) -> lines.Header:
    try:
        header = msgspec.json.decode(first_line, type=lines.Header)
    except (msgspec.MsgspecError, RecursionError):
        header = None
    if header is None or header.format != lines.FORMAT:
        raise FormatError("This is not an export. Give a file that `eventstore export` wrote.")
    if header.version not in (lines.VERSION, lines.EXTRACT_VERSION):
        raise FormatError(
            f"The export has format {header.version}, and this release reads formats "
            f"{lines.VERSION} and {lines.EXTRACT_VERSION}. Upgrade agent-eventstore."
        )
    return header


def _refusal(problem: str) -> InvalidInputError:
    return InvalidInputError(
        f"The export was cut off or edited: {problem}. Nothing was imported; export it again."
    )


class _Importer:
    def __init__(self, log: Log, header: lines.Header, report: Export, accept_loss: bool) -> None:
        self._log = log
        self._header = header
        self._is_extract = report.is_extract = header.version == lines.EXTRACT_VERSION
        self._report = report
        self._accept_loss = accept_loss
        self._offset, self._hash, self._time = 0, FIRST_HASH, datetime.fromtimestamp(0, UTC)
        self._unexplained = {PRUNED: array("q"), ERASED: array("q")}
        self._gap_offsets: set[int] = set()
        self._records: list[Item] = []
        self._bodies: list[Body] = []
        self._rows: list[Item] = []
        self._trees: list[tuple[bytes, Tree]] = []
        self._pending_bytes = 0

    def run(self, found: Iterator[tuple[int, bytes]], progress: Progress | None) -> None:
        report, decode = self._report, msgspec.json.Decoder(lines.Line).decode
        checksum = blake3(lines.encode(self._header))
        for number, text in found:
            try:
                if isinstance(line := decode(text), lines.End):
                    break
                self._take(line)
            except _MALFORMED as error:
                raise _refusal(f"line {number}: {error!s:.200}") from error
            except RecursionError:
                if json_depth(text) <= _MAX_LINE_DEPTH:  # the caller had little stack left
                    raise
                raise _refusal(f"line {number} nests too deeply") from None
            if report.lost and not self._accept_loss:
                raise InvalidInputError(
                    f"The export is of a damaged store, and lacks offset {self._offset}. To take "
                    "the rest, with new hashes from there on, accept the loss (--accept-loss)."
                )
            checksum.update(text + b"\n")
            if max(len(self._records), len(self._rows)) >= tables.BULK_PAGE or self._is_heavy():
                self._flush()
                (progress or walk.no_progress)(self._offset, report.head)
        else:
            raise _refusal(
                f"it ends after offset {self._offset} of {report.head}, with no end line"
            )
        if line.checksum != checksum.hexdigest() or self._offset != report.head:
            raise _refusal("its lines do not match the checksum at its end")
        if (extra := next(found, None)) is not None:
            raise _refusal(f"line {extra[0]} comes after its end")
        self._conclude()

    def _is_heavy(self) -> bool:
        return self._pending_bytes > _COMMIT_BYTES

    def _take(self, line: lines.Line) -> None:
        report = self._report
        match line:
            case lines.Event():
                self._add_event(line)
                if self._hash.hex() != line.hash and not report.lost:
                    raise ValueError(f"the event at offset {line.offset} does not match its hash")
                report.events += 1
                report.is_extract |= line.stream == EXTRACT_STREAM
            case lines.Omitted():
                if not self._is_extract:
                    raise ValueError("only an extract can leave offsets out")
                for offset, hole in enumerate(line.holes(), line.offset):
                    self._add_hole(offset, hole)
                    self._unexplained[ERASED].append(offset)
                    report.omitted += 1
            case lines.Hole():
                self._add_hole(line.offset, Hole(bytes.fromhex(line.digest), line.time))
                if not line.is_explained:
                    type = PRUNED if line.removal == "pruned" else ERASED
                    self._unexplained[type].append(line.offset)
                report.holes += 1
                report.late_holes += not line.is_explained
            case lines.Lost():
                self._add_hole(line.offset, Hole(bytes(32), self._time))
                self._unexplained[ERASED].append(line.offset)
                report._lose(line.offset, line.problem)
            case lines.Gap():
                stream = check_stream(untag(line.stream))
                # If the stream's last event went after the cut, the copy's own removal says so.
                gap = streams.Entry(line.offset, line.version, True, line.absent_from)
                has_own_events = self._is_extract or bool(report.late_holes)
                gap.absent_from = min(gap.absent_from, report.head + has_own_events)
                self._gap_offsets.add(line.offset)
                self._rows += [
                    streams.name_row(stream),
                    streams.entry_row(rows.name_id(stream), gap),
                ]
            case lines.Consumer():
                name = check_name(untag(line.name), "A consumer's name")
                position = offset_key(line.offset) + to_bytes(name)
                self._rows.append((rows.CONSUMER + rows.name_id(name), position))

    def _add(self, offset: int, record: bytes, own_hash: bytes, time: datetime) -> None:
        if offset != self._offset + 1:
            raise ValueError(f"offset {offset} follows offset {self._offset}")
        self._records.append((offset_key(offset), record))
        self._offset, self._hash, self._time = offset, own_hash, time

    def _add_hole(self, offset: int, hole: Hole) -> None:
        self._add(offset, make_hole(offset, hole), chain(self._hash, hole.digest), hole.time)

    def _add_event(self, line: lines.Event) -> None:
        stream, data = check_stream(untag(line.stream)), encode(untag(line.data))
        id = None if line.id is None else check_name(untag(line.id), "An event id")
        tree = Tree(data) if len(data) > INLINE_MAX_BYTES else None
        body = (  # the fields of records.Body
            bytes.fromhex(line.salt),
            line.offset,
            line.time,
            msgspec.Raw(encode(stream)),
            line.version,
            msgspec.Raw(encode(check_name(untag(line.type), "An event type"))),
            line.schema_version,
            msgspec.Raw(encode(id)),
            msgspec.Raw(_encode_meta(untag(line.meta))),
            len(data),
            msgspec.Raw(data) if tree is None else tree.root,
        )
        record, own_hash = make_record(self._hash, pack(body))
        self._add(line.offset, record, own_hash, line.time)
        self._bodies.append(open_record(line.offset, record)[0])
        if tree is not None:
            self._trees.append((rows.name_id(stream), tree))
        self._pending_bytes += len(data) + len(record)

    def _flush(self) -> None:
        own = walk.own_rows(self._bodies)

        def commit(txn: Writer) -> None:
            missing = partial(self._log.backend.unsure_pieces, txn)
            txn.put(PIECES, sorted(find_new(missing, self._trees).items()))
            txn.put(ROWS, sorted((key, stored_row) for key, (stored_row, _) in own.items()))
            tables.put_rows(txn, self._rows)
            if self._records:
                txn.append(self._records)

        self._log.write(commit)
        self._records, self._bodies, self._rows, self._trees = [], [], [], []
        self._pending_bytes = 0

    def _add_own(self, new: NewEvent) -> None:
        last = self._log.last_entry(new.stream)
        place = self._offset + 1, self._time, new.stream, 1 if last is None else last.version + 1
        salt = os.urandom(SALT_BYTES).hex()
        self._add_event(lines.Event(*place, new.type, 1, None, {}, tag(new.data), salt, ""))
        self._flush()

    def _conclude(self) -> None:
        """Explain the holes whose removal is not in the export, and check the whole."""
        self._flush()
        reason = "damage" if self._report.lost else "removed after the point of this copy"
        unexplained = self._unexplained
        if self._is_extract:
            self._add_own(NewEvent(EXTRACT_STREAM, EXTRACTED))
            reason = "not in the extract"
            # A restore believes a gap only if there was a pruning.
            gaps, omitted = self._gap_offsets, unexplained[ERASED]
            unexplained[PRUNED].extend(filter(gaps.__contains__, omitted))
            unexplained[ERASED] = array("q", filterfalse(gaps.__contains__, omitted))
        for type, offsets in unexplained.items():
            for start in range(0, len(offsets), _OFFSETS_PER_EXPLANATION):
                page = offsets[start : start + _OFFSETS_PER_EXPLANATION]
                self._add_own(explanation(type, page, reason))
        report = verify(self._log, None, [], walk.no_progress, is_being_filled=True)
        if report.is_mendable and self._accept_loss:
            repair(self._log)
            report = verify(self._log, None, [], walk.no_progress, is_being_filled=True)
        if not report.ok:
            advice = "If its store was damaged, try --accept-loss." * report.is_mendable
            raise InvalidInputError(
                f"The export is no whole log: {report.problem}. {advice}".strip()
            )
