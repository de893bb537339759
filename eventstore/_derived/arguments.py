"""Telling apart two instances of one projection, such as ``Count("ana")`` and ``Count("bo")``.

They have the same name and version, and must not share what they derive. So an instance's
attributes are part of its identity. The exception is an attribute that the projection itself
changes while it runs, such as a counter: that is no argument, and it counts as it was before the
first run.
"""

from __future__ import annotations

import io
import weakref
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from blake3 import blake3

from eventstore._errors import EventStoreError
from eventstore._format.values import encode
from eventstore._projection import Derived

_DECLARED = {*Derived.__annotations__, "snapshot_every"}

Digests = dict[str, bytes | None]

_scratch: dict[int, Digests] = {}  # by the id of a live instance


class Arguments:
    def __init__(self, derived: Derived) -> None:
        self._derived = derived
        self._found = self._look()
        digests = self._found | _scratch.get(id(derived), {})
        present = sorted(item for item in digests.items() if item[1] is not None)
        self.digest = blake3(encode(present)).digest(16) if present else b""

    def _look(self) -> Digests:
        if self._derived.name.startswith("$"):  # ours put all that matters into their names
            return {}
        return {name: _digest(value) for name, value in _attributes(self._derived).items()}

    def note_changes(self) -> None:
        """Call it after the projection's code has run."""
        now, key = self._look(), id(self._derived)
        for name in now.keys() | self._found.keys():
            if now.get(name) != self._found.get(name):
                if key not in _scratch:
                    weakref.finalize(self._derived, _scratch.pop, key, None)
                _scratch.setdefault(key, {}).setdefault(name, self._found.get(name))


def _attributes(derived: Derived) -> dict[str, Any]:
    """The instance's own, and the data of the subclasses that have inherited its name."""
    state: Any = object.__getstate__(derived)
    own, slots = state if isinstance(state, tuple) else (state, None)
    found = {**(own or {}), **(slots or {})}
    for cls in () if "name" in found else type(derived).__mro__:
        if "name" in vars(cls):
            break
        data = {n: it for n, it in vars(cls).items() if n[0] != "_" and not hasattr(it, "__get__")}
        found = data | found
    return {name: value for name, value in found.items() if name not in _DECLARED}


def _digest(value: Any) -> bytes:
    with suppress(EventStoreError):
        return blake3(type(value).__qualname__.encode() + encode(value)).digest(16)
    return blake3(_spell(value)).digest(16)


def _spell(value: Any) -> bytes:
    """Any object as bytes, which are only hashed. Nothing is ever loaded from them."""
    import pickle

    class Speller(pickle.Pickler):
        def persistent_id(self, it: Any) -> Any:
            if isinstance(it, type):
                return it.__qualname__
            if isinstance(it, set | frozenset):
                return sorted(map(_digest, it))
            if isinstance(it, CodeType):
                return it.co_code, it.co_consts, it.co_names
            if isinstance(it, FunctionType) and id(it) not in functions:
                functions.add(id(it))
                captured = [cell.cell_contents for cell in it.__closure__ or ()]
                return it.__code__, it.__defaults__, it.__kwdefaults__, captured
            return it.__qualname__ if isinstance(it, FunctionType) else None

        def reducer_override(self, it: Any) -> Any:
            try:
                return it.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            except Exception:  # a lock or a connection, on which no result may depend
                return str, (type(it).__qualname__,)

    functions: set[int] = set()
    try:
        Speller(file := io.BytesIO()).dump(value)
    except Exception:
        return repr(value).encode(errors="replace")
    return file.getvalue()
