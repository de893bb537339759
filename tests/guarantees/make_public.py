"""Lists what is promised to users. To add to the list: python tests/guarantees/make_public.py

A line that was released stays for good. Where a function has gained optional arguments since, both
its old and its new signature are listed.
"""

import ast
import inspect
import pkgutil
import textwrap
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import click

LIST = Path(__file__).with_name("public.txt")
PACKAGES = ("eventstore", "eventstore_projections", "eventstore_tools")
PRIVATE_PACKAGES = ("eventstore.backends", "eventstore_tools.commands")
PROTOCOLS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__bool__", "__len__", "__iter__"}


def modules(name):
    module = import_module(name)
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
        if "._" not in found.name and found.name not in PRIVATE_PACKAGES:
            yield from modules(found.name)


class Shown(str):
    __repr__ = str.__str__


def shown(value):
    """A default, in words that are the same in every process."""
    text = repr(value)
    return Shown("..." if text.startswith("<") else text)


def signature(function):
    """Names, kinds and defaults: what a call depends on."""
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else shown(p.default))
        for p in inspect.signature(function).parameters.values()
        if p.name not in ("self", "cls")
    ]
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return f"{inspect.Signature(parameters)}{' async' * is_async}"


def attributes(cls):
    """The fields that a class declares, and those that its methods set."""
    yield from inspect.get_annotations(cls)
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("eventstore")]
    for name in sorted({name for base in ours for name in (*vars(base), *attributes(base))}):
        if not name.startswith(("_", "test_")) or name in PROTOCOLS:
            member = getattr(cls, name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield name + (signature(member) if is_method else "")


def is_constructed(cls):
    """Whether users make one. A constructor that takes something private is not promised."""
    if issubclass(cls, BaseException) and not inspect.isfunction(cls.__init__):
        return False
    return not any(name.startswith("_") for name in inspect.signature(cls).parameters)


def class_lines(name, cls, public):
    bases = [
        base.__name__
        for base in cls.__mro__[1:]
        if base in public or base in (ValueError, LookupError, KeyError, ImportError, tuple)
    ]
    yield f"{name}{signature(cls) if is_constructed(cls) else ''} class"
    yield from (f"{name} is a {base}" for base in bases)
    yield from (f"{name}.{member}" for member in members(cls))


def command_lines(path, command):
    yield f"$ {path}"
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            words = [f"argument {arguments.index(parameter) + 1}"]
        else:
            words = ["/".join(parameter.opts + parameter.secondary_opts)]
        choices = "|".join(map(str, getattr(parameter.type, "choices", ())))
        words.append("flag" if getattr(parameter, "is_flag", False) else parameter.type.name)
        words += [choices, "required" * parameter.required]
        words.append("repeated" * (parameter.multiple or parameter.nargs == -1))
        if type(parameter.default) in (str, int, float):
            words.append(f"default={parameter.default!r}")
        words.append(f"env={parameter.envvar}" if parameter.envvar else "")
        yield f"$ {path} {' '.join(filter(None, words))}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(f"{path} {name}", command.get_command(context, name))


def lines():
    things = {
        f"{module.__name__}.{name}": getattr(module, name)
        for package in PACKAGES
        for module in modules(package)
        for name in sorted(getattr(module, "__all__", ()))
    }
    classes = [thing for thing in things.values() if inspect.isclass(thing)]
    for name, thing in things.items():
        if inspect.isclass(thing):
            yield from class_lines(name, thing, classes)
        else:
            yield name + (signature(thing) if inspect.isfunction(thing) else "")
    yield from command_lines("eventstore", import_module("eventstore_tools.cli").cli)


def name_and_parameters(line):
    if line.startswith("$") or "(" not in line:
        return line, None
    name, _, rest = line.partition("(")
    parameters, _, suffix = rest.rpartition(")")
    return name + suffix, parameters.split(", ") if parameters else []


def is_kept_by(old, new):
    """Whether every call that fits the line ``old`` also fits the line ``new``."""
    (name, before), (new_name, after) = name_and_parameters(old), name_and_parameters(new)
    if name != new_name or before is None or after is None:
        return new in (old, f"{old} repeated")
    is_optional = all("=" in added or added[0] == "*" for added in after[len(before) :])
    return after[: len(before)] == before and is_optional


def broken(listed, found):
    """The promises that are no longer kept."""
    changed = set(listed).difference(found)
    return sorted(old for old in changed if not any(is_kept_by(old, new) for new in found))


def grown(listed, found):
    """The list, with each new line after the one that comes before it in the source."""
    listed = list(listed)
    for before, line in pairwise(found):
        if line not in listed:
            listed.insert(listed.index(before) + 1, line)
    return listed


if __name__ == "__main__":
    LIST.write_text("".join(f"{n}\n" for n in grown(LIST.read_text().splitlines(), [*lines()])))
