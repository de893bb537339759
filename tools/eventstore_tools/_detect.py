"""Telling what type of file is to be imported, by its content and then by its name."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Literal

from eventstore_projections import FileContentError

FileType = Literal["folder", "sqlite", "export", "json", "progress"]

_EXPORT = re.compile(r'\s*\{[^\n]{0,400}"format":\s*"eventstore-export"')
_TEXT_SUFFIXES = {".md", ".markdown", ".txt"}


def detect(path: Path) -> FileType:
    if path.is_dir():
        return "folder"
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(b"SQLite format 3\0"):
        return "sqlite"
    text = start.decode(json.detect_encoding(start), "replace")
    suffix = path.suffix.lower()
    if _EXPORT.match(text) or suffix == ".jsonl":
        return "export"
    if suffix in _TEXT_SUFFIXES:
        return "progress"
    if suffix == ".json" or text.lstrip().startswith("{"):
        return "json"
    if "progress" in path.name.lower() or re.search(
        r"^(#|\[[^]\n]+\] Session )", text, re.MULTILINE
    ):
        return "progress"
    if text.lstrip().startswith("["):  # only now, as a line of a ledger may begin so too
        return "json"
    cause = "is not JSON, a PROGRESS.md, an export or a SQLite file"
    if not text.strip():
        cause = "the file is empty"
    raise FileContentError(f"{path}, line 1: {cause}.")
