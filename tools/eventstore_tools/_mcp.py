"""The MCP server. No tool erases or deletes, and every answer is bounded."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any, Literal, ParamSpec

import eventstore_projections as projections
from eventstore import EventStoreError, InvalidInputError, MissingExtraError, Store
from eventstore.toolkit import to_jsonable
from eventstore_projections import (
    Brief,
    FileContentError,
    HostedSessions,
    Keys,
    Ledger,
    parse_json,
)
from eventstore_tools._agents import as_data
from eventstore_tools._output import FailedError, safe, when

try:
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations
    from pydantic import Field
except ImportError as error:
    raise MissingExtraError("The MCP server", "mcp") from error

P = ParamSpec("P")

_MOST_CHARACTERS = 20_000
_PAGE_CHARACTERS = 8000
_ROW_CHARACTERS = 380
_INSTRUCTIONS = (
    "The project's memory from session to session. Read the brief first. Before you stop, write "
    "down decisions and next steps, and close the steps that you have done."
)

Namespace = Annotated[
    str, Field(description="`agent` is STATE.json, which follows git's branch. Others do not.")
]
Limit = Annotated[int, Field(ge=1, le=50, description="The most to return.")]


class _Tools:
    def __init__(self, store: Store) -> None:
        self._store, self._keys, self._ledger = store, Keys(store), Ledger(store)

    def brief(self, max_chars: Annotated[int, Field(ge=500, le=_MOST_CHARACTERS)] = 4000) -> str:
        """Where things stand on this branch: open next steps, the last session, the phase and
        features, decisions and notes. Its last line says what did not fit in max_chars."""
        return as_data(Brief(self._store).text(max_chars - len(as_data(""))))

    def add_note(self, text: str, kind: Literal["note", "decision", "next"] = "note") -> str:
        """Add a line to PROGRESS.md for later sessions: a note, a decision with its reason, or a
        next step, which heads every brief until it is closed. Returns its id."""
        return self._ledger.note(text, kind).id

    def close_note(self, id: str, text: str = "done") -> str:
        """Close a next step, or withdraw a note or a decision, by the id that the brief shows.
        The text may say how it ended. Its line stays in PROGRESS.md."""
        self._ledger.close_note(id, text)
        return "Closed."

    def get_key(
        self,
        key: str,
        namespace: Namespace = "agent",
        start: Annotated[int, Field(ge=0, description="For a long value: where to go on.")] = 0,
    ) -> str:
        """A key's value, as JSON, such as `phase` or `features`."""
        if (change := self._keys.get(key, namespace)) is None:
            raise ToolError(f"There is no key {key!r:.200} in the namespace {namespace!r:.200}.")
        text, end = _json(change.value), start + _PAGE_CHARACTERS
        more = f"\nIt has {len(text):,} characters: go on with start={end}." * (len(text) > end)
        return as_data(text[start:end]) + more

    def set_key(
        self,
        key: str,
        value_json: Annotated[str, Field(description='As JSON, so text has quotes: "done".')],
        namespace: Namespace = "agent",
        field: Annotated[
            str | None,
            Field(description="Set only this field of an object, and keep the others."),
        ] = None,
    ) -> str:
        """Save a value under a key; the earlier one stays in its history. To mark one feature,
        give key=features, field=NAME and its status."""
        value = parse_json(value_json, "value_json")

        def save_field() -> None:
            if not isinstance(whole := self._keys.load(key, {}, namespace), dict):
                raise InvalidInputError(f"The key {key!r:.200} holds no object. Set it whole.")
            self._keys.save(key, whole | {field: value}, namespace)

        if field is None:
            self._keys.save(key, value, namespace)
        else:
            self._store.atomically(save_field)
        return "Saved."

    def key_history(self, key: str, namespace: Namespace = "agent", limit: Limit = 10) -> str:
        """A key's last values, newest first, with when and by which session each was saved. They
        include those of other branches that were checked out here. Long values are cut."""
        changes = self._keys.history(key, namespace, reverse=True, limit=limit + 1)
        rows = [
            f"{when(it.time)} {it.session or it.meta.get('file') or '-'}"
            + (" (guessed): " if it.meta.get("session_guessed") else ": ")
            + ("(deleted)" if it.deleted else _json(it.value))
            for it in changes
        ]
        return _rows(rows, limit, "That key has no history.")

    def search(self, text: str, limit: Limit = 10) -> str:
        """Find text, in any case, in notes, sessions, keys and PROGRESS.md, newest first. It covers
        all the past and every branch, abandoned ones too: the brief says what holds now."""
        with suppress(FileContentError):
            self._ledger.update(files=False)
        unreadable: list[str] = []
        hits = projections.search(
            self._store, text, limit=limit + 1, on_unreadable=unreadable.append
        )
        rows = [f"{when(it.time)} {it.kind} {it.name:.80}: {it.snippet}" for it in hits]
        unread = f"\n{len(unreadable):,} encrypted, binary or malformed values were not searched."
        return _rows(rows, limit, "Nothing was found.") + unread * bool(unreadable)


def _json(value: Any) -> str:
    return safe(json.dumps(to_jsonable(value), ensure_ascii=False))


def _rows(rows: Iterable[str], limit: int, if_none: str) -> str:
    lines = [safe(row[: _ROW_CHARACTERS + 1]) for row in rows]
    lines = [it if len(it) <= _ROW_CHARACTERS else it[: _ROW_CHARACTERS - 1] + "…" for it in lines]
    more = "\nThere are more." * (len(lines) > limit)
    return as_data("\n".join(lines[:limit])) + more if lines else if_none


def make_server(store: Store) -> MCPServer[Any]:
    server: MCPServer[Any] = MCPServer(
        "eventstore", instructions=_INSTRUCTIONS, log_level="WARNING"
    )
    tools, hosted = _Tools(store), HostedSessions(store)

    def add(tool: Callable[P, str], *, only_reads: bool) -> None:
        @wraps(tool)
        def call(*arguments: P.args, **named: P.kwargs) -> str:
            try:
                with hosted.acting(as_server=True):
                    return tool(*arguments, **named)
            except EventStoreError as error:
                raise ToolError(FailedError(str(error)).message[:1000]) from error

        hints = ToolAnnotations(
            read_only_hint=only_reads, destructive_hint=False, open_world_hint=False
        )
        description = " ".join(str(tool.__doc__).split())
        server.add_tool(call, description=description, annotations=hints, structured_output=False)

    add(tools.brief, only_reads=True)
    add(tools.add_note, only_reads=False)
    add(tools.close_note, only_reads=False)
    add(tools.get_key, only_reads=True)
    add(tools.set_key, only_reads=False)
    add(tools.key_history, only_reads=True)
    add(tools.search, only_reads=True)
    return server
