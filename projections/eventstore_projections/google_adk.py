"""Sessions for Google's Agent Development Kit."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from itertools import islice
from typing import Any

import eventstore
from eventstore import (
    ConflictError,
    EventStoreError,
    InvalidInputError,
    InvalidValueError,
    MissingExtraError,
    NewEvent,
    Store,
    stream_parts,
)
from eventstore.toolkit import check_name
from eventstore_projections._conversations.adk import APP_ROOT, ROOT, SHARED, USER_ROOT, name_under
from eventstore_projections._conversations.revisions import (
    IS_NEWS,
    Current,
    Item,
    Revision,
    digest,
    in_turn,
    items_of,
    read,
    record_of,
    records_of,
    revise,
)
from eventstore_projections._kit.arguments import as_stored, check_store
from eventstore_projections._kit.attribution import attributed
from eventstore_projections._kit.present import latest_now

try:
    from google.adk.errors import StaleSessionError
    from google.adk.errors.already_exists_error import AlreadyExistsError
    from google.adk.errors.session_not_found_error import SessionNotFoundError
    from google.adk.events import Event
    from google.adk.platform.time import get_time
    from google.adk.platform.uuid import new_uuid
    from google.adk.sessions import BaseSessionService, Session
    from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python
except ImportError as error:
    raise MissingExtraError("Google ADK's session service", "google-adk") from error

__all__ = ["EventLogSessionService"]

_State = dict[str, Any]
_APP, _USER, _TEMP = "app:", "user:", "temp:"


class _StaleSessionError(ConflictError, StaleSessionError):
    pass


class _AlreadyExistsError(ConflictError, AlreadyExistsError):
    pass


class _SessionNotFoundError(EventStoreError, SessionNotFoundError):
    pass


class EventLogSessionService(BaseSessionService):
    """ADK's session service: ``Runner(..., session_service=EventLogSessionService(store))``."""

    def __init__(self, store: Store) -> None:
        self._store = check_store(store)

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        """Raises ADK's ``AlreadyExistsError`` if the user has a session with this id."""
        id = _trimmed(session_id) or new_uuid()
        stream, time = _stream_of(app_name, user_id, id), get_time()
        if not isinstance(state, dict | None):
            raise InvalidInputError(f"state must be a dict, not {type(state).__name__}.")
        made: list[Session] = []

        def plan(current: Current) -> Revision:
            if current.record is not None:
                raise _AlreadyExistsError(f"Session with id {id} already exists.")
            given = _storable(_lasting(state or {}))
            shared = self._of_users(app_name, user_id).get(user_id, {})
            made.append(_session(stream, self._of_app(app_name) | shared | given, time))
            return self._revision(stream, {}, given, time)._replace(meta={IS_NEWS: True})

        saved = await in_turn(self._store, stream, lambda: revise(self._store, stream, plan))
        return _marked(made[-1], saved)

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        """With its events in the order in which they were appended."""
        if not (id := _trimmed(session_id)):
            return None
        store, stream = self._store, _stream_of(app_name, user_id, id)
        wanted = config or GetSessionConfig()

        def find() -> tuple[Session, list[Any]] | None:
            if (record := record_of(store, store.last(stream))) is None:
                return None
            items: Iterator[Any] = (event.data for event in items_of(store, stream))
            if (earliest := wanted.after_timestamp) is not None:
                items = (item for item in items if item["timestamp"] >= earliest)
            latest = [*islice(items, wanted.num_recent_events)]
            return self._sessions([record], app_name, user_id)[0], latest

        def fill(session: Session, latest: list[Any]) -> Session:
            session.events = [Event.model_validate(item) for item in reversed(latest)]
            return session

        return await read(store, find, lambda found: fill(*found) if found else None)

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        """With their state and no events, the least recently updated first."""
        store = self._store
        prefix = _stream_of(app_name, *([] if user_id is None else [user_id])) + "/"

        def find() -> list[Session]:
            return self._sessions(records_of(store, store.latest(prefix)), app_name, user_id)

        def in_order(sessions: list[Session]) -> ListSessionsResponse:
            sessions.sort(key=lambda it: (it.last_update_time, it.user_id, it.id))
            return ListSessionsResponse(sessions=sessions)

        return await read(store, find, in_order)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Erase the session. What it wrote to the app's and the user's state stays."""
        if id := _trimmed(session_id):
            store, stream = self._store, _stream_of(app_name, user_id, id)
            await in_turn(store, stream, lambda: store.aio.erase(stream, reason="delete"))

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        """The keys come without ``user:``."""
        check_name(user_id, "A user's id")
        return await read(
            self._store,
            lambda: self._of_users(app_name, user_id).get(user_id, {}),
            lambda state: {key.removeprefix(_USER): value for key, value in state.items()},
        )

    async def append_event(self, session: Session, event: Event) -> Event:
        """Raises ADK's ``StaleSessionError`` if the session was written since it was read."""
        await self._append(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Append all of the events, or none."""
        await self._append(session, events := list(events))
        return events

    async def _append(self, session: Session, events: list[Event]) -> None:
        if not isinstance(session, Session) or not all(isinstance(it, Event) for it in events):
            raise InvalidInputError("Give one of ADK's sessions, and its events.")
        stream = _stream_of(session.app_name, session.user_id, session.id)
        whole = [event for event in events if not event.partial]
        taken: list[Event] = []

        def plan(current: Current) -> Revision | None:
            if current.record is None:
                raise _SessionNotFoundError(f"Session {session.id} not found.")
            is_stale = _is_stale(session, current.record)
            current.has_repeats |= is_stale  # it may have missed only its own first delivery
            items = [*map(_item_of, whole)]
            fresh = current.unseen(items)
            by_key = {item.key: event for item, event in zip(items, whole, strict=True)}
            taken[:] = [by_key[item.key] for item in fresh]
            if not fresh:
                return None
            if is_stale:
                raise _StaleSessionError(
                    f"Session {session.id} has been written since it was read. Get it again."
                )
            deltas = (item.data["actions"]["state_delta"] for item in fresh)
            delta = {key: value for each in deltas for key, value in each.items()}
            state, time = current.record.data["state"], taken[-1].timestamp
            return self._revision(stream, state, delta, time)._replace(items=fresh)

        async def append() -> None:
            _marked(session, await revise(self._store, stream, plan))
            for event in taken:
                await BaseSessionService.append_event(self, session, event)
                session.last_update_time = event.timestamp

        if whole:
            await in_turn(self._store, stream, append)

    def _revision(self, stream: str, state: _State, delta: _State, time: float) -> Revision:
        app, user, _ = stream_parts(stream)
        own, shared, meta = dict(state), [], attributed(self._store)
        for key, value in delta.items():
            if key.startswith(_APP):
                shared.append(NewEvent(name_under(APP_ROOT, app, key), SHARED, value, meta=meta))
            elif key.startswith(_USER):
                name = name_under(USER_ROOT, app, user, key)
                shared.append(NewEvent(name, SHARED, value, meta=meta))
            else:
                own[key] = value
        return Revision({"state": own, "last_update_time": time}, elsewhere=shared)

    def _sessions(
        self, records: list[eventstore.Event], app: str, user: str | None
    ) -> list[Session]:
        of_app, of_users, sessions = self._of_app(app), self._of_users(app, user), []
        for record in records:
            shared = deepcopy(of_app | of_users.get(stream_parts(record.stream)[1], {}))
            state, time = record.data["state"] | shared, record.data["last_update_time"]
            sessions.append(_marked(_session(record.stream, state, time), record))
        return sessions

    def _of_app(self, app: str) -> _State:
        values = latest_now(self._store, name_under(APP_ROOT, app) + "/")
        return {stream_parts(event.stream)[1]: event.data for event in values}

    def _of_users(self, app: str, user: str | None) -> dict[str, _State]:
        """By user: the state of this one, or of all."""
        prefix = name_under(USER_ROOT, app, *([] if user is None else [user])) + "/"
        found: dict[str, _State] = {}
        for event in latest_now(self._store, prefix):
            _, owner, key = stream_parts(event.stream)
            found.setdefault(owner, {})[key] = event.data
        return found


def _stream_of(*parts: str) -> str:
    for part, what in zip(parts, ("An app's name", "A user's id", "A session's id"), strict=False):
        check_name(part, what)
    return name_under(ROOT, *parts)


def _trimmed(id: str | None) -> str:
    return "" if id is None else check_name(id, "A session's id").strip()


def _session(stream: str, state: _State, time: float) -> Session:
    app, user, id = stream_parts(stream)
    return Session(app_name=app, user_id=user, id=id, state=state, last_update_time=time)


def _marked(session: Session, record: eventstore.Event | None) -> Session:
    """ADK keeps a place in each session for its service's mark of the revision."""
    if record is not None:
        session._storage_update_marker = str(record.offset)
    return session


def _is_stale(session: Session, record: eventstore.Event) -> bool:
    """A session that was made by hand, or came through JSON, has only its time to go by."""
    if (marker := getattr(session, "_storage_update_marker", None)) is not None:
        return bool(marker != str(record.offset))
    return bool(record.data["last_update_time"] > session.last_update_time)


def _lasting(state: _State) -> _State:
    if not all(isinstance(key, str) for key in state):
        raise InvalidInputError("The keys of a session's state must be strings.")
    return {key: value for key, value in state.items() if not key.startswith(_TEMP)}


def _item_of(event: Event) -> Item:
    """As in ADK's own service, only an equal event is a repeat, and not one with the same id."""
    fields = event.model_dump(exclude_none=True, exclude={"actions": {"state_delta"}})
    fields["actions"]["state_delta"] = _lasting(event.actions.state_delta)
    if event.actions.requested_auth_configs:  # a scheme's class is found only by its aliases
        fields["actions"]["requested_auth_configs"] = event.actions.model_dump(
            include={"requested_auth_configs"}, exclude_none=True, by_alias=True
        )["requestedAuthConfigs"]
    item = _storable(fields)
    try:
        Event.model_validate(item)
    except ValueError as error:
        raise InvalidValueError(f"The event could not be loaded again: {error}") from error
    return Item(item, digest(item))


def _storable(value: Any) -> Any:
    """What the log has no type for, such as a path or a URL, is put as Pydantic puts it in JSON."""
    try:
        return as_stored(value)
    except InvalidValueError as refusal:
        try:
            return as_stored(_lowered(value))
        except (ValueError, RecursionError):
            raise refusal from None


def _lowered(value: Any) -> Any:
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if isinstance(value, dict):
        return {key: _lowered(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_lowered, value)]
    try:
        return as_stored(value)
    except InvalidValueError:
        return to_jsonable_python(value)
