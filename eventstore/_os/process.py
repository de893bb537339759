"""What must happen when the process forks or exits. No other module registers such hooks."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from types import MethodType

Hook = Callable[[], object]


class Hooks:
    """Functions, and bound methods. A method does not keep its object alive, and goes with it."""

    def __init__(self) -> None:
        self._hooks: dict[object, Callable[[], Hook | None]] = {}

    def add(self, hook: Hook) -> None:
        if isinstance(hook, MethodType):
            key = id(hook.__self__), hook.__func__
            self._hooks[key] = weakref.WeakMethod(hook, lambda _: self._hooks.pop(key, None))
        else:
            self._hooks[hook] = lambda: hook

    def run(self) -> None:
        """The newest first. One that fails does not keep the others from running."""
        with ExitStack() as calls:
            for reference in self._hooks.copy().values():
                if (hook := reference()) is not None:
                    calls.callback(hook)


_in_child, _at_exit = Hooks(), Hooks()
_hooked_pids: set[int] = set()


def after_fork(hook: Hook) -> None:
    """Call a function in each forked child; a bound method, for as long as its object lives.

    A child has one thread. The hook replaces the locks that others may have held, and forgets the
    work that the parent will do.
    """
    _in_child.add(hook)


def around_fork(before: Hook, in_parent: Hook, in_child: Hook) -> None:
    """For state that must be brought to rest before a fork. These hooks stay for good."""
    if sys.platform != "win32":
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def at_exit(hook: Hook) -> None:
    """Call a function as the process exits; a bound method, if its object still lives.

    It also runs in ``multiprocessing``'s children. It may be called more than once.
    """
    _at_exit.add(hook)
    if os.getpid() not in _hooked_pids:
        _hooked_pids.add(os.getpid())
        atexit.register(_at_exit.run)  # the last runs first: before temporary stores are deleted
        if workers := sys.modules.get("multiprocessing.util"):  # whose children skip atexit
            workers.Finalize(None, _at_exit.run, exitpriority=100)


def finalize(owner: object, clean_up: Hook) -> Hook:
    """Clean up once: when the result is called, ``owner`` is dropped, or the process exits.

    A forked child leaves it to its parent.
    """
    pid = os.getpid()
    return weakref.finalize(owner, lambda: os.getpid() == pid and clean_up())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_in_child.run)
atexit.register(_at_exit.run)  # for what the program's own exit handlers have left to do
