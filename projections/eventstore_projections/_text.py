"""Reading text, JSON and YAML as people really save them."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Callable
from typing import Any

from eventstore_projections._errors import FileContentError

FilePath = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 1024 * 1024

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONFLICT = re.compile(r"^(<{7}|>{7})( |\r?$)", re.MULTILINE)
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")\s*+(:)?|([{}])')


def problem(path: FilePath, line: int | None, cause: str) -> FileContentError:
    where = os.fspath(path) if line is None else f"{os.fspath(path)}, line {line}"
    return FileContentError(f"{where}: {cause}.")


def detect_encoding(content: bytes) -> tuple[bytes, str]:
    """The byte order mark, which may be empty, and the encoding of what follows it."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return mark, encoding
    if len(content) > 1 and content[:2].count(0) == 1 and len(content) % 2 == 0:
        return b"", "utf-16-le" if content[0] else "utf-16-be"
    return b"", "utf-8"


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
    mark, encoding = detect_encoding(content)
    content = content[len(mark) :]
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise problem(path, line, f"is not {encoding.upper()} text; save it as UTF-8") from None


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


def parse_json(text: str, path: FilePath) -> Any:
    _check_is_usable(text, path)

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            raise _duplicate_key(text, path)
        return mapping

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise _json_problem(error, path) from None
    except FileContentError:
        raise
    except RecursionError:
        raise problem(path, None, "nests too deeply") from None
    except ValueError:
        raise problem(path, None, "holds a number with too many digits") from None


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
    return parse_json(read_text(path), path)


def read_yaml(path: FilePath) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        line = key.start_mark.line + 1
                        raise problem(path, line, f"duplicate key {key.value!r:.80}")
                    seen.add(key.value)
            return super().construct_mapping(node, deep)

    text = read_text(path)
    _check_is_usable(text, path)
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise problem(path, line, f"is not YAML ({error.problem})") from None
    except FileContentError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError) as error:
        raise problem(path, None, f"is not YAML ({str(error).splitlines()[0]})") from None
