"""LMDB's meta pages and its list of free pages: damage to them is found, and nothing else is."""

import contextlib
import multiprocessing
import os
import random
import shutil
import time
from pathlib import Path

import lmdb
import pytest

import eventstore
from eventstore import NewEvent
from support.faults.children import Child, scratch
from support.faults.damage import (
    COMMIT_ID,
    LAST_PAGE,
    PAGE,
    data_file,
    free_list,
    meta_pages,
    with_last_id_lowered,
    word,
    write_on,
)


@pytest.fixture
def path():
    with scratch() as folder:
        yield Path(folder, "store")


def verdict(path):
    try:
        with eventstore.open(path, readonly=True) as store:
            return "passed" if store.verify().ok else "reported"
    except eventstore.CorruptionError:
        return "refused"


def verdict_with(path, place, mask):
    with data_file(path).open("r+b", buffering=0) as file:
        byte = os.pread(file.fileno(), 1, place)
        os.pwrite(file.fileno(), bytes([byte[0] ^ mask]), place)
        found = verdict(path)
        os.pwrite(file.fileno(), byte, place)
    return found


@pytest.mark.parametrize("size_bytes", [1, 20_000], ids=["in free pages", "at the file's end"])
def test_every_flipped_bit_of_a_commits_id_is_found(path, size_bytes):
    """On opening, but for the one that leaves just what a failed commit does."""
    doubts = 0
    for _ in range(8):
        with eventstore.open(path) as store:
            store.append("user", "T", os.urandom(size_bytes))
        content = data_file(path).read_bytes()
        older, newer = meta_pages(content)
        has_grown = word(content, newer + LAST_PAGE) > word(content, older + LAST_PAGE)
        for page in (older, newer):
            for bit in range(64):
                is_lowered_by_two = bit == 1 and content[page + COMMIT_ID] & 2
                is_doubtful = page == newer and is_lowered_by_two and not has_grown
                found = verdict_with(path, page + COMMIT_ID + bit // 8, 1 << bit % 8)
                assert found == ("reported" if is_doubtful else "refused"), (page, bit)
                doubts += bool(is_doubtful)
    assert verdict(path) == "passed"
    assert bool(doubts) == (size_bytes == 1)


def test_opening_a_store_with_a_wrong_id_changes_nothing(path):
    with eventstore.open(path) as store:
        for _ in range(12):
            store.append("user", "T")
    content = bytearray(data_file(path).read_bytes())
    content[meta_pages(content)[1] + COMMIT_ID] -= 4
    data_file(path).write_bytes(content)
    for readonly in (True, False):
        with pytest.raises(eventstore.CorruptionError, match="meta pages"):
            eventstore.open(path, readonly=readonly)
        assert data_file(path).read_bytes() == content


def test_after_the_next_write_only_a_fingerprint_shows_that_one(path, caplog):
    with eventstore.open(path) as store:
        for _ in range(12):
            store.append("user", "T")
        fingerprint = store.fingerprint()
    data_file(path).write_bytes(with_last_id_lowered(data_file(path).read_bytes()))
    with eventstore.open(path) as store:
        assert "the last commit is undone" in store.verify().problem
        with pytest.raises(eventstore.CorruptionError):
            store.backup(path.with_name("backup"))
        with pytest.raises(eventstore.CorruptionError):
            store.compact()
        assert "recovered" not in caplog.text
        assert store.append("user", "T").offset == 12
        assert "a commit that did not take effect" in caplog.text
        assert (store.verify().ok, store.verify(fingerprint).ok) == (True, False)


def test_every_flipped_bit_in_the_numbers_of_free_pages_is_reported(path):
    write_on(path)
    places = [place for words in free_list(data_file(path).read_bytes()) for place in words[1:]]
    assert len(places) > 10
    for place in places:
        assert {verdict_with(path, place, 1 << bit) for bit in range(8)} == {"reported"}


def test_compaction_mends_a_page_that_is_both_free_and_in_use(path):
    told = [event for batch in write_on(path) for event in batch]
    content = bytearray(data_file(path).read_bytes())
    place = free_list(content)[0][2]
    content[place : place + 8] = content[meta_pages(content)[1] + LAST_PAGE - 8 :][:8]  # the root
    data_file(path).write_bytes(content)
    with eventstore.open(path) as store:
        assert "a write could destroy it" in store.verify().problem
        store.compact()
        assert (list(store.read()), store.verify().ok) == (told, True)


@pytest.mark.parametrize("commits", [0, 1, 2, 7])
def test_new_and_copied_files_raise_no_alarm(path, commits):
    with eventstore.open(path) as store:
        for _ in range(commits):
            store.append("user", "T")
        store.backup(path.with_name("backup"))
    assert verdict(path) == verdict(path.with_name("backup")) == "passed"
    for compact in (False, True):
        copy = shutil.copytree(path, path.with_name(f"copy-{compact}"))
        (file := data_file(copy)).unlink()
        with lmdb.open(str(data_file(path).parent), readonly=True, lib_version=0) as environment:
            environment.copy(str(file.parent), compact=compact)
        for _ in range(3):
            assert verdict(copy) == "passed"
            with eventstore.open(copy) as store:
                store.append("user", "T")


def test_long_and_many_lists_of_free_pages_raise_no_alarm(path):
    rng = random.Random(0)

    def churn(commits):
        with eventstore.open(path) as store:
            for _ in range(commits):
                name, size_bytes = f"s{rng.randrange(4)}", rng.choice([10, 1500, 9000, 200_000])
                store.append_many(NewEvent(name, "T", rng.randbytes(size_bytes)) for _ in range(3))
                if rng.random() < 0.1:
                    store.erase(name)

    churn(1)
    with Child(lambda: (time.sleep(0.1), churn(200))) as writer:
        reader = lmdb.open(str(data_file(path).parent), readonly=True, lib_version=0)
        with reader, reader.begin():  # which keeps every list from being used
            writer.result()
    for _ in range(10):
        assert verdict(path) == "passed"
        churn(15)


def test_commits_and_compactions_of_another_process_raise_no_alarm(path):
    def write():
        with eventstore.open(path) as store:
            while True:
                offset = store.append("user", "T").offset
                if offset % 500 == 0:
                    store.compact()

    eventstore.open(path).close()
    with Child(write):
        heads, until = set(), time.monotonic() + 1
        while time.monotonic() < until or len(heads) < 50:
            with eventstore.open(path, readonly=True) as store:
                heads.add(store.head)
                assert len(heads) % 10 or store.verify().ok


@pytest.mark.parametrize("is_open_already", [False, True])
def test_a_meta_page_that_is_being_written_raises_no_alarm(path, is_open_already):
    """The writer is held up with its id half written, so a second look shows the same."""

    def write_slowly():
        with data_file(path).open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), b"\x01", PAGE + COMMIT_ID + 1)
            is_torn.set()
            time.sleep(0.3)
            os.pwrite(file.fileno(), b"\x00", PAGE + COMMIT_ID + 1)

    def hold():
        may_write.wait()
        with eventstore.open(path) as store:
            store.atomically(write_slowly)

    write_on(path)
    may_write, is_torn = multiprocessing.Event(), multiprocessing.Event()
    with Child(hold), contextlib.ExitStack() as stack:
        if is_open_already:
            stack.enter_context(eventstore.open(path, readonly=True))
        may_write.set()
        assert is_torn.wait(60)
        assert verdict(path) == "passed"
