"""Lining up two sequences, for a diff or a merge.

A merge applies each side's changes by position, so a wrong alignment moves an edit to another item.
``difflib`` gives one where items repeat: it either ignores the frequent ones or takes quadratic
time, and it sees a changed item among equal ones as an insertion here and a deletion anywhere.

This finds the cheapest edit instead, where changing an item costs less than deleting one and
inserting one. It follows every diagonal of the edit graph as far as each cost reaches (Myers), so
the work grows with the square of the cost. Past a fixed cost it cuts the problem: at the items that
each side has just once, as patience diff does, or else at the best point that it has reached.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

Items = Sequence[Hashable]
Pair = tuple[int, int]

_MOVES = ((3, 1, 1), (2, 1, 0), (2, 0, 1))  # change, delete, insert: the cost, and the two steps
_MOST_COST, _MOST_COST_ONCE_CUT = 160, 40
_ITEMS_PER_ANCHOR = 8  # where such items are fewer, one that was moved would mislead all the rest


class _Path(NamedTuple):
    """An edit that ends at two positions, after a run of equal items."""

    old: int
    new: int
    run: int
    before: _Path | None


def matches(old: Items, new: Items) -> list[Pair]:
    """The positions of the items that stayed, in order."""
    found: list[Pair] = []
    problems = [(0, len(old), 0, len(new), True)]
    while problems:
        i, old_end, j, new_end, may_anchor = problems.pop()
        while i < old_end and j < new_end and old[i] == new[j]:
            found.append((i, j))
            i, j = i + 1, j + 1
        while i < old_end and j < new_end and old[old_end - 1] == new[new_end - 1]:
            old_end, new_end = old_end - 1, new_end - 1
            found.append((old_end, new_end))
        if i == old_end or j == new_end:
            continue
        if may_anchor and set(old[i:old_end]).isdisjoint(new[j:new_end]):
            continue
        most = _MOST_COST if may_anchor else _MOST_COST_ONCE_CUT
        path = _cheapest(old, new, _Path(i, j, 0, None), (old_end, new_end), most)
        is_whole = path[:2] == (old_end, new_end)
        anchors = _anchors(old[i:old_end], new[j:new_end]) if may_anchor and not is_whole else []
        if not anchors:
            found += _pairs(path)
            problems.append((path.old, old_end, path.new, new_end, False))
        else:
            starts = [(i, j), *((i + a, j + b) for a, b in anchors)]
            ends = [*starts[1:], (old_end, new_end)]
            problems += [(a, c, b, d, True) for (a, b), (c, d) in zip(starts, ends, strict=True)]
    return sorted(found)


def unlike_stretches(old: Items, new: Items) -> list[tuple[range, range]]:
    """Where two sequences part: the positions of what went, and of what came in its place."""
    stretches, i, j = [], 0, 0
    for next_i, next_j in [*matches(old, new), (len(old), len(new))]:
        if (next_i, next_j) != (i, j):
            stretches.append((range(i, next_i), range(j, next_j)))
        i, j = next_i + 1, next_j + 1
    return stretches


def _cheapest(old: Items, new: Items, start: _Path, ends: Pair, most_cost: int) -> _Path:
    """The cheapest path to the ends, or else the one that gets furthest."""
    old_end, new_end = ends
    reached = {start.new - start.old: start}  # by diagonal
    by_cost: list[list[_Path]] = [[start]]
    for cost in range(1, most_cost):
        better: dict[int, _Path] = {}
        for price, old_step, new_step in _MOVES:
            for path in by_cost[cost - price] if cost >= price else ():
                i, j = path.old + old_step, path.new + new_step
                best = reached.get(j - i)
                if i > old_end or j > new_end or (best is not None and best.old >= i):
                    continue
                first = i
                while i < old_end and j < new_end and old[i] == new[j]:
                    i, j = i + 1, j + 1
                reached[j - i] = better[j - i] = _Path(i, j, i - first, path)
                if i == old_end and j == new_end:
                    return better[j - i]
        by_cost.append(list(better.values()))
    # To leave the ends' diagonal is to owe the way back, or insertions would seem a bargain.
    goal = new_end - old_end
    allowed = most_cost + 2 * abs(goal - start.new + start.old)
    within = (
        path
        for cost, paths in enumerate(by_cost)
        for path in paths
        if cost + 2 * abs(goal - path.new + path.old) < allowed
    )
    return max(within, key=lambda path: path.old + path.new)


def _pairs(path: _Path | None) -> Iterator[Pair]:
    while path is not None:
        yield from ((path.old - n, path.new - n) for n in range(1, path.run + 1))
        path = path.before


def _anchors(old: Items, new: Items) -> list[Pair]:
    """The most items that each side has just once, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: j for j, item in enumerate(new) if in_old[item] == in_new[item] == 1}
    if len(places) * _ITEMS_PER_ANCHOR < min(len(old), len(new)):
        return []
    chains: list[_Path] = []  # for each length, the chain that ends soonest
    for i, item in enumerate(old):
        if (j := places.get(item)) is not None:
            length = bisect_left(chains, j + 1, key=lambda chain: chain.new)
            chains[length : length + 1] = [
                _Path(i + 1, j + 1, 1, chains[length - 1] if length else None)
            ]
    return sorted(_pairs(chains[-1]))
