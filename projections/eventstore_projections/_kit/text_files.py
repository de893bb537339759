"""Reading text, JSON and YAML as people really save them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from itertools import chain
from typing import Any

from eventstore_projections._errors import FileContentError

FilePath = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 1024 * 1024
_MAX_YAML_CHARACTERS = 256 * 1024  # and twice that with its aliases written out
_MAX_YAML_DIGITS = 1000
_MAX_JSON_DEPTH = 200  # past that of any value that can be stored, and well within Python's stack

_CONFLICT = re.compile(r"^(<{7}|>{7})( |\r?$)", re.MULTILINE)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")\s*+(:)?|([{}])')


def problem(path: FilePath, line: int | None, cause: str) -> FileContentError:
    where = os.fspath(path) if line is None else f"{os.fspath(path)}, line {line}"
    return FileContentError(f"{where}: {cause}.")


def read_bytes(path: FilePath) -> bytes:
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            content = b"" if too_large else b"".join(_chunks(file.read))
    except OSError as error:
        raise problem(path, None, f"cannot be read ({error.strerror})") from error
    if too_large or len(content) > MAX_FILE_BYTES:
        raise problem(path, None, "is larger than the limit of 256 MiB")
    return content


def _chunks(read: Callable[[int], bytes]) -> list[bytes]:
    """Bounded, since a pipe has no size to check."""
    chunks: list[bytes] = []
    while len(chunks) <= MAX_FILE_BYTES >> 20 and (chunk := read(1 << 20)):
        chunks.append(chunk)
    return chunks


def decode_text(content: bytes, path: FilePath) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        cause = f"is not {error.encoding.upper()} text; save it as UTF-8"
        raise problem(path, line, cause) from None


def read_text(path: FilePath) -> str:
    return decode_text(read_bytes(path), path)


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def check_is_merged(text: str, path: FilePath) -> None:
    if conflict := _CONFLICT.search(text):
        line = _line_at(text, conflict.start())
        raise problem(path, line, "has a merge-conflict marker; resolve the conflict")


def _check_is_usable(text: str, path: FilePath) -> None:
    if not text.strip():
        raise problem(path, 1, "the file is empty")
    check_is_merged(text, path)


def parse_json(content: str | bytes, path: FilePath) -> Any:
    """Read JSON that a person wrote. An error names ``path``, the line and the cause."""
    text = content if isinstance(content, str) else decode_text(content, path)
    _check_is_usable(text, path)

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            raise _duplicate_key(text, path)
        return mapping

    try:
        value = json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise _json_problem(error, path) from None
    except FileContentError:
        raise
    except RecursionError:
        raise problem(path, None, "nests too deeply") from None
    except ValueError:
        raise problem(path, None, "holds a number with too many digits") from None
    if _nests_too_deeply(value):
        raise problem(path, None, "nests too deeply")
    return value


def _nests_too_deeply(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(_MAX_JSON_DEPTH + 1):
        items = chain.from_iterable(c.values() if type(c) is dict else c for c in level)
        if not (level := [item for item in items if type(item) is dict or type(item) is list]):
            return False
    return True


def _json_problem(error: json.JSONDecodeError, path: FilePath) -> FileContentError:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if "trailing comma" in error.msg:
        return problem(path, error.lineno, "has a trailing comma")
    if before.endswith(",") and after.startswith(("}", "]")):
        return problem(path, _line_at(before, len(before)), "has a trailing comma")
    if error.msg == "Extra data":
        return problem(path, error.lineno, "has trailing data after the JSON value")
    cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
    return problem(path, error.lineno, f"is not JSON ({cause}, column {error.colno})")


def _duplicate_key(text: str, path: FilePath) -> FileContentError:
    """Find the line of a duplicate, which the parser does not tell."""
    objects: list[set[str]] = []
    for token in _JSON_TOKEN.finditer(text):
        string, colon, brace = token.groups()
        if brace == "{":
            objects.append(set())
        elif brace:
            objects.pop()
        elif colon and (key := json.loads(string)) in objects[-1]:
            return problem(path, _line_at(text, token.start()), f"duplicate key {key!r:.80}")
        elif colon:
            objects[-1].add(key)
    return problem(path, None, "has a duplicate key")


def read_json(path: FilePath) -> Any:
    return parse_json(read_bytes(path), path)


def read_yaml(path: FilePath) -> Any:
    import yaml

    text = read_text(path)
    _check_is_usable(text, path)
    if len(text) > _MAX_YAML_CHARACTERS:
        raise problem(path, None, "is larger than the limit of 256 KiB")
    try:
        _check_yaml(yaml.compose(text, yaml.SafeLoader), path)
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        cause = re.sub(r" ['\"].{3,}", "", error.problem or "")  # what it quotes may be a password
        raise problem(path, line, f"is not YAML ({cause})") from None
    except FileContentError:
        raise
    except RecursionError:
        raise problem(path, None, "nests too deeply") from None
    except Exception as error:  # PyYAML lets through whatever a bad number, date or tag causes
        cause = str(error).partition("\n")[0]
        raise problem(path, None, f"is not YAML ({cause:.200})") from None


def _check_yaml(root: Any, path: FilePath) -> None:
    """Refuse what PyYAML would take silently, or take very long over."""
    room, nodes = 2 * _MAX_YAML_CHARACTERS, [] if root is None else [root]
    while nodes:
        node = nodes.pop()
        line = node.start_mark.line + 1
        if (room := room - max(1, len(node.value))) < 0:
            raise problem(path, line, "grows too large once its aliases are written out")
        if node.id == "sequence":
            nodes += node.value
        elif node.id == "mapping":
            _check_yaml_keys([key for key, _ in node.value if key.id == "scalar"], path)
            nodes += chain.from_iterable(node.value)
        elif node.tag.endswith((":int", ":float")) and len(node.value) > _MAX_YAML_DIGITS:
            raise problem(path, line, "holds a number with too many digits")
        elif _SURROGATE.search(node.value):
            raise problem(path, line, "holds half of a surrogate pair; write the character itself")


def _check_yaml_keys(keys: list[Any], path: FilePath) -> None:
    seen = set()
    for key in keys:
        if key.value in seen:
            raise problem(path, key.start_mark.line + 1, f"duplicate key {key.value!r:.80}")
        seen.add(key.value)
