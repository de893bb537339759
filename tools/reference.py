"""Writes docs/commands.md from the command's real help, and docs/api.md from the public names."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from eventstore_tools.cli import cli

DOCS = Path(__file__).parent.parent / "docs"
MODULES = [
    "eventstore",
    "eventstore.toolkit",
    "eventstore.storage",
    "eventstore.testing",
    "eventstore_projections",
    "eventstore_projections.kinds",
    "eventstore_projections.threads",
    "eventstore_projections.langgraph",
    "eventstore_projections.openai_agents",
    "eventstore_projections.pydantic_ai",
    "eventstore_projections.google_adk",
    "eventstore_projections.claude_agent_sdk",
    "eventstore_projections.prometheus",
]


def commands() -> str:
    sections = _help(
        click.Context(cli, info_name="eventstore", terminal_width=96, **cli.context_settings)
    )
    return "# Commands\n\nMade from `--help` by `tools/reference.py`.\n" + "".join(sections)


def _help(context: click.Context) -> Iterator[str]:
    yield f"\n## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            if command is not None and not command.hidden:
                yield from _help(click.Context(command, context, name))


def api() -> str:
    lines = ["# Python API", "", "Every public name, made by `tools/reference.py`."]
    for module in map(import_module, MODULES):
        lines += ["", f"## {module.__name__}"]
        for name in module.__all__:
            lines += ["", *_describe(name, getattr(module, name))]
    return "\n".join(lines) + "\n"


def _describe(name: str, thing: Any) -> list[str]:
    if not getattr(thing, "__module__", "").startswith("eventstore"):
        return [f"### {name}", "", f"`{thing}`"]
    if not callable(thing):
        return [f"### {name}", "", f"A `{type(thing).__base__.__name__}`."]
    if isinstance(thing, type) and issubclass(thing, BaseException):
        bases = ", ".join(base.__name__ for base in thing.__bases__)
        return [f"### {name}", "", f"{_doc(thing)} Derives from {bases}."]
    lines = [f"### {name}", "", _call(name, thing)]
    lines += ["", _doc(thing)] if _doc(thing) else []
    members = list(_members(thing)) if isinstance(thing, type) else []
    return [*lines, "", *members] if members else lines


def _call(name: str, thing: Any) -> str:
    """A constructor that takes something private is ours alone; its other arguments are fields."""
    parameters = inspect.signature(thing).parameters
    if len(fields := [f"`{it}`" for it in parameters if it[0] != "_"]) < len(parameters):
        return f"Returned, never constructed. Its fields are {', '.join(fields)}."
    return f"`{name}{_signature(thing)}`"


def _members(cls: type) -> Iterator[str]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("eventstore")]
    for name, member in {n: m for base in ours[::-1] for n, m in vars(base).items()}.items():
        is_method = inspect.isfunction(getattr(member, "__func__", member))
        if not name.startswith(("_", "test_")) and (is_method or isinstance(member, property)):
            call = _signature(getattr(cls, name)) if is_method else ""
            yield f"- `{name}{call}` {' '.join(_doc(member).split())}".rstrip()


def _doc(thing: Any) -> str:
    doc = getattr(thing, "__func__", thing).__doc__ or ""
    is_generated = isinstance(thing, type) and doc.startswith(f"{thing.__name__}(")
    return "" if is_generated else inspect.cleandoc(doc).replace("``", "`")


def _signature(function: Any) -> str:
    """Names and defaults. The types are for an editor to show."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return re.sub(r"=<(?:[^<>]|<\w+>)*>", "=...", str(bare))


PAGES = {"commands.md": commands, "api.md": api}

if __name__ == "__main__":
    for page, make in PAGES.items():
        (DOCS / page).write_text(make(), encoding="utf-8")
