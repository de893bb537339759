"""The headline ratios: gathered as the benchmarks run, then printed and drawn."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple


class Score(NamedTuple):
    """How many times better than its peer eventstore did: below 1, the peer wins."""

    work: str
    peer: str
    ratios: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.ratios)

    @property
    def text(self) -> str:
        low, high = min(self.ratios), max(self.ratios)
        spread = f" ({low:.3g}–{high:.3g})" if high > 1.005 * low else ""
        return f"{self.median:.3g}{spread}"


SCORES: list[Score] = []


def score(work: str, peer: str, above: Sequence[float], below: Sequence[float]) -> None:
    """Each round gives a ratio of its own, as a machine's speed drifts between rounds."""
    SCORES.append(Score(work, peer, [a / b for a, b in zip(above, below, strict=True)]))


def table() -> str:
    rows = [f"| {s.work} | {s.peer} | {s.text} |" for s in SCORES]
    return "\n".join(["| Work | Beside | Times better |", "|---|---|---|", *rows])


_WIDTH, _ROW, _TOP = 860, 24, 34
_LEFT, _RIGHT = 400, 800
_LEAST, _MOST = 0.3, 1000


def _x(ratio: float) -> float:
    share = math.log(min(max(ratio, _LEAST), _MOST) / _LEAST) / math.log(_MOST / _LEAST)
    return round(_LEFT + share * (_RIGHT - _LEFT), 1)


def chart() -> str:
    """An SVG of bars from 1, on a logarithmic scale."""
    height = _TOP + _ROW * len(SCORES) + 30
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="12" fill="#222">'
    )
    shapes = [f'<rect width="{_WIDTH}" height="{height}" fill="white"/>', *_axis(height)]
    for row, each in enumerate(SCORES):
        shapes += _bar(each, _TOP + _ROW * row)
    return "\n".join([head, *shapes, "</svg>\n"])


def _axis(height: int) -> Iterator[str]:
    for ratio in (1, 10, 100, 1000):
        colour = "#555" if ratio == 1 else "#ddd"
        yield f'<path d="M{_x(ratio)} {_TOP - 6}V{height - 28}" stroke="{colour}"/>'
        yield f'<text x="{_x(ratio)}" y="{_TOP - 12}" text-anchor="middle">{ratio:,}×</text>'
    legend = "Times better than the peer. Left of 1×, the peer wins."
    yield f'<text x="{_RIGHT}" y="{height - 10}" text-anchor="end" fill="#555">{legend}</text>'


def _bar(each: Score, y: int) -> Iterator[str]:
    start, end = sorted((_x(1), _x(each.median)))
    colour = "#2a7ab0" if each.median >= 1 else "#d9822b"
    label = f'{escape(each.work)} <tspan fill="#666">beside {escape(each.peer)}</tspan>'
    yield f'<text x="{_LEFT - 4}" y="{y + 12}" text-anchor="end">{label}</text>'
    yield f'<rect x="{start}" y="{y}" width="{end - start:.1f}" height="16" fill="{colour}"/>'
    yield f'<text x="{end + 6}" y="{y + 12}">{each.median:.3g}×</text>'
