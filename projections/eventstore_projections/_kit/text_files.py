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
_FENCE = re.compile(r"^[ \t]*(```|~~~)", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)(//(\s|$)|/\*\s)|\s//")
_AS_A_SPACE = re.compile(r"(^ *-?|:)\xa0", re.MULTILINE)
_JSON_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")\s*+(:)?|([{}])')


# What people write in place of JSON, by how it begins at the place where the parser stops.
_NOT_JSON = {
    r"//|/\*|#": "has a comment, which JSON does not allow; take it out",
    r"'": "has single quotes; JSON's are double",
    r"[“”„‘’]": "has typographic quotes; JSON's are straight (\")",
    r"(True|False|None)\b": "has Python's True, False or None; write true, false or null",
    r"[\xa0\u2000-\u200b\u202f\u3000]": "has a no-break or other special space; use a plain one",
}
_NO_BREAK_SPACE = "has a no-break space; use a plain one"
_IN_A_FENCE = "has a Markdown code fence; keep only what is inside it"
_YAML_COMMENT = "has a comment in the style of C; YAML's begin with #, and other text needs quotes"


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
    if fence := _FENCE.search(error.doc):
        return problem(path, _line_at(error.doc, fence.start()), _IN_A_FENCE)
    if error.msg.startswith("Invalid control"):
        return problem(path, error.lineno, r"has a tab or line break in a string; write \t or \n")
    if error.msg.startswith("Invalid \\"):
        return problem(path, error.lineno, r"has a lone backslash in a string; write \\")
    for start, cause in _NOT_JSON.items():
        if re.match(start, after):
            return problem(path, error.lineno, cause)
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
    if _is_json(text):  # PyYAML would refuse its tabs, and read 1e3 as text
        return parse_json(text, path)
    try:
        _check_yaml(yaml.compose(text, yaml.SafeLoader), path)
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        raise _yaml_problem(error, text, path) from None
    except (FileContentError, MemoryError):
        raise
    except RecursionError:
        raise problem(path, None, "nests too deeply") from None
    except Exception as error:  # PyYAML lets through whatever a bad number, date or tag causes
        cause = str(error).partition("\n")[0]
        raise problem(path, None, f"is not YAML ({cause:.200})") from None


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (RecursionError, ValueError):
        return False


def _yaml_problem(error: Any, text: str, path: FilePath) -> FileContentError:
    if fence := re.search(r"^(```|~~~)", text, re.MULTILINE):
        return problem(path, _line_at(text, fence.start()), _IN_A_FENCE)
    line, cause = None, error.problem or ""
    if mark := error.problem_mark:
        line = mark.line + 1
        # A comment is read as the start of a long key, so the parser stops only after it.
        if comment := re.search(
            r"^[ \t{\[]*(//|/\*)|,[ \t]*(//|/\*)", text[: mark.index + 2], re.M
        ):
            return problem(path, _line_at(text, comment.start()), _YAML_COMMENT)
        if space := _AS_A_SPACE.search(text, 0, mark.index + 1):
            return problem(path, _line_at(text, space.start()), _NO_BREAK_SPACE)
        if text.startswith("\t", mark.index):
            return problem(path, line, "has a tab, which YAML does not allow there; use spaces")
        if "cannot start any token" in cause:
            return problem(path, line, f"has a value that begins with {text[mark.index]}; quote it")
    if "another document" in cause:
        return problem(path, line, "has a second document after ---; keep only one")
    cause = re.sub(r" ['\"].{3,}", "", cause)  # what it quotes may be a password
    return problem(path, line, f"is not YAML ({cause})")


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
        elif node.style is None and _COMMENT.search(node.value):
            raise problem(path, line, _YAML_COMMENT)
        elif node.style is None and _AS_A_SPACE.search(node.value):
            raise problem(path, line, _NO_BREAK_SPACE)
        elif _SURROGATE.search(node.value):
            raise problem(path, line, "holds half of a surrogate pair; write the character itself")


def _check_yaml_keys(keys: list[Any], path: FilePath) -> None:
    seen = set()
    for key in keys:
        if key.value in seen:
            raise problem(path, key.start_mark.line + 1, f"duplicate key {key.value!r:.80}")
        seen.add(key.value)
