"""LangGraph's own memory store as a reference, and a model that needs no weights."""

import random

from langgraph.store.memory import InMemoryStore


class Reference(InMemoryStore):
    """InMemoryStore, less its habit of making a namespace of whatever is looked up or emptied.

    Nor does an update keep the vectors of text that it no longer has.
    """

    def _prepare_ops(self, ops):
        real = set(self._data)
        results, puts, searches = super()._prepare_ops(ops)
        for namespace in set(self._data) - real:
            del self._data[namespace]
        for (namespace, key), op in list(puts.items()):
            self._vectors[namespace].pop(key, None)
            if op.value is None and key not in self._data.get(namespace, ()):
                del puts[namespace, key]
        return results, puts, searches

    def _insertinmem_store(self, to_embed, embeddings):
        """Its own fails where one batch has a text twice."""
        for places, embedding in zip(to_embed.values(), embeddings, strict=True):
            for namespace, key, path in places:
                self._vectors[namespace][key][path] = embedding

    def _handle_list_namespaces(self, op):
        occupied = InMemoryStore()
        occupied._data.update((name, items) for name, items in self._data.items() if items)
        return occupied._handle_list_namespaces(op)


def timeless(result):
    if isinstance(result, list):
        return [timeless(each) for each in result]
    if hasattr(result, "key"):
        return type(result), result.namespace, result.key, result.value
    return result


class Model:
    """Each text has a random vector of its own. ``noise`` varies it, as a hosted model does."""

    def __init__(self, name="one", dims=24, noise=0.0):
        self.name, self.dims, self.noise = name, dims, noise
        self.asked = []

    def __call__(self, texts):
        self.asked += texts
        return [*map(self.vector, texts)]

    def vector(self, text):
        rng, jitter = random.Random(f"{self.name} {text!a}"), random.Random(len(self.asked))
        # Whole numbers, so that equal vectors get equal scores from InMemoryStore too.
        return [
            round(rng.gauss(0, 1000) + jitter.gauss(0, 1000 * self.noise)) for _ in range(self.dims)
        ]

    def index(self, **more):
        return {"dims": self.dims, "embed": self, "fields": ["text"], **more}
