"""Writes each package's ``_aio_types.pyi``: what ``.aio`` has, for editors and type checkers.

At run time one proxy serves every class. No annotation can say "the same methods, but awaitable",
so this copies each public signature from the source, and changes only what it returns.
"""

from __future__ import annotations

import ast
import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from copy import deepcopy
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parent.parent
STUBS = {
    "eventstore/_aio_types.pyi": ["eventstore"],
    "projections/eventstore_projections/_aio_types.pyi": [
        "eventstore_projections",
        "eventstore_projections.threads",
    ],
}
HEADER = """# Made by tools/aio_types.py. Do not edit.
from abc import ABCMeta
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar
"""
ITERABLE = '''
_Item = TypeVar("_Item")

class _Iterable(Coroutine[Any, Any, list[_Item]], metaclass=ABCMeta):
    """Serves ``async for``; awaited, it gives a list."""
    def __aiter__(self) -> AsyncIterator[_Item]: ...
'''

_KEPT_DECORATORS = ("overload", "property", "staticmethod")

Function = ast.FunctionDef | ast.AsyncFunctionDef


def stub(path: str) -> str:
    imports: dict[str, str] = {}
    classes = [
        _class(thing, imports)
        for module in map(import_module, STUBS[path])
        for thing in (getattr(module, name) for name in module.__all__)
        if isinstance(thing, type) and "aio" in vars(thing)
    ]
    text = HEADER + "".join(imports.values()) + ITERABLE + "".join(classes)
    for command in (["check", "--fix", "--select", "I,F401", "--quiet"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", path]
        text = subprocess.check_output(ruff, input=text, encoding="utf-8", cwd=ROOT)
    return text


def _class(cls: type, imports: dict[str, str]) -> str:
    """A class may have a ``_NAMEAio`` beside it, for a method whose async form really differs."""
    own_forms = getattr(sys.modules[cls.__module__], f"_{cls.__name__}Aio", None)
    methods: dict[str, list[str]] = {}
    for source in [*reversed(cls.__mro__), *filter(None, [own_forms])]:
        if source.__module__.startswith("eventstore"):
            module = sys.modules[source.__module__]
            for name, forms in _methods(source).items():
                methods[name] = [
                    _method(form, forms[-1], module, imports) for form in _shown(forms)
                ]
    parameters = ", ".join(each.__name__ for each in getattr(cls, "__parameters__", ()))
    methods = {"__init__": ["def __init__(self, target: object) -> None: ..."], **methods}
    body = "\n".join(form for forms in methods.values() for form in forms)
    body = re.sub(r"\bSelf\b", cls.__name__, body)
    imports.setdefault(cls.__name__, f"from {cls.__module__} import {cls.__name__}\n")
    bases = f"(Generic[{parameters}])" if parameters else ""
    return f"class {cls.__name__}Aio{bases}:\n    " + body.replace("\n", "\n    ") + "\n"


def _methods(cls: type) -> dict[str, list[Function]]:
    found: dict[str, list[Function]] = {}
    for node in ast.parse(inspect.getsource(cls)).body[0].body:
        is_public = isinstance(node, Function) and node.name[0] != "_" and node.name != "aio"
        if is_public and "classmethod" not in _decorators(node):
            found.setdefault(node.name, []).append(node)
    return found


def _shown(forms: list[Function]) -> list[Function]:
    """The overloads, if there are any."""
    return forms[:-1] or forms


def _decorators(node: Function) -> list[str]:
    return [ast.unparse(each) for each in node.decorator_list]


def _method(form: Function, body: Function, module: ModuleType, imports: dict[str, str]) -> str:
    node, decorators = deepcopy(form), _decorators(form)
    if isinstance(node, ast.FunctionDef):
        result = ast.unparse(node.returns)
        if "contextmanager" in decorators:
            result = result.replace("Iterator", "AbstractAsyncContextManager", 1)
        elif result.startswith(("Iterator[", "ItemSteps[")):
            result = "_Iterable" + result[result.index("[") :]
        elif result.startswith("Steps["):
            result = result.replace("Steps[", "Coroutine[Any, Any, ", 1)
        else:
            result = f"Coroutine[Any, Any, {result}]"
        node.returns = ast.parse(result, mode="eval").body
    node.decorator_list = [ast.Name(name) for name in decorators if name in _KEPT_DECORATORS]
    node.args.defaults = [*map(_default, node.args.defaults)]
    node.args.kw_defaults = [each and _default(each) for each in node.args.kw_defaults]
    summary = (ast.get_docstring(body) or "").partition("\n\n")[0].replace("\n", " ")
    node.body = [ast.Expr(ast.Constant(summary or ...))]
    for name in (each.id for each in ast.walk(node) if isinstance(each, ast.Name)):
        if name not in ("Any", "Coroutine") and (line := dict(_origins(module)).get(name)):
            imports.setdefault(name, line)
    return ast.unparse(node)


def _default(value: ast.expr) -> ast.expr:
    return value if isinstance(value, ast.Constant) else ast.Constant(...)


def _origins(module: ModuleType) -> Iterator[tuple[str, str]]:
    """For each name that a module uses, a line that imports it."""
    yield from ((name, f"from {module.__name__} import {name}\n") for name in vars(module))
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.ImportFrom):
            yield from ((it.name, f"from {node.module} import {it.name}\n") for it in node.names)
        elif isinstance(node, ast.Import):
            yield from ((it.name, f"import {it.name}\n") for it in node.names)


@cache
def _tree(module: ModuleType) -> ast.Module:
    return ast.parse(inspect.getsource(module))


if __name__ == "__main__":
    for path in STUBS:
        (ROOT / path).write_text(stub(path), encoding="utf-8")
