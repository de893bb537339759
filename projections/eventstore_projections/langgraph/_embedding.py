"""A memory store's index, as LangGraph configures it: which texts are embedded, and by what.

The store's work blocks, and a model may be async. So that the work is written once, it is a
generator that yields each request to the model. ``run`` answers it by plain calls, and ``arun``
awaits the model and leaves the steps between to a thread.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar, cast

from langgraph.store.base import Embeddings, ensure_embeddings, get_text_at_path

from eventstore import Event, InvalidInputError, Store
from eventstore.toolkit import (
    Aio,
    CacheSection,
    cache_section,
    check_count,
    check_name,
    to_jsonable,
)
from eventstore_projections._memories import items
from eventstore_projections._memories.items import Embedding

if TYPE_CHECKING:
    from eventstore_projections._memories.vectors import Space

T = TypeVar("T")
Steps = Generator[str | list[str], Any, T]
"""It yields a query or a list of documents, and is sent what the model makes of that."""

_KEYS = ("dims", "embed", "fields", "model")


def check_fields(fields: Any, what: str) -> list[str]:
    if not isinstance(fields, list | tuple) or not all(isinstance(path, str) for path in fields):
        raise InvalidInputError(f'{what} must be a list of paths, such as ["text"].')
    return [*fields]


def _texts(value: Any, fields: Sequence[str]) -> list[str]:
    plain = to_jsonable(value)
    return [*dict.fromkeys(text for path in fields for text in get_text_at_path(plain, path))]


class Embedder:
    def __init__(self, store: Store, config: Mapping[str, Any]) -> None:
        from eventstore_projections._memories import vectors  # only an index needs numpy

        if not isinstance(config, Mapping) or not {"dims", "embed"} <= {*config} <= {*_KEYS}:
            raise InvalidInputError(
                f"index is a dict that has {_KEYS[:2]}, and may have {_KEYS[2:]}."
            )
        embed = config["embed"]
        if not (isinstance(embed, str | Embeddings) or callable(embed)):
            raise InvalidInputError("The index's embed must be a function or an Embeddings object.")
        self._store = store
        self._vectors = vectors
        self._dims = check_count(config["dims"], "The index's dims", least=1)
        self._fields = tuple(check_fields(config.get("fields") or ["$"], "The index's fields"))
        name = config.get("model", embed if isinstance(embed, str) else None)
        self._model: str | bytes | None = name if name is None else check_name(name, "model")
        self._recent: CacheSection[bytes] = cache_section(store)
        self.embeddings = ensure_embeddings(embed)

    def space(self) -> Steps[Space]:
        if self._model is None:
            self._model = self._vectors.signature((yield from self.query(self._vectors.PROBE)))
        return self._vectors.Space(self._model, self._dims, self._fields)

    def query(self, text: str) -> Steps[bytes]:
        return self._vectors.pack([(yield text)], 1, self._dims)[0]

    def embed(
        self, wanted: Mapping[str, tuple[Any, list[str] | None]], earlier: Mapping[str, Event]
    ) -> Steps[dict[str, Embedding]]:
        """By stream, for a value and its own fields. An item's ``earlier`` version is drawn on."""
        space = yield from self.space()
        made_by = {stream: space.made_by(index) for stream, (_, index) in wanted.items()}
        texts = {
            name: _texts(value, made_by[name]["fields"]) for name, (value, _) in wanted.items()
        }
        known: dict[str, bytes] = {}
        for stream, old in items.embeddings(self._store, earlier.values()).items():
            old_texts = _texts(earlier[stream].data, old.made_by["fields"])
            if space.has_model_of(old.made_by) and len(old_texts) == len(old.vectors):
                known.update(zip(old_texts, old.vectors, strict=True))
        every = dict.fromkeys(text for own in texts.values() for text in own)
        known |= {text: vector for text in every if (vector := self._recent.get(_digest(text)))}
        if fresh := [text for text in every if text not in known]:
            made = self._vectors.pack((yield [*fresh]), len(fresh), self._dims)
            for text, vector in zip(fresh, made, strict=True):
                known[text] = vector
                self._recent.put(_digest(text), vector, len(vector))
        return {name: Embedding(made_by[name], [known[t] for t in texts[name]]) for name in wanted}


def _digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


class _Run:
    def __init__(self, steps: Steps[Any]) -> None:
        self._steps = steps
        self.result: Any = None

    def advance(self, answer: Any) -> str | list[str] | None:
        """The next request, or ``None`` at the end."""
        try:
            return self._steps.send(answer)
        except StopIteration as end:
            self.result = end.value
            return None


def run(steps: Steps[T], model: Any) -> T:
    work, answer = _Run(steps), None
    while (asked := work.advance(answer)) is not None:
        answer = (model.embed_query if isinstance(asked, str) else model.embed_documents)(asked)
    return cast(T, work.result)


async def arun(steps: Steps[T], model: Any) -> T:
    work, answer = _Run(steps), None
    while (asked := await Aio(work).advance(answer)) is not None:
        embed = model.aembed_query if isinstance(asked, str) else model.aembed_documents
        answer = await embed(asked)
    return cast(T, work.result)
