"""The key of an encrypted store, and where it comes from."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from typing import Literal

from eventstore._errors import EncryptionError

KEY_VARIABLE, KEY_FILE_VARIABLE = "EVENTSTORE_KEY", "EVENTSTORE_KEY_FILE"

GivenKey = str | bytes | os.PathLike[str] | Literal[False] | None

_MAX_FILE_BYTES = 4096
_RAW = re.compile(rb"\s*[0-9a-fA-F]{64}\s*")  # ``echo KEY > file`` in cmd.exe adds a space
_ROUNDS = 256_000  # with the hash below, as SQLCipher 4 has it, so that its own tools open a store


class Key:
    """A passphrase, or a raw key as 64 hex digits. It never shows itself."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._derived: dict[bytes, bytes] = {}

    @classmethod
    def random(cls) -> Key:
        return cls(os.urandom(32).hex().encode())

    def __repr__(self) -> str:
        return "<a key>"

    def for_salt(self, salt: bytes) -> bytes:
        """The cipher's 32 bytes. A passphrase takes long on purpose, so that is done once."""
        from hashlib import pbkdf2_hmac

        if _RAW.fullmatch(self._secret):
            return bytes.fromhex(self._secret.decode())
        if salt not in self._derived:
            self._derived[salt] = pbkdf2_hmac("sha512", self._secret, salt, _ROUNDS, 32)
        return self._derived[salt]


def find_key(given: GivenKey) -> Key | None:
    """The key that was given, or else the environment's. ``False`` is none at all."""
    if given is not None:
        return None if given is False else read_key(given)
    secret, path = os.environ.get(KEY_VARIABLE), os.environ.get(KEY_FILE_VARIABLE)
    if secret is not None and path is not None:
        raise EncryptionError(f"Both ${KEY_VARIABLE} and ${KEY_FILE_VARIABLE} are set. Unset one.")
    if path is not None:
        return _of_file(path)
    return None if secret is None else read_key(secret, f"${KEY_VARIABLE}")


def read_key(given: object, what: str = "The key") -> Key:
    if isinstance(given, os.PathLike):
        return _of_file(given)
    if isinstance(given, str):
        text, given = given, given.encode(errors="surrogatepass")
        if not _RAW.fullmatch(given) and os.path.isfile(os.path.expanduser(text)):
            raise EncryptionError(
                f"{what} is the name of a file, which would be a weak passphrase. Give a key file "
                f"as a Path, or in ${KEY_FILE_VARIABLE}. If the name is the passphrase, put it in "
                "a key file."
            )
    if not isinstance(given, bytes):
        raise EncryptionError(
            f"{what} must be text, bytes or the Path of a key file, not {type(given).__name__}."
        )
    if not (secret := given.rstrip(b"\r\n")):  # so a file and its content are the same key
        raise EncryptionError(f"{what} is empty. Give a key, or for a plain store none at all.")
    return Key(secret)


def _of_file(path: str | os.PathLike[str]) -> Key:
    """No message names the file, since a key may have been given in place of its name."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "that is no file's name"
        raise EncryptionError(f"The key file cannot be read: {cause}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise EncryptionError(f"The key file has over {_MAX_FILE_BYTES:,} bytes. Name another.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes
        with contextlib.suppress(UnicodeError):
            content = content.decode("utf-16").encode()
    return read_key(content.removeprefix(codecs.BOM_UTF8), "The key file")
