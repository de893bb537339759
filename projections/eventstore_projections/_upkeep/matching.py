"""Finding a text or an expression in the texts of a value."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any
from unicodedata import combining, normalize

from eventstore import InvalidInputError
from eventstore.toolkit import SparseList, to_jsonable
from eventstore_projections._kit.said import decoded

Path = tuple[Any, ...]
Span = tuple[int, int]

_CONTEXT = 60  # characters either side of a match
_LONGEST_SHOWN = 200  # of the match itself
_BLOCK = 512
_SEQUENCES = frozenset({list, tuple, set, frozenset})
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


def _fold(text: str) -> str:
    """One spelling for all cases, and for both ways to write an accent. Turkish has four i's."""
    if text.isascii():
        return text.lower()
    return normalize("NFC", text.casefold().replace("i\u0307", "i").replace("ı", "i"))


class Matcher:
    def __init__(self, wanted: str, regex: bool, case_sensitive: bool) -> None:
        if not isinstance(wanted, str) or not wanted:
            raise InvalidInputError("Give some text to search for.")
        self._fold: Callable[[str], str] = str if regex or case_sensitive else _fold
        self._literal = None if regex else self._fold(wanted)
        self._reads_escapes = not wanted.isascii() and "\\u" not in wanted
        try:
            flags = re.MULTILINE | (0 if case_sensitive or not regex else re.IGNORECASE)
            self._pattern = re.compile(wanted if regex else re.escape(self._literal or ""), flags)
        except (re.error, OverflowError, RecursionError) as error:
            raise InvalidInputError(f"{wanted!r:.100} is no regular expression: {error}.") from None

    def unescaped(self, text: str) -> str:
        """Tools' arguments and results are JSON within a text, which often escapes all accents."""
        if not self._reads_escapes or "\\u" not in text:
            return text
        return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)

    def is_in(self, text: str) -> bool:
        if self._literal is None:
            return self._pattern.search(text) is not None
        return self._literal in self._fold(text)

    def may_be_in(self, texts: list[str]) -> bool:
        if self._literal is None:
            each = map(self.unescaped, texts) if self._reads_escapes else texts
            return any(map(self._pattern.search, each))
        return self._literal in self._fold(self.unescaped("\n".join(texts)))

    def first_new(self, text: str, before: str) -> Span | None:
        """The first match that is not left over from the long text which this one replaced."""
        is_long = len(before) > 2 * _CONTEXT or "\n" in before
        folded, old = self._fold(text), self._fold(before) if is_long else ""
        kept, cursor = len(old) if old and folded.startswith(old) else -1, 0
        for match in self._pattern.finditer(folded):
            if (span := match.span())[1] <= kept:
                continue
            around = folded[slice(*_line_around(folded, span))]
            if not old or (cursor := _find_from(old, around, cursor)) < 0:
                is_in_place = text.isascii() or self._fold is str
                return span if is_in_place else (_unfolded(text, span[0]), _unfolded(text, span[1]))
        return None


def _unfolded(text: str, position: int) -> int:
    """Where a position of the folded text is in the text. Folding turns ß into ss."""
    start = 0
    while True:
        end = start + _BLOCK
        while end < len(text) and combining(text[end]):
            end += 1
        block = text[start:end]
        if end >= len(text) or position < (length := len(_fold(block))):
            lengths = range(1, len(block) + 1)
            return start + bisect_right(lengths, position, key=lambda n: len(_fold(block[:n])))
        start, position = end, position - length


def _find_from(text: str, part: str, start: int) -> int:
    found = text.find(part, start)
    return text.find(part) if found < 0 else found


def _line_around(text: str, span: Span) -> Span:
    start, end = max(span[0] - _CONTEXT, 0), span[1] + _CONTEXT
    line_end = text.find("\n", span[1], end)
    return text.rfind("\n", start, span[0]) + 1 or start, end if line_end < 0 else line_end


def snippet_of(text: str, span: Span) -> tuple[str, Span]:
    """The match with some of what surrounds it, and where in that it is."""
    start, end = span[0], min(span[1], span[0] + _LONGEST_SHOWN)
    low, high = max(start - _CONTEXT, 0), end + _CONTEXT
    lead = "…" * (low > 0) + text[low:start]
    return lead + text[start:high] + "…" * (high < len(text)), (len(lead), len(lead) + end - start)


def text_of(scalar: Any) -> str | None:
    """As ``--json`` shows it, but bytes as UTF-8. ``None`` for bytes that are no text."""
    if isinstance(scalar, bytes):
        return decoded(scalar)
    return str(scalar).lower() if type(scalar) is bool else str(to_jsonable(scalar))


def texts_in(value: Any) -> tuple[list[str], list[bytes]]:
    """Those of ``paths_in``, in any order and several times as fast; and what is unreadable."""
    texts, unreadable, left = [], [], [value]
    for item in left:
        kind = type(item)
        if kind is str:
            texts.append(item)
        elif item is None:
            pass
        elif kind is dict:
            left += item
            left += item.values()
        elif kind in _SEQUENCES:
            left += item
        elif kind is SparseList:
            left += item.values()
        elif kind is int and item.bit_length() < 64:
            texts.append(str(item))
        elif (text := text_of(item)) is None:
            unreadable.append(item)
        else:
            texts.append(text)
    return texts, unreadable


def paths_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, str, bool]]:
    """Each scalar and each key in order: the way to it, its text, and whether it is a key."""
    if isinstance(value, dict):
        for key, item in value.items():
            if type(value) is dict:
                yield from (((*path, key), text, True) for _, text, _ in paths_in(key))
            yield from paths_in(item, (*path, key))
    elif type(value) in _SEQUENCES:
        for position, item in enumerate(value):
            if item is not None:
                yield from paths_in(item, (*path, position))
    elif value is not None and (text := value if type(value) is str else text_of(value)):
        yield path, text, False
