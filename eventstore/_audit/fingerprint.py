"""Fingerprints, and what they tell of two copies of a log.

A hash covers all that came before it, and a hole keeps its digest. So a log that has a given hash
at a given offset has that whole past, but for what it says it removed.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from eventstore._audit import walk
from eventstore._errors import InvalidInputError
from eventstore._format.names import REMOVALS_STREAM, StreamFilter
from eventstore._format.records import FIRST_HASH, chain, is_hole, open_hole, open_record
from eventstore._log import streams
from eventstore._log.log import Log
from eventstore._log.tables import batches, records_at
from eventstore._removal.explanations import ERASED, erased, extracted_at
from eventstore.backends import Reader

_FORM = re.compile(r"[\s\ufeff]*([0-9]{1,18}):([0-9a-fA-F]{64})\s*")


class Fingerprint(NamedTuple):
    offset: int
    hash: bytes

    def __str__(self) -> str:
        return f"{self.offset}:{self.hash.hex()}"

    @classmethod
    def parse(cls, text: str) -> Fingerprint:
        if not isinstance(text, str) or (found := _FORM.fullmatch(text)) is None:
            raise InvalidInputError(
                f"{text!r:.100} is not a fingerprint, which is an offset, a colon and 64 hex "
                "digits. Give the whole line that `eventstore fingerprint` printed."
            )
        return cls(int(found[1]), bytes.fromhex(found[2]))

    @classmethod
    def of(cls, log: Log) -> Fingerprint:
        head = log.head()
        return cls(head, hash_at(log, head))

    def is_in(self, log: Log) -> bool:
        return self.offset <= log.head() and hash_at(log, self.offset) == self.hash


def hash_at(log: Log, offset: int) -> bytes:
    """At a hole, it is worked out from the last event before."""

    def last_known(txn: Reader) -> Fingerprint:
        for page in batches(range(offset, 0, -1), 1):
            for earlier, record in zip(page, records_at(txn, page), strict=True):
                if not is_hole(record):
                    return Fingerprint(earlier, open_record(earlier, record)[1])
        return Fingerprint(0, FIRST_HASH)

    def work_out(txn: Reader) -> bytes:
        known, own_hash = last_known(txn)
        for span in walk.spans(known, offset):
            for later, record in zip(span, records_at(txn, span), strict=True):
                own_hash = chain(own_hash, open_hole(later, record).digest)
        return own_hash

    return log.read(work_out)


def as_copied(copy: Log) -> Fingerprint:
    """The head of a copy, before the erasures at its end, which may have been made in it alone."""
    newest_first = copy.events(
        StreamFilter(prefixes=("",)), 0, copy.head(), reverse=True, with_data=False
    )
    offset = copy.head()
    for event in newest_first:
        if (event.offset, event.stream, event.type) != (offset, REMOVALS_STREAM, ERASED):
            break
        offset -= 1
    return Fingerprint(offset, hash_at(copy, offset))


def erased_since(log: Log, copy: Log) -> set[int]:
    then = as_copied(copy)
    if extracted_at(copy) not in (None, extracted_at(log)):
        raise InvalidInputError(
            f"The store at {copy.backend.location} is an extract, and lacks most of the past. "
            "Give a backup or an archive."
        )
    if not then.is_in(log):
        raise InvalidInputError(
            f"The store at {copy.backend.location} is not an earlier copy of this log. "
            "Give a backup or an archive of it that nothing was written to."
        )
    runs = erased(log, then.offset, log.head())
    offsets = {n for run in runs for n in range(run.start, min(run.stop, then.offset + 1))}
    # No removal lists what was pruned before its stream was erased. But pruning leaves a gap.
    for name in streams.names(copy):
        if log.last_entry(name, then.offset) is None:
            offsets.update(streams.offsets(copy, name, until=then.offset))
    return offsets
