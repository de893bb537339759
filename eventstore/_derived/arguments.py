"""Telling apart two instances of one projection, such as ``Count("ana")`` and ``Count("bo")``.

They have the same name and version, and must not share what they derive. So an instance's
attributes are part of its identity. An argument can also be given to a function that makes the
class, or by a subclass that keeps its base's name, and those count too. The exception is whatever
the projection itself changes while it runs, such as a counter: that is no argument, and it counts
as it was before the first run.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from types import FunctionType
from typing import Any

from blake3 import blake3

from eventstore._derived.identity import Identity
from eventstore._format.values import encode
from eventstore._projection import Derived

_DECLARED = {*Derived.__annotations__, "snapshot_every"}

Digests = dict[str, str | None]

_scratch: dict[int, Digests] = {}  # by the id of a live instance or class


class Arguments:
    def __init__(self, derived: Derived) -> None:
        self._derived = derived
        self._found = self._look()
        digests = self._found | _scratch.get(id(type(derived)), {}) | _scratch.get(id(derived), {})
        present = sorted(item for item in digests.items() if item[1] is not None)
        self.digest = blake3(encode(present)).digest(16) if present else b""

    def _look(self) -> Digests:
        if self._derived.name.startswith("$"):  # ours put all that matters into their names
            return {}
        cls, own = type(self._derived), _attributes(self._derived)
        found = own | _of_classes(cls, is_named="name" in own)
        return {
            name: Identity(it, cls).digest for name, it in found.items() if name not in _DECLARED
        }

    def note_changes(self) -> None:
        """Call it after the projection's code has run."""
        now = self._look()
        for name in now.keys() | self._found.keys():
            if now.get(name) != self._found.get(name):
                owner = type(self._derived) if "." in name else self._derived
                if (key := id(owner)) not in _scratch:
                    weakref.finalize(owner, _scratch.pop, key, None)
                _scratch.setdefault(key, {}).setdefault(name, self._found.get(name))


def _attributes(derived: Derived) -> dict[str, Any]:
    state: Any = object.__getstate__(derived)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {**(own or {}), **(slots or {})}


def _of_classes(cls: type, *, is_named: bool) -> dict[str, Any]:
    """What its classes were given, under names with a dot."""
    found: dict[str, Any] = {}
    for place, each in enumerate(cls.__mro__):
        members = {name: it for name, it in vars(each).items() if name not in _DECLARED}
        is_named = is_named or "name" in vars(each)
        is_made = "<locals>" in each.__qualname__ or not is_named
        for name, member in members.items() if is_made else ():
            if isinstance(member, FunctionType) and not name.startswith("__annotate"):
                found[f"{place}.{name}"] = None if is_named else each.__qualname__
                found |= {f"{place}.{name}.{n}": it for n, it in _captured(member).items()}
            elif (
                not name.startswith("__") and name != "_abc_impl" and not hasattr(member, "__get__")
            ):
                found[f"{place}.{name}"] = member
    return {name: value for name, value in found.items() if value is not None}


def _captured(method: FunctionType) -> dict[str, Any]:
    found = {"defaults": method.__defaults__, "keyword defaults": method.__kwdefaults__}
    for name, cell in zip(method.__code__.co_freevars, method.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = None if name == "__class__" else cell.cell_contents
    return found
