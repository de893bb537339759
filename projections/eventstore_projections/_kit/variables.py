"""Environment variables in settings, written as in a shell."""

from __future__ import annotations

import os
import re

from eventstore_projections._errors import ConfigError

_NAME = r"[A-Za-z_]\w*"
BRACED = re.compile(rf"\$\{{({_NAME})(?::-([^}}]*))?\}}", re.ASCII)
# The forms without braces count only where a part of a path begins.
_IN_PATH = re.compile(rf"{BRACED.pattern}|(?<![^/\\])(?:\$({_NAME})|%({_NAME})%)|\$\$|\$\{{")


def expand(text: str, what: str, *, is_path: bool = False) -> str:
    """``text`` with its variables filled in. One that is unset or empty is an error."""

    def value(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        if found[0] == "${":
            raise ConfigError(f"{what} has a variable that is not ${{NAME}} or ${{NAME:-default}}.")
        name, default, *others = found.groups()
        name = name or next(filter(None, others))
        if (given := os.environ.get(name) or default) is None:
            raise ConfigError(f"{what} needs the environment variable {name}, which is not set.")
        return given

    return (_IN_PATH if is_path else BRACED).sub(value, text)
