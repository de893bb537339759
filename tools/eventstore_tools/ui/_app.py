"""The routes: ``api/NAME`` answers in JSON, and any other path is an asset."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from eventstore import EventStoreError, HistoryPrunedError, InvalidInputError, Store
from eventstore.toolkit import read_together, to_jsonable
from eventstore_tools.ui import (
    _conversations,
    _events,
    _recordings,
    _records,
    _search,
    _state,
    _storage,
    _threads,
    _timeline,
    _values,
)
from eventstore_tools.ui._query import Query
from eventstore_tools.ui._source import Source

_ASSETS = Path(__file__).parent / "assets"
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_ANSWERS: dict[str, Callable[[Store, Query], object]] = {
    "about": _timeline.about,
    "point": _timeline.point,
    "timeline": _timeline.timeline,
    "restores": _timeline.restores,
    "state": _state.state,
    "next-change": _state.next_change,
    "compare": _state.compare,
    "key": _state.key,
    "events": _events.events,
    "event": _events.event,
    "value": _values.value,
    "episodes": _records.episodes,
    "sessions": _records.sessions,
    "session": _records.session,
    "ledger": _records.ledger,
    "jobs": _records.jobs,
    "threads": _threads.threads,
    "thread": _threads.thread,
    "thread-value": _threads.value,
    "recordings": _recordings.recordings,
    "recording": _recordings.recording,
    "recording-pair": _recordings.comparison,
    "conversations": _conversations.conversations,
    "conversation": _conversations.conversation,
    "conversation-value": _conversations.value,
    "search": _search.hits,
    "usage": _storage.usage,
    "verify": _storage.verify,
}


def create_app(source: Source, root: str) -> Starlette:
    def route(name: str, answer: Callable[[Store, Query], object]) -> Route:
        def respond(request: Request) -> Response:
            try:
                if answer is _timeline.about:
                    source.check()
                edition, store = source.edition, source.store
                found = ask(answer, store, Query(request.query_params, store, source.location))
                return _json(found, headers={"Edition": str(edition)})
            except EventStoreError as error:
                return _json({"error": type(error).__name__, "message": str(error)}, _status(error))

        return Route(f"{root}/api/{name}", respond)

    return Starlette(routes=[*(route(*named) for named in _ANSWERS.items()), *_assets(root)])


def ask(answer: Callable[[Store, Query], object], store: Store, query: Query) -> object:
    """What seems absent may have been replaced and pruned between two of the answer's reads.

    Then it is asked again in one transaction, which is not the rule since it holds space.
    """
    try:
        return answer(store, query)
    except (LookupError, HistoryPrunedError):
        return read_together(store, lambda: answer(store, query))


def _assets(root: str) -> list[Route]:
    """Read once, so that no request names a file. The page asks for all its modules at once."""
    found = (file for file in sorted(_ASSETS.rglob("*")) if file.suffix in _MEDIA_TYPES)
    files = {file.relative_to(_ASSETS).as_posix(): file for file in found}
    modules = ", ".join(f"<{name}>; rel=modulepreload" for name in files if name.endswith(".js"))

    def route(name: str, file: Path, headers: dict[str, str] | None = None) -> Route:
        content = file.read_bytes()

        async def respond(request: Request) -> Response:
            return Response(content, headers=headers, media_type=_MEDIA_TYPES[file.suffix])

        return Route(f"{root}/{name}", respond)

    page = route("", files.pop("index.html"), {"Link": modules})
    return [page, *(route(*named) for named in files.items())]


def _status(error: EventStoreError) -> int:
    if isinstance(error, LookupError):
        return 404
    return 400 if isinstance(error, InvalidInputError) else 409


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    text = json.dumps(content, default=to_jsonable, separators=(",", ":"))
    return Response(text, status, headers, media_type="application/json")
