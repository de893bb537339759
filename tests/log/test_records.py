"""How records are stored: compressed if they are long, with a checksum for each run."""

import random

import pytest

import eventstore
from eventstore import CorruptionError, NewEvent
from eventstore._format import runs
from eventstore._format.records import HAS_RUN_CHECKSUM, offset_key
from eventstore.backends import LOG
from support.audit import change, table

WORDY = {"role": "assistant", "content": "again and again " * 25}


def fill(store, sizes):
    values = (WORDY if n % 7 == 0 else n for n in range(sum(sizes)))
    return [
        event
        for size in sizes
        for event in store.append_many(NewEvent("s", "T", next(values)) for _ in range(size))
    ]


def checksummed(store):
    return [
        int.from_bytes(key)
        for key, record in table(store, LOG).items()
        if record[0] & HAS_RUN_CHECKSUM
    ]


def flip(store, offset, position):
    record = bytearray(table(store, LOG)[offset_key(offset)])
    record[position] ^= 1
    change(store, LOG, {offset_key(offset): bytes(record)})


@pytest.mark.parametrize("sizes", [[200], [1] * 200, [63, 1, 64, 72], [10, 150, 40]])
def test_runs_get_checksums_however_they_were_appended(store, sizes, monkeypatch):
    events = fill(store, sizes)
    assert checksummed(store) == [64, 128, 192]
    assert list(store.read(reverse=True)) == events[::-1]

    alone, open_record = [], runs.open_record
    monkeypatch.setattr(runs, "open_record", lambda n, r: alone.append(n) or open_record(n, r))
    assert list(store.read()) == events
    assert not set(alone) & set(range(129, 192))


@pytest.mark.parametrize("offset", [129, 134, 191, 192])
def test_a_run_checksum_hides_no_damage(path, offset):
    with eventstore.open(path) as store:
        events = fill(store, [200])
        for position in range(len(table(store, LOG)[offset_key(offset)])):
            flip(store, offset, position)
            read = []
            try:
                read.extend(store.read())
            except CorruptionError as error:
                assert f"offset {offset}" in str(error)
                assert read == events[: offset - 1]
            else:  # the bit was in the checksum, or one that the compressed form does not use
                assert read == events
            flip(store, offset, position)


@pytest.mark.parametrize("by_another", [False, True])
def test_damage_gets_no_run_checksum(path, by_another):
    with eventstore.open(path) as store, eventstore.open(path) as other:
        fill(store, [60])
        flip(store, 2, -1)
        fill(other if by_another else store, [140])
        with pytest.raises(CorruptionError, match="offset 2 "):
            list(store.events_at(range(1, 201)))


def test_a_removal_leaves_the_rest_of_a_run_readable(store):
    events = fill(store, [250])
    store.erase(offsets=[130, 192, 200])
    events += fill(store, [10])
    assert list(store.read("s")) == [e for e in events if e.offset not in (130, 192, 200)]


def test_a_long_record_is_compressed_if_that_pays(store):
    noise = random.Random(0).randbytes(400)
    events = store.append_many([NewEvent("s", "T", WORDY), NewEvent("s", "T", noise)])
    wordy, noisy = table(store, LOG).values()
    assert len(wordy) < 200 and noise in noisy
    assert list(store.read()) == events


def test_damage_is_found_in_a_record_that_was_read_before(path):
    with eventstore.open(path) as store:
        event = store.append("s", "T", "value")
        assert store.last("s") == store.last("s") == event
        flip(store, 1, -1)
        with pytest.raises(CorruptionError):
            store.last("s")
