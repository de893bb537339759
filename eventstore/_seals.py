"""Seals, which let a replay check 64 records with one BLAKE3 instead of 128.

The last record of each run of 64 ends with a hash of the whole run, made when all of it was found
sound. A seal is only a short cut: where it is absent or does not match, as after a removal, each
record is checked alone. ``verify`` never takes the short cut.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from blake3 import blake3

from eventstore._errors import CorruptionError
from eventstore._records import (
    SEAL_BYTES,
    SEALED,
    Body,
    decode_body,
    encoded_body,
    is_hole,
    offset_key,
    open_record,
    previous_hash_of,
)
from eventstore.backends import LOG, Item, Reader

_RUN = 64


def with_seals(txn: Reader, records: list[Item]) -> list[Item]:
    """The records that are about to be appended, with a seal on each that ends a run."""
    first = int.from_bytes(records[0][0])
    for last in range(-first % _RUN, len(records), _RUN):
        stored = _sound_records(txn, range(first + last + 1 - _RUN, first))
        run = [*stored, *[record for _, record in records[max(0, last + 1 - _RUN) : last + 1]]]
        if len(run) == _RUN and not any(map(is_hole, run)):
            run[-1] = bytes([run[-1][0] | SEALED]) + run[-1][1:]
            records[last] = records[last][0], run[-1] + blake3(b"".join(run)).digest(SEAL_BYTES)
    return records


def _sound_records(txn: Reader, offsets: range) -> list[bytes]:
    """All of them, or none."""
    found = txn.get_many(LOG, [*map(offset_key, offsets)]) if offsets else []
    records = [record or b"" for record in found]
    try:
        for offset, record in zip(offsets, records, strict=True):
            open_record(offset, record)
    except CorruptionError:
        return []
    return records


def open_records(
    offsets: Sequence[int], records: Sequence[bytes]
) -> Iterator[tuple[Body, bytes] | None]:
    """``open_record`` for each, or ``None`` for a hole."""
    vouched = 0
    for n, (offset, record) in enumerate(zip(offsets, records, strict=True), 1):
        if offset % _RUN == 1 and _is_sealed(records[n - 1 : n - 1 + _RUN]):
            vouched = n - 1 + _RUN
        if n < vouched:
            yield decode_body(offset, encoded_body(offset, record)), previous_hash_of(records[n])
        else:
            yield None if is_hole(record) else open_record(offset, record)


def _is_sealed(run: Sequence[bytes]) -> bool:
    if len(run) < _RUN or run[-1][:1] < bytes([SEALED]):
        return False
    return blake3(b"".join(run)[:-SEAL_BYTES]).digest(SEAL_BYTES) == run[-1][-SEAL_BYTES:]
