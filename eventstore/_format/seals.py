"""Seals, which let a replay check 64 records with one BLAKE3 instead of 128.

The last record of each run of 64 ends with a hash of the whole run, made when all of it was found
sound. A seal is only a short cut: where it is absent or does not match, as after a removal, each
record is checked alone. ``verify`` never takes the short cut.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from blake3 import blake3

from eventstore._errors import CorruptionError
from eventstore._format.records import (
    SEAL_BYTES,
    SEALED,
    Body,
    decode_bodies,
    is_hole,
    offset_key,
    open_record,
    previous_hash_of,
)
from eventstore.backends import LOG, Item, Reader

_RUN = 64


def seal(txn: Reader, sound: list[bytes], records: list[Item]) -> None:
    """Put a seal on each of the new ``records`` that ends a run.

    ``sound`` holds those just before them that need no check, and is brought up to date.
    """
    first = int.from_bytes(records[0][0])
    for n, (key, record) in enumerate(records):
        if (first + n) % _RUN:
            sound.append(record)
            continue
        start = first + n + 1 - _RUN
        run = _sound_records(txn, range(start, first + n - len(sound))) + sound
        if len(run) == _RUN - 1:
            record = bytes([record[0] | SEALED]) + record[1:]
            records[n] = key, record + blake3(b"".join([*run, record])).digest(SEAL_BYTES)
        sound.clear()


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


def open_records(offsets: list[int], records: Sequence[bytes]) -> Iterator[tuple[Body, bytes]]:
    """``open_record`` for each that is no hole, when it is asked for."""
    n = 0
    while n < len(offsets):
        if offsets[n] % _RUN == 1 and _is_sealed(run := records[n : n + _RUN]):
            bodies = decode_bodies(offsets[n : n + _RUN - 1], run[:-1])
            yield from zip(bodies, map(previous_hash_of, run[1:]), strict=True)
            n += _RUN - 1  # the last is opened alone: each of the others has its hash in the next
        if not is_hole(records[n]):
            yield open_record(offsets[n], records[n])
        n += 1


def _is_sealed(run: Sequence[bytes]) -> bool:
    if len(run) < _RUN or run[-1][:1] < bytes([SEALED]):
        return False
    return blake3(b"".join(run)[:-SEAL_BYTES]).digest(SEAL_BYTES) == run[-1][-SEAL_BYTES:]
