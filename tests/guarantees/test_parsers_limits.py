"""Nothing small can take all memory or time, and nobody else can read a store's files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

import eventstore
from guarantees.bombs import CASES, frame_of_zeros
from support.audit import furnish


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, "-m", "guarantees.bombs"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    return dict(map(json.loads, printed.splitlines()))


@pytest.mark.parametrize("name", CASES)
def test_it_ends_quickly_in_little_memory(outcomes, name):
    assert CASES[name][0] in outcomes[name]


@pytest.mark.parametrize("states_size", [True, False])
def test_the_frames_are_refused_for_their_size_alone(states_size):
    frame = frame_of_zeros(1 << 20, states_size=states_size)
    assert zstandard.decompress(frame[1:], 1 << 20) == bytes(1 << 20)


@pytest.fixture
def no_umask():
    previous = os.umask(0)
    yield
    os.umask(previous)


def test_a_store_and_its_copies_are_private_at_every_step(tmp_path, no_umask):
    modes = {}

    def look(*_):
        for file in tmp_path.rglob("*"):
            modes[file] = modes.get(file, 0) | file.stat().st_mode

    with furnish(eventstore.open(tmp_path / "store")) as store:
        store.compact(progress=look)
        store.backup(tmp_path / "backup", progress=look)
        store.append("more", "T")
        store.backup(tmp_path / "backup", progress=look)
        store.backup(tmp_path / "archive", archive=True, progress=look)
        with open(os.open(tmp_path / "export", os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
            store.export(file)
    eventstore.import_log(tmp_path / "export", tmp_path / "imported", progress=look)
    look()
    assert sum(file.name == "data.mdb" for file in modes) >= 5
    assert [file for file, mode in modes.items() if mode & 0o077] == []
