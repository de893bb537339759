"""Run checksums, which let a replay check 64 records with one BLAKE3 instead of 128.

A run is the 64 records up to an offset that is a multiple of 64. Its last record ends with a hash
of the whole run, made when all of it was found sound. That is only a short cut: where the checksum
is absent or does not match, as after a removal, each record is checked alone. ``verify`` never
takes the short cut.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from blake3 import blake3

from eventstore._errors import CorruptionError
from eventstore._format.records import (
    HAS_RUN_CHECKSUM,
    RUN_CHECKSUM_BYTES,
    Body,
    decode_bodies,
    is_hole,
    open_record,
    previous_hash_of,
)

_RUN = 64


def add_run_checksums(
    records: list[tuple[bytes, bytes]], sound: list[bytes], fetch: Callable[[range], list[bytes]]
) -> None:
    """Put a checksum on each of the new ``records`` that ends a run.

    ``sound`` holds those just before them that need no check, and is brought up to date. ``fetch``
    gives the stored records at earlier offsets.
    """
    first = int.from_bytes(records[0][0])
    for n, (key, record) in enumerate(records):
        if (first + n) % _RUN:
            sound.append(record)
            continue
        start = first + n + 1 - _RUN
        run = _sound_records(fetch, range(start, first + n - len(sound))) + sound
        if len(run) == _RUN - 1:
            record = bytes([record[0] | HAS_RUN_CHECKSUM]) + record[1:]
            records[n] = key, record + blake3(b"".join([*run, record])).digest(RUN_CHECKSUM_BYTES)
        sound.clear()


def _sound_records(fetch: Callable[[range], list[bytes]], offsets: range) -> list[bytes]:
    """All of them, or none."""
    records = fetch(offsets) if offsets else []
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
        if offsets[n] % _RUN == 1 and _matches_its_checksum(run := records[n : n + _RUN]):
            bodies = decode_bodies(offsets[n : n + _RUN - 1], run[:-1])
            yield from zip(bodies, map(previous_hash_of, run[1:]), strict=True)
            n += _RUN - 1  # the last is opened alone: each of the others has its hash in the next
        if not is_hole(records[n]):
            yield open_record(offsets[n], records[n])
        n += 1


def _matches_its_checksum(run: Sequence[bytes]) -> bool:
    if len(run) < _RUN or run[-1][:1] < bytes([HAS_RUN_CHECKSUM]):
        return False
    return (
        blake3(b"".join(run)[:-RUN_CHECKSUM_BYTES]).digest(RUN_CHECKSUM_BYTES)
        == run[-1][-RUN_CHECKSUM_BYTES:]
    )
