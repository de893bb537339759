"""A server's URL, taken apart so that its secrets are in no text that a driver or we could show."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from blake3 import blake3

from eventstore._errors import InvalidInputError

LOG_ID_BYTES = 8
DEFAULT_STALL_SECONDS = 20

_URL = re.compile(
    r"(?P<scheme>[^:]+)://(?:(?P<user>[^:/?@]*)(?::(?P<password>[^/?@]*))?@)?"
    r"(?P<hosts>(?:(?:\[[^]/?@]*\]|[^]:/?@,[]*)(?::[0-9]{0,5})?(?:,|(?=[/?])|$))*)"
    r"(?P<path>/[^?@]*)?(?:\?(?P<query>(?(path).*|[^@]*)))?"  # before a path, an @ ends a password
)
_SECRET = re.compile("password|secret|scram_.*_key|authMechanismProperties", re.IGNORECASE)
_OUR_OPTIONS = {
    "log": "default",
    "retry_timeout": "30",
    "stall_timeout": str(DEFAULT_STALL_SECONDS),
    "pool_size": "16",
}
_LEAST_ANSWER_SECONDS = 5
_MAX_NAME_CHARACTERS = 200


@dataclass(frozen=True)
class Endpoint:
    """A database and how to reach it. Logs with equal endpoints share their connections."""

    url: str
    """For the driver, without the secrets and without our own options."""
    secrets: tuple[tuple[str, str], ...] = field(repr=False)
    """Still percent-encoded: the drivers differ on what a ``+`` means."""
    retry_seconds: float
    stall_seconds: float
    pool_size: int

    @property
    def answer_seconds(self) -> float:
        """A server that owes an answer, and is silent for so long, has stalled too."""
        return max(_LEAST_ANSWER_SECONDS, self.stall_seconds)

    @property
    def lock_wait_seconds(self) -> float:
        """Long enough for several stalled writers in a row to be thrown out."""
        return max(120, 3 * self.stall_seconds)


@dataclass(frozen=True)
class Address:
    endpoint: Endpoint
    log: str
    shown: str = field(compare=False)

    @property
    def log_id(self) -> bytes:
        return blake3(self.log.encode()).digest(LOG_ID_BYTES)


def parse_address(url: str) -> Address:
    if not url.isprintable() or "%00" in url:
        raise InvalidInputError("The store's URL holds a line break or another control character.")
    if (parts := _URL.fullmatch(url)) is None:
        raise _malformed()
    scheme, secrets = parts["scheme"].lower(), {}
    if parts["password"]:  # an empty one leaves it to PGPASSWORD or .pgpass
        secrets["password"] = parts["password"]
    ours, theirs, shown = dict(_OUR_OPTIONS), [], []
    for option in filter(None, _options(scheme, parts["query"] or "")):
        name, has_value, value = option.partition("=")
        if not has_value:
            raise _malformed()
        if _SECRET.search(name := _unquote(name)):
            secrets[name] = value
            continue
        shown.append(option)
        if name in ours:
            ours[name] = _unquote(value)
        else:
            theirs.append(option)
    for secret in secrets.values():
        _unquote(secret)
    if not 0 < len(ours["log"]) <= _MAX_NAME_CHARACTERS:
        raise InvalidInputError(f"The URL's log= needs 1 to {_MAX_NAME_CHARACTERS} characters.")
    login = f"{parts['user']}@" if parts["user"] else ""
    base = f"{scheme}://{login}{parts['hosts']}{parts['path'] or '/'}"
    endpoint = Endpoint(
        _with_options(base, theirs),
        tuple(secrets.items()),
        _positive(ours, "retry_timeout"),
        _positive(ours, "stall_timeout"),
        math.ceil(_positive(ours, "pool_size")),
    )
    return Address(endpoint, ours["log"], _with_options(base, shown))


def _options(scheme: str, query: str) -> Iterator[str]:
    """MongoDB also allows a ``;`` between options. A log's name or a secret may hold one."""
    for rest in query.split("&"):
        while scheme.startswith("mongodb") and ";" in rest:
            if (name := rest.partition("=")[0]) == "log" or _SECRET.search(name):
                break
            option, _, rest = rest.partition(";")
            yield option
        yield rest


def _with_options(base: str, options: list[str]) -> str:
    return f"{base}?{'&'.join(options)}" if options else base


def _unquote(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        raise _malformed() from None


def _positive(options: dict[str, str], name: str) -> float:
    if re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?", options[name]) and float(options[name]) >= 0.001:
        return float(options[name])
    raise InvalidInputError(f"The URL's {name}= must be a number above 0 and below 100000.")


def _malformed() -> InvalidInputError:
    """It quotes nothing: in a malformed URL, any part may be the password."""
    return InvalidInputError(
        "The store's URL is malformed. Write scheme://user:password@host:port/database?log=name, "
        "and percent-encode any @ / ? & or % within a part (@ is %40)."
    )
