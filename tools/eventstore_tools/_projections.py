"""The folds and indexes that a command can replay: ours, and those that the user names."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from operator import attrgetter
from typing import Any

import click

from eventstore import Index, Projection
from eventstore_tools._output import FailedError

Derived = Projection[Any] | Index

option = click.option(
    "--projection",
    "specs",
    metavar="MODULE:CLASS",
    multiple=True,
    help="A fold or an index of yours: a class that takes no arguments, or an instance.",
)


def load(specs: Iterable[str]) -> list[Derived]:
    return [_load(spec) for spec in specs]


def _load(spec: str) -> Derived:
    module, _, name = spec.partition(":")
    if not module or not name:
        raise FailedError(f"--projection takes module:Class, not {spec!r}.", 2)
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = attrgetter(name)(import_module(module))
        if isinstance(found, type) and issubclass(found, Projection | Index):
            found = found()
    except Exception as error:
        raise FailedError(f"Cannot load the projection {spec!r}: {error!r}", 2) from error
    if not isinstance(found, Projection | Index):
        raise FailedError(f"{spec!r} is neither an eventstore.Projection nor an Index.", 2)
    return found
