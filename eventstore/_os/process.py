"""What must happen when the process forks or exits. No other module registers such hooks."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from types import MethodType
from typing import Any, cast

Hook = Callable[[], object]


class _Hooks:
    """Bound methods, each kept for as long as its object lives."""

    def __init__(self) -> None:
        self._by_owner: weakref.WeakKeyDictionary[object, Callable[[Any], object]]
        self._by_owner = weakref.WeakKeyDictionary()

    def add(self, method: Hook) -> None:
        bound = cast(MethodType, method)
        self._by_owner[bound.__self__] = bound.__func__

    def run(self) -> None:
        """The newest first. One that fails does not keep the others from running."""
        with ExitStack() as calls:
            for reference in self._by_owner.keyrefs():
                if (owner := reference()) is not None:
                    calls.callback(self._by_owner[owner], owner)


_in_child, _at_exit = _Hooks(), _Hooks()
_hooked_pids: set[int] = set()


def after_fork(method: Hook) -> None:
    """Call a bound method in each forked child, for as long as its object lives.

    A child has one thread. The method replaces the locks that others may have held, and forgets
    the work that the parent will do. An object has one such method.
    """
    _in_child.add(method)


def around_fork(before: Hook, in_parent: Hook, in_child: Hook) -> None:
    """For state that must be brought to rest before a fork. These hooks stay for good."""
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def at_exit(method: Hook) -> None:
    """Call a bound method as the process exits, if its object still lives.

    It also runs in ``multiprocessing``'s children, and before temporary stores are deleted.
    """
    _at_exit.add(method)
    atexit.unregister(_at_exit.run)  # the last to be registered runs first
    atexit.register(_at_exit.run)
    workers = sys.modules.get("multiprocessing.util")  # whose children skip atexit
    if workers and os.getpid() not in _hooked_pids:
        _hooked_pids.add(os.getpid())
        workers.Finalize(None, _at_exit.run, exitpriority=100)


def finalize(owner: object, clean_up: Hook) -> Hook:
    """Clean up once: when the result is called, ``owner`` is dropped, or the process exits.

    A forked child leaves it to its parent.
    """
    pid = os.getpid()
    return weakref.finalize(owner, lambda: os.getpid() == pid and clean_up())


os.register_at_fork(after_in_child=_in_child.run)
