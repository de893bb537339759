"""Ctrl-C, and signal handlers that use the store, at every point where Python can run them.

Those are the start of each Python function and the return from each call to C. A profile function
is told of both, and what it raises is raised there.
"""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import eventstore
from eventstore import NewEvent
from eventstore._log import group_commit as _group
from eventstore.backends.lmdb import environment as _environment
from support.faults.children import Child, forked, scratch


@pytest.fixture
def path():
    with scratch() as folder:
        yield folder


def append_pair(store):
    return store.append_many([NewEvent("pair", "T"), NewEvent("pair", "T")])


def drop_files(store):
    """As a fork or a full map does. It waits for every thread that is in a transaction."""
    backend = store._log.backend
    backend.close_environment()


CALLS = {
    "append": append_pair,
    "atomically": lambda store: store.atomically(lambda: append_pair(store)),
    "read": lambda store: store.last("pair"),
    "wait": lambda store: store.wait(1 << 40, timeout=0.001),
    "reopen": lambda store: (drop_files(store), store.last("pair"), append_pair(store)),
}


def is_interrupted_at(point, handler, call):
    points = itertools.count()

    def watch(frame, event, argument):
        if event in ("call", "c_return") and next(points) == point:
            handler()

    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(None)
    return next(points) > point


def at_every_point(path, call, handler):
    """Each time, another thread appends meanwhile, and must get on afterwards."""
    _group._RECHECK_SECONDS = 0.01
    _environment.close_on_exec = lambda path: None  # many points that are all alike
    store, other, told, kept = eventstore.open(path), ThreadPoolExecutor(1), [], []

    def handle():
        told.append(other.submit(append_pair, store))
        time.sleep(0.0003)
        handler(store, told)

    for point in itertools.count():
        append_pair(store)
        try:
            if not is_interrupted_at(point, handle, lambda: CALLS[call](store)):
                break
        except KeyboardInterrupt as interrupt:
            kept = [interrupt]  # with its frames, as an interactive session keeps it
        other.submit(drop_files, store).result(timeout=20)
        other.submit(append_pair, store).result(timeout=20)
    events = list(store.read())
    for answer in told:
        for event in answer if isinstance(answer, list) else answer.result():
            assert events[event.offset - 1] == event
    assert len(events) % 2 == 0
    assert store.verify().ok
    return point, bool(kept)


def ctrl_c(store, told):
    raise KeyboardInterrupt


def read_and_write(store, told):
    with contextlib.suppress(eventstore.EventStoreError):
        store.last("pair")
    with contextlib.suppress(eventstore.EventStoreError):
        told.append(append_pair(store))
    with contextlib.suppress(eventstore.EventStoreError):
        told.append(store.atomically(lambda: append_pair(store)))


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_at_any_point_leaves_the_store_usable(path, call):
    points, was_raised = forked(at_every_point, path, call, ctrl_c)
    assert points > 30
    assert was_raised


@pytest.mark.parametrize("call", CALLS)
def test_a_signal_handler_is_served_or_refused_at_any_point(path, call):
    assert forked(at_every_point, path, call, read_and_write)[0] > 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "handler"),
    [
        ("atomically", ctrl_c),
        ("read", ctrl_c),
        ("append", read_and_write),
        ("reopen", read_and_write),
    ],
)
def test_the_same_holds_on_sqlite(path, call, handler):
    assert forked(at_every_point, f"sqlite:///{path}/store.db", call, handler)[0] > 30


def test_ctrl_c_ends_a_wait_for_the_write_lock(store):
    def wait_for_the_lock():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        assert store.wait(0, timeout=60)
        os.read(is_held, 1)
        threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            store.append("interrupted", "T")

    def hold():
        os.write(tell, b".")
        child.result(timeout_seconds=10)

    is_held, tell = os.pipe()
    with open(is_held), open(tell, "w"), Child(wait_for_the_lock) as child:
        store.append("first", "T")
        store.atomically(hold)
    assert store.streams() == ["first"]


def test_a_signal_handler_may_close_the_store(path):
    def is_closed_at(point):
        store, told, is_closed = eventstore.open(path), [], True
        with contextlib.suppress(eventstore.StoreClosedError):
            is_closed = is_interrupted_at(
                point, store.close, lambda: told.extend(append_pair(store))
            )
        with eventstore.open(path) as again:
            assert list(again.events_at(event.offset for event in told)) == told
        return is_closed

    assert forked(lambda: next(itertools.filterfalse(is_closed_at, itertools.count()))) > 30
