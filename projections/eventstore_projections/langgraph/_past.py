"""``BaseStore``'s reads, with one more argument: a point in the past."""

from __future__ import annotations

from copy import copy
from typing import Any, Self, TypedDict, Unpack

from langgraph.store.base import BaseStore, Item, SearchItem

from eventstore import Point
from eventstore_projections._memories.items import Namespace


class _Get(TypedDict, total=False):
    refresh_ttl: bool | None


class _Search(_Get, total=False):
    query: str | None
    filter: dict[str, Any] | None
    limit: int
    offset: int


class _List(TypedDict, total=False):
    prefix: Namespace | None
    suffix: Namespace | None
    max_depth: int | None
    limit: int
    offset: int


class ReadsThePast(BaseStore):
    """With ``at``, a call goes to a copy of the store whose ``batch`` finds that in ``_point``."""

    _point: Point | None = None

    def _at(self, point: Point | None) -> Self:
        if point is None:
            return self
        then = copy(self)
        then._point = point
        return then

    def get(
        self, namespace: Namespace, key: str, *, at: Point | None = None, **options: Unpack[_Get]
    ) -> Item | None:
        """As in LangGraph, now or ``at`` a point."""
        return BaseStore.get(self._at(at), namespace, key, **options)

    async def aget(
        self, namespace: Namespace, key: str, *, at: Point | None = None, **options: Unpack[_Get]
    ) -> Item | None:
        return await BaseStore.aget(self._at(at), namespace, key, **options)

    def search(
        self, namespace_prefix: Namespace, /, *, at: Point | None = None, **options: Unpack[_Search]
    ) -> list[SearchItem]:
        """As in LangGraph, now or ``at`` a point."""
        return BaseStore.search(self._at(at), namespace_prefix, **options)

    async def asearch(
        self, namespace_prefix: Namespace, /, *, at: Point | None = None, **options: Unpack[_Search]
    ) -> list[SearchItem]:
        return await BaseStore.asearch(self._at(at), namespace_prefix, **options)

    def list_namespaces(
        self, *, at: Point | None = None, **options: Unpack[_List]
    ) -> list[Namespace]:
        """As in LangGraph, now or ``at`` a point."""
        return BaseStore.list_namespaces(self._at(at), **options)

    async def alist_namespaces(
        self, *, at: Point | None = None, **options: Unpack[_List]
    ) -> list[Namespace]:
        return await BaseStore.alist_namespaces(self._at(at), **options)
