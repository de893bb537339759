"""How keys reach a command: in the environment or in a file, and never as an argument."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import click

import eventstore

KEY_VARIABLE, KEY_FILE_VARIABLE = "EVENTSTORE_KEY", "EVENTSTORE_KEY_FILE"
NEW_KEY_VARIABLE = "EVENTSTORE_NEW_KEY"

plain = click.option("--plain", is_flag=True, help="Of an encrypted store, make a plain copy.")
new_key_file = click.option(
    "--new-key-file",
    metavar="FILE",
    help=f"Encrypt with the key in this file. Default: ${NEW_KEY_VARIABLE}.",
)
from_key_file = click.option(
    "--from-key-file", metavar="FILE", help="The key of ARCHIVE, if it is not the store's."
)


def open_archive(location: str, key_file: str | None) -> eventstore.Store:
    """The key in the environment is the store's. Its archive may be plain, or have another."""
    if key_file is not None:
        return eventstore.open(location, readonly=True, key=Path(key_file))
    for key in (False, None):
        with suppress(eventstore.EncryptionError):
            return eventstore.open(location, readonly=True, key=key)
    raise eventstore.EncryptionError(
        "The archive has a key of its own, or is not a store. Give that key with --from-key-file."
    )


def new_key(file: str | None) -> Path | str | None:
    return os.environ.get(NEW_KEY_VARIABLE) if file is None else Path(file)


def use_key_file(path: str | None) -> None:
    """Until the command ends, this is the key of each store that it or a child opens."""
    wanted = {
        KEY_VARIABLE: None,
        KEY_FILE_VARIABLE: path and os.path.abspath(os.path.expanduser(path)),
    }
    before = {name: os.environ.get(name) for name in wanted}
    click.get_current_context().call_on_close(lambda: _set(before))
    _set(wanted)


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
