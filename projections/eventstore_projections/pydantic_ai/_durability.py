"""Recordings as Pydantic AI's durable execution engine.

Pydantic AI hands each model request, tool call and the like to an engine as an *operation*. Here
each is a recorded call, whose arguments are the operation's parameters. Those hold ids and times
that are new in every run, so they are stored without them: else no run would match its record.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    durable_unit_scope,
)
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT
from pydantic_core import to_jsonable_python

from eventstore.toolkit import Encoded
from eventstore_projections._recordings.calling import Invocation, Terms
from eventstore_projections._recordings.decorator import Classes, exception_classes, run_async
from eventstore_projections._recordings.errors import CallInDoubtError, DivergenceError
from eventstore_projections._recordings.run import find_place

_TIMES = {
    "timestamp",
    "request_timestamp",
    "duration",
    "timing",
    "failed_attempts",
    "history_digest",
}
_IDS = {"run_id", "conversation_id", "enqueue_id", "capability_id", "origin", "create_token"}
_NOT_DATA = {"ctx", "run_context", "tool", "tool_def", "model", "discovered_fingerprint"}
_NOT_SENT = {"usage"}  # its fields and prices change between releases
_TAGS = {"kind", "part_kind", "event_kind"}


class RecordingDurability(BaseDurabilityCapability[AgentDepsT]):
    """Makes an agent's model and tool calls part of the recording that it is run in, if any.

    ``raises`` names the exceptions that come back as their class, besides Pydantic AI's own. The
    other arguments are those of any of its engines.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="eventstore",
        durable_unit_noun="recorded call",
        durable_container_noun="recording",
        codec=JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-in-durable-unit",  # so a replay connects to no server
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        nondeterminism_error_types=(DivergenceError, CallInDoubtError),
    )

    def __init__(
        self,
        *,
        raises: Classes = (),
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        ours = _with_subclasses([AgentRunError, UserError, ModelRetry])
        self._raises = *exception_classes(raises), *ours

    @property
    def in_durable_context(self) -> bool:
        return find_place() is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        default = self.default_model_id or "default"
        return _Backend(JournalOperationNamer(self.name, default_model_id=default), self._raises)


def _with_subclasses(classes: Iterable[type[Exception]]) -> Iterator[type[Exception]]:
    for cls in classes:
        yield cls
        yield from _with_subclasses(cls.__subclasses__())


@dataclasses.dataclass
class _Backend(DurableOperationBackend[Any]):
    namer: JournalOperationNamer
    raises: Sequence[type[Exception]]

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> _Bound:
        return _Bound(operation, self)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> Any:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclasses.dataclass
class _Bound:
    operation: DurableOperation[Any, Any, Any]
    backend: _Backend

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        operation, id = self.operation, self.operation.operation_id
        if (where := find_place()) is None:
            return await operation.handler(params)

        async def run() -> object:
            with durable_unit_scope():
                return operation.result_codec.dump(await operation.handler(params))

        label = operation.invocation_label(params) if operation.invocation_label else None
        name = self.backend.namer.invocation_name(id, label=label).operation_name
        arguments = _plain(params)
        if model := getattr(id, "model_name", None):
            arguments["model"] = model
        if isinstance(ctx := getattr(params, "ctx", None), RunContext) and ctx.tool_call_id:
            arguments["tool_call_id"] = ctx.tool_call_id
        terms = Terms(name, raises=self.backend.raises, is_async=True)
        call = Invocation(where, terms, Encoded(arguments))
        return operation.result_codec.load(await run_async(call, run))


def _plain(value: Any) -> Any:
    """Only to be compared and read, so it need not be possible to make the value again."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=ascii)
    if isinstance(value, BaseModel):  # a default may be the time, or a new id
        return _plain(value.model_dump(exclude_unset=True))
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return to_jsonable_python(value, fallback=lambda it: type(it).__name__)
    cls: type = type(value)
    given = ((name, getattr(value, name), default) for name, default in _fields(cls))
    plain = {
        name: _plain(it)
        for name, it, default in given
        if type(it) is not type(default) or it != default
    }
    if isinstance(settings := plain.get("model_settings"), dict):
        settings.pop("extra_headers", None)  # where keys are kept
    return plain


@cache
def _fields(cls: type) -> list[tuple[str, Any]]:
    """Each with a value at which it is left out, so that a release may add fields of its own."""
    fields = dataclasses.fields(cls)
    if not cls.__module__.startswith("pydantic_ai."):
        return [(it.name, dataclasses.MISSING) for it in fields]
    return [
        (it.name, dataclasses.MISSING if it.name in _TAGS else _default(it))
        for it in fields
        if it.name[0] != "_" and it.name not in _TIMES | _IDS | _NOT_DATA | _NOT_SENT
    ]


def _default(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory() if field.default_factory in (list, dict, set) else field.default
