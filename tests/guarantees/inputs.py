"""Input that is nearly right, which gets further into a parser than noise does."""

import json
import signal
from contextlib import contextmanager, suppress

import msgspec
import pytest
from hypothesis import strategies as st
from msgspec.msgpack import Ext

from eventstore import EventStoreError

PATIENCE_CPU_SECONDS = 10

texts = st.text(st.characters(), max_size=8) | st.sampled_from(["\0", "\ud800", "a:b", "$log/x"])
numbers = st.integers(-2, 20) | st.sampled_from([513, 2**31, 2**63 - 2, 2**63, 2**64 - 1, -(2**63)])
times = st.sampled_from(
    ["2026-01-02T03:04:05", "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"]
)
_scalars = st.none() | st.booleans() | numbers | st.floats() | times


def json_values(keys=texts):
    return st.recursive(
        _scalars | texts,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=6,
    )


_codes = st.integers(-1, 11)
packable = st.recursive(
    _scalars | st.text(max_size=4) | st.binary(max_size=22),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.dictionaries(numbers | st.text(max_size=2), inner, max_size=3),
        st.builds(Ext, _codes, inner.map(msgspec.msgpack.encode) | st.binary(max_size=16)),
    ),
    max_leaves=6,
)
packed = packable.map(msgspec.msgpack.encode)


@st.composite
def spliced(draw, original, insertions=None):
    """Bytes or text, with a few stretches replaced."""
    if insertions is None:
        insertions = st.binary(max_size=3) if isinstance(original, bytes) else texts
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(original)))
        end = start + draw(st.sampled_from([0, 1, 1, 2, 8, len(original)]))
        original = original[:start] + draw(insertions) + original[end:]
    return original


@st.composite
def altered(draw, original, replacements):
    """Nested lists and dicts, with one thing somewhere in them replaced or left out."""
    if not isinstance(original, list | dict) or not original or not draw(st.integers(0, 7)):
        return draw(replacements)
    copy = original.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 7)):
        copy[key] = draw(altered(copy[key], replacements))
    else:
        del copy[key]
    return copy


def json_files(original):
    reshaped = altered(original, json_values()).map(lambda value: json.dumps(value).encode())
    return reshaped | spliced(json.dumps(original, indent=1).encode())


@contextmanager
def result_or_our_error():
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("It hangs."))
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE_CPU_SECONDS)
    try:
        with suppress(EventStoreError):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


class _UndoError(Exception):
    pass


def try_and_undo(store, *steps):
    """Each step gives a result or our error. The store is then as before, for the next example."""

    def work():
        for step in steps:
            with result_or_our_error():
                step()
        raise _UndoError

    with suppress(_UndoError):
        store.atomically(work)
