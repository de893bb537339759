"""Vectors: checking them, telling models apart, and ranking by an exact scan.

Vectors of two models cannot be compared, and a function has no name that says which model it
calls. So an unnamed model is known by what it makes of one fixed sentence. A hosted model's answers
vary in their last digits, which a hash would not forgive; a *signature* is that vector folded to 16
numbers, which keeps near vectors near, and others far.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import datetime
from hashlib import shake_128
from itertools import groupby
from typing import Any, NamedTuple

from eventstore import Event, InvalidInputError, MissingExtraError, Store
from eventstore_projections._memories import items
from eventstore_projections._memories.catalog import Catalog, Entry
from eventstore_projections._memories.items import Namespace

try:
    import numpy as np
except ImportError as error:
    raise MissingExtraError("A memory store's index", "vectors") from error

PROBE = "The quick brown fox jumps over the lazy dog, and 12 people remember it."

_FLOAT = np.dtype("<f4")
_SIGNATURE_NUMBERS, _SIGNATURE_SCALE = 16, 100
_SAME_MODEL_DISTANCE = 0.1  # between vectors of length 1: a cosine of 0.995
_ROW_BYTES = 150  # what the bookkeeping of a row takes


def pack(vectors: Any, count: int, dims: int) -> list[bytes]:
    """What an ``embed`` returned for ``count`` texts, as it is stored."""
    try:
        with np.errstate(over="ignore"):
            matrix = np.array([*vectors], _FLOAT)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"embed must return a list of numbers for each text: {error}"
        ) from None
    if matrix.shape != (count, dims):
        raise InvalidInputError(
            f"embed returned numbers in the shape {matrix.shape}, not {(count, dims)}: "
            "it must give one vector for each text, as long as the index's dims."
        )
    if not np.isfinite(matrix).all():
        raise InvalidInputError("embed returned a vector with NaN or an infinite number in it.")
    return [row.tobytes() for row in matrix]


def _unit(vectors: list[bytes]) -> Any:
    """A matrix of these, each of length 1, or else 0."""
    matrix = np.frombuffer(b"".join(vectors), _FLOAT).reshape(len(vectors), -1).astype(float)
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return (matrix / np.where(lengths, lengths, 1)).astype(_FLOAT)


def signature(probed: bytes) -> bytes:
    (vector,) = _unit([probed])
    dice = np.frombuffer(shake_128(b"eventstore signature").digest(len(vector)), np.uint8)
    buckets = np.arange(len(vector)) % _SIGNATURE_NUMBERS
    folded = np.bincount(buckets, np.where(dice & 1, vector, -vector), _SIGNATURE_NUMBERS)
    return bytes(np.clip(np.rint(folded * _SIGNATURE_SCALE), -127, 127).astype(np.int8).data)


class Space(NamedTuple):
    """A store's index: what its vectors are made by, and of."""

    model: str | bytes
    """A name, or a signature."""
    dims: int
    fields: tuple[str, ...]

    def made_by(self, index: list[str] | None) -> dict[str, Any]:
        fields = [*self.fields] if index is None else index
        return {"model": self.model, "dims": self.dims, "fields": fields}

    def has_model_of(self, made_by: dict[str, Any]) -> bool:
        ours, theirs = self.model, made_by["model"]
        if made_by["dims"] != self.dims:
            return False
        if ours == theirs or not (isinstance(ours, bytes) and isinstance(theirs, bytes)):
            return bool(ours == theirs)
        distance = math.dist(memoryview(ours).cast("b"), memoryview(theirs).cast("b"))
        return distance < _SAME_MODEL_DISTANCE * _SIGNATURE_SCALE

    def covers(self, version: Event) -> bool:
        """Whether it was embedded as it would be now."""
        if (made_by := version.meta.get("embedded_by")) is None:
            return False
        fields = version.meta.get("index", self.fields)
        return self.has_model_of(made_by) and {*made_by["fields"]} == {*fields}


def wants_vectors(last: Event) -> bool:
    return last.type != items.DELETED and last.meta.get("index") is not False


class VectorCatalog(Catalog):
    """A catalog that also has its items' vectors, as the rows of one matrix."""

    def __init__(self, prefix: Namespace, space: Space) -> None:
        super().__init__(prefix)
        self._space = space
        self._matrix = np.zeros((0, space.dims), _FLOAT)
        self._owners: list[Entry | None] = []
        self._rows: dict[str, tuple[int, ...]] = {}
        self._free_rows: list[int] = []
        self._unindexed: dict[str, Entry] = {}

    def _changed(self, store: Store, streams: list[str], lasts: dict[str, Event]) -> None:
        for stream in streams:
            self._unindexed.pop(stream, None)
            for row in self._rows.pop(stream, ()):
                self._matrix[row], self._owners[row] = 0, None
                self._free_rows.append(row)
        wanting = [*filter(wants_vectors, lasts.values())]
        found = items.embeddings(store, filter(self._space.covers, wanting))
        self._unindexed |= {
            e.stream: self._entries[e.stream] for e in wanting if e.stream not in found
        }
        if not (vectors := [vector for each in found.values() for vector in each.vectors]):
            return
        self._make_room(len(vectors))
        rows: list[int] = []
        for stream, embedding in found.items():
            self._rows[stream] = own = tuple(self._free_rows.pop() for _ in embedding.vectors)
            rows += own
            for row in own:
                self._owners[row] = self._entries[stream]
        self._matrix[rows] = _unit(vectors)

    def _make_room(self, count: int) -> None:
        if (lacking := count - len(self._free_rows)) > 0:
            size = len(self._owners)
            more = max(lacking, size // 16)
            self._matrix.resize((size + more, self._space.dims), refcheck=False)
            self._owners += [None] * more
            self._free_rows += range(size, size + more)
            self.size_bytes += more * (_ROW_BYTES + self._space.dims * _FLOAT.itemsize)

    def unindexed(self, now: datetime) -> list[Entry]:
        """The items that should have vectors of this space, and have none."""
        with self._lock:
            return [entry for entry in self._unindexed.values() if entry.is_live(now)]

    def ranked(self, query: bytes, now: datetime) -> Iterator[tuple[Entry, float | None]]:
        """Each item by the cosine of its nearest vector, and then those that have none."""
        with self._lock:
            # Unlike a matrix product, this gives equal rows equal scores wherever they lie.
            scores = np.einsum("ij,j->i", self._matrix, _unit([query])[0]).clip(-1, 1)
            owners = self._owners.copy()
        seen = set()
        for score, rows in groupby(np.argsort(-scores), scores.item):
            for entry in self.sort(filter(None, map(owners.__getitem__, rows))):
                if entry.is_live(now) and entry.stream not in seen:
                    seen.add(entry.stream)
                    yield entry, score
        yield from ((entry, None) for entry in self.in_order(now) if entry.stream not in seen)
