"""A memory store's index, as LangGraph configures it: which texts are embedded, and by what."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from langgraph.store.base import Embeddings, ensure_embeddings, get_text_at_path

from eventstore import Event, InvalidInputError, Store
from eventstore.toolkit import (
    IN_A_THREAD,
    CacheSection,
    Pause,
    Steps,
    cache_section,
    check_count,
    check_name,
    to_jsonable,
)
from eventstore_projections._memories import items
from eventstore_projections._memories.items import Embedding

if TYPE_CHECKING:
    from eventstore_projections._memories.vectors import Space

_KEYS = ("dims", "embed", "fields", "model")


def check_fields(fields: Any, what: str) -> list[str]:
    if not isinstance(fields, list | tuple) or not all(isinstance(path, str) for path in fields):
        raise InvalidInputError(f'{what} must be a list of paths, such as ["text"].')
    return [*fields]


def _texts(value: Any, fields: Sequence[str]) -> list[str]:
    plain = to_jsonable(value)
    return [*dict.fromkeys(text for path in fields for text in get_text_at_path(plain, path))]


class _Request(Pause):
    """A query, or a list of documents. A thread calls the model, and a task awaits it."""

    def __init__(self, model: Embeddings, asked: str | list[str]) -> None:
        self._model = model
        self._asked = asked
        self.answer: Any = None

    def _block(self) -> None:
        if isinstance(self._asked, str):
            self.answer = [self._model.embed_query(self._asked)]
        else:
            self.answer = self._model.embed_documents([*self._asked])

    async def _suspend(self) -> None:
        if isinstance(self._asked, str):
            self.answer = [await self._model.aembed_query(self._asked)]
        else:
            self.answer = await self._model.aembed_documents([*self._asked])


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
        return (yield from self._ask(text, 1))[0]

    def _ask(self, asked: str | list[str], count: int) -> Steps[list[bytes]]:
        yield (request := _Request(self.embeddings, asked))
        yield IN_A_THREAD
        return self._vectors.pack(request.answer, count, self._dims)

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
            made = yield from self._ask(fresh, len(fresh))
            for text, vector in zip(fresh, made, strict=True):
                known[text] = vector
                self._recent.put(_digest(text), vector, len(vector))
        return {name: Embedding(made_by[name], [known[t] for t in texts[name]]) for name in wanted}


def _digest(text: str) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).digest()
