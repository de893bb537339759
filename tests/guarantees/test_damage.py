"""Flipped bits, truncations and zeroed pages. ``tools/long-run`` tries a thousand."""

import contextlib

import pytest

import eventstore
from eventstore import NewEvent
from support.cli import run
from support.faults import damage
from support.faults.children import fresh, scratch


def test_damaged_files():
    with scratch() as folder:
        outcomes = fresh(damage.damage_files, folder, list(range(100)))
    assert sum(verdict == "reported it" for _, verdict, _ in outcomes) > 30
    assert sum(verdict == "passed" for _, verdict, _ in outcomes) > 10


def overwrite(path, old, new):
    file = damage.data_file(path)
    content = file.read_bytes()
    assert old in content
    file.write_bytes(content.replace(old, new))


def test_a_changed_value_is_never_returned(path):
    with eventstore.open(path) as store:
        store.append("account", "Paid", "one hundred")
    overwrite(path, b"one hundred", b"two hundred")
    with eventstore.open(path) as store, pytest.raises(eventstore.CorruptionError):
        store.last("account")


def test_a_row_that_damage_hides_is_reported_and_not_compacted_away(path, tmp_path):
    """Nothing else names a consumer, so only LMDB's own count can miss it."""
    with eventstore.open(path) as store:
        store.append("user", "T")
        store.subscribe(consumer="mailer")
        store.compact()
    file = damage.data_file(path)
    content = bytearray(file.read_bytes())
    page = content.rindex(b"mailer") // damage.PAGE * damage.PAGE
    content[page + 16 : page + 20] = content[page + 18 : page + 22]  # the first of three nodes goes
    content[page + 12] -= 2
    file.write_bytes(content)
    with eventstore.open(path) as store:
        assert store.consumers() == {}
        assert f"page {page // damage.PAGE} is unsound" in store.verify().problem
        for copy in (store.compact, lambda: store.backup(tmp_path / "backup")):
            with pytest.raises(eventstore.CorruptionError, match="3 keys shows 2"):
                copy()
    assert "Lost" in run(path, "export", status=1).stderr


def test_a_damaged_last_key_is_no_head_and_stops_no_export(path):
    with eventstore.open(path) as store:
        store.append_many(NewEvent("user", "T", n) for n in range(3))
    overwrite(path, (3).to_bytes(8) + b"\x01", (3 + (1 << 40)).to_bytes(8) + b"\x01")
    with eventstore.open(path) as store, contextlib.suppress(eventstore.CorruptionError):
        pytest.fail(f"the head is given as {store.head}")
    assert "2 events exported" in run(path, "export", status=1).stderr
