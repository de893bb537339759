"""Versions of a value that changes as real ones do, and is cut in every way that the log knows."""

import copy

WORDS = ["order", "Order 4711", "Straße", "ΟΔΟΣ", "заказ", "予約", "a\nb", "\ud800", "x" * 40]


def text(rng):
    words = rng.choice([1, 1, 1, 3, 3, 30, 30, 30, 300, 1500])
    parts = rng.randbytes(3 * words).hex(" ", 3).split()
    for _ in range(rng.randrange(3)):
        parts[rng.randrange(words)] = rng.choice(WORDS)
    return " ".join(parts)


def value(rng, depth=0):
    roll = rng.random()
    if roll < 0.1:
        return rng.choice([None, True, 4711, -(2**70), 1.5, b"order", rng.randrange(10**9)])
    if roll < 0.6 + depth / 8:
        return text(rng)
    if roll < 0.95:
        items = [value(rng, depth + 1) for _ in range(rng.randrange(8))]
    else:
        items = [rng.choice([n, f"order {n}", [n, {"n": n}]]) for n in range(rng.randrange(250))]
    return rng.choice([list, list, tuple, _as_dict])(items)


def _as_dict(items):
    return {
        (n if n % 7 == 6 else f"key {n}" * (1 + 30 * (n == 3))): it for n, it in enumerate(items)
    }


def change(rng, it):
    if isinstance(it, str):
        at = rng.choice([len(it), rng.randrange(len(it) + 1)])
        return it[:at] + text(rng)[:200] + it[at:]
    if not isinstance(it, list | tuple | dict) or not it:
        return value(rng)
    it, roll = list(it) if isinstance(it, tuple) else copy.copy(it), rng.random()
    key = rng.choice([*it]) if isinstance(it, dict) else rng.randrange(len(it))
    if roll < 0.4:
        it[key] = change(rng, it[key])
    elif roll < 0.5:
        del it[key]
    elif isinstance(it, dict):
        it[f"new {len(it)}"] = value(rng, 1)
    else:
        it.insert(rng.choice([key, len(it)]), value(rng, 1))
    return it


def versions_of(rng, count):
    current = rng.choice([list, _as_dict])(
        [value(rng) for _ in range(rng.choice([1, 5, 5, 12, 70]))]
    )
    for _ in range(count):
        yield (current := change(rng, current))
