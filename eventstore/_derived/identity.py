"""A reducer or a fold's argument, as a hash that is the same in every process until it changes.

A snapshot is good only for the code that made it. A change that is missed gives a stale answer,
and a false alarm costs one replay, so the walk takes in all that it can reach: the bytecode, with
the functions and comprehensions inside it; defaults and captured variables; and the globals that it
names, be they constants, helpers or classes. It stops at other people's libraries, which count by
name. It leaves out what differs between two runs of one program: addresses, the order of a set,
file names and line numbers.
"""

from __future__ import annotations

import copyreg
import dis
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args, get_origin, get_type_hints

from blake3 import blake3

from eventstore._format.values import encode

_INSTALLED = f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}"
_MACHINERY = tuple(f"eventstore.{it}" for it in ("_store", "_cache", "_log", "_os", "backends"))
_FIELD_LISTS = "__dataclass_fields__", "__struct_defaults__", "__pydantic_fields__"
_LITERALS = frozenset({type(None), bool, float, complex, str, bytes})
_FLAT = frozenset({type(None), bool, int, float, str, bytes})


class Identity:
    """``digest`` stands for ``thing``, and ``names`` has all that its code mentions.

    Name a fold by it, and a snapshot is used only by the code that made it. A program may itself be
    installed, so the package that defines ``own`` is never a library.
    """

    def __init__(self, thing: object, own: object) -> None:
        self.names: set[str] = set()
        self._seen: dict[int, tuple[object, str]] = {}  # the object too, or its id could be reused
        own = own.func if isinstance(own, partial) else own
        self._package = _package_of(getattr(own, "__module__", None))
        try:
            self.digest = self._of(thing)
        except RecursionError:  # it cannot be told from another, so it shares with none
            self.digest = os.urandom(16).hex()

    def _of(self, thing: Any) -> str:
        if type(thing) in _LITERALS:
            return ascii(thing)
        if type(thing) is int:
            return hex(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "itself"
            parts = [self._of(part) for part in self._parts(thing)]
            if isinstance(thing, set | frozenset):
                parts.sort()
            text = f"{type(thing).__name__}({','.join(parts)})"
            self._seen[id(thing)] = thing, blake3(text.encode()).hexdigest(16)
        return self._seen[id(thing)][1]

    def _parts(self, thing: Any) -> Any:
        if type(thing) in (list, tuple, set, frozenset, dict):
            items = [*thing, *thing.values()] if type(thing) is dict else thing
            is_flat = _FLAT.issuperset(map(type, items))
            return [blake3(encode(items)).digest()] if is_flat else items
        if isinstance(thing, set | frozenset):
            return thing
        if _is_machinery(thing):
            return type(thing).__name__, getattr(thing, "location", None)
        if isinstance(thing, CodeType):
            shape = thing.co_argcount, thing.co_kwonlyargcount, thing.co_exceptiontable
            return thing.co_code, thing.co_consts, thing.co_names, shape
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if inspect.ismethod(thing):
            return thing.__func__, thing.__self__
        if isinstance(thing, ModuleType):
            return [thing.__name__]
        if isinstance(thing, property):
            return [thing.fget]
        if (origin := get_origin(thing)) is not None:
            return origin, get_args(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if wrapped := inspect.getattr_static(thing, "__wrapped__", None):  # as by functools.cache
            return [thing.__wrapped__ if inspect.ismemberdescriptor(wrapped) else wrapped]
        return type(thing), _state_of(thing)

    def _function(self, function: FunctionType) -> list[object]:
        code, namespace = function.__code__, function.__globals__
        used = sorted(set(_names_in(code)))
        self.names.update([code.co_name, *used])
        if self._is_library(module := namespace.get("__name__")):
            wrapped = getattr(function, "__wrapped__", None)
            return [module, code.co_qualname, wrapped or _captured(function)]
        read = _globals_read(code)
        outside = {name: namespace[name] for name in read if name in namespace}
        reached = [self._within(it, used) for it in (*_captured(function), *outside.values())]
        return [code, function.__defaults__, function.__kwdefaults__, reached]

    def _within(self, thing: object, names: list[str], outer: tuple[object, ...] = ()) -> object:
        """Of a module of the program's own, the attributes that the code may be asking for."""
        if not isinstance(thing, ModuleType) or self._is_library(thing.__name__) or thing in outer:
            return thing
        found = vars(thing)
        return {n: self._within(found[n], names, (*outer, thing)) for n in names if n in found}

    def _class(self, cls: type) -> list[object]:
        if self._is_library(cls.__module__):
            return [cls.__module__, cls.__qualname__]
        members = {
            name: member for name, member in vars(cls).items() if not _is_internal(name, member)
        }
        fields, hints = [getattr(cls, name, None) for name in _FIELD_LISTS], None
        with suppress(NameError, TypeError):
            hints = get_type_hints(cls, include_extras=True)
        return [cls.__name__, cls.__bases__, hints, fields, members]

    def _is_library(self, module: str | None) -> bool:
        package = _package_of(module)
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        if any(folder in file for folder in _INSTALLED):
            return package not in (self._package, "__main__")
        return package in sys.stdlib_module_names and (not file or file.startswith(_libraries()))


@cache
def _libraries() -> tuple[str, ...]:
    import sysconfig

    return tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))


def _is_machinery(thing: object) -> bool:
    """A store or a part of one. Its caches change all the time, and say nothing."""
    return type(thing).__module__.startswith(_MACHINERY)


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_internal(name: str, member: object) -> bool:
    """Python keeps a class's file, its line and several caches under such names."""
    if isinstance(member, FunctionType):
        return name.startswith("__annotate")  # from 3.14; it captures all of those
    return name.startswith("_") and (name.endswith("_") or name == "_abc_impl")


def _captured(function: FunctionType) -> list[object]:
    assigned = _operands(function.__code__, "STORE_DEREF")
    values = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            values.append(None if name in assigned else cell.cell_contents)
    return values


def _globals_read(code: CodeType) -> list[str]:
    """Without those that it assigns, such as a count of its calls."""
    return sorted(_operands(code, "LOAD_GLOBAL") - _operands(code, "STORE_GLOBAL"))


@lru_cache(maxsize=1024)
def _operands(code: CodeType, operation: str) -> set[str]:
    steps = (step for part in _nested(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname == operation}


def _names_in(code: CodeType) -> Iterator[str]:
    return (name for part in _nested(code) for name in part.co_names)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _state_of(thing: Any) -> object:
    """What ``copy`` would make another from. A ``repr`` may hold an address, or be cut short."""
    try:
        reducer = copyreg.dispatch_table.get(type(thing))
        recipe = reducer(thing) if reducer else thing.__reduce_ex__(4)
    except Exception:  # a lock or a file, which has no value to speak of
        return None
    if isinstance(recipe, str):
        return recipe
    return recipe[:3], [list(items or ()) for items in recipe[3:5]]
