"""LangGraph's checkpoints to their stored form, and back."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple, PendingWrite

from eventstore import InvalidInputError
from eventstore_projections.langgraph import _transcripts as transcripts
from eventstore_projections.langgraph._codec import Codec
from eventstore_projections.langgraph._internals import TranscriptWrite
from eventstore_projections.threads._events import Saved, Write, split_metadata

if TYPE_CHECKING:
    from langgraph.checkpoint.base import DeltaChannelHistory


def address(config: RunnableConfig) -> tuple[Any, str, str | None]:
    """The thread, namespace and checkpoint that a config names."""
    named = config.get("configurable") or {}
    if named.get("thread_id") is None:
        raise InvalidInputError('The config names no thread: {"configurable": {"thread_id": ...}}.')
    return named["thread_id"], named.get("checkpoint_ns") or "", named.get("checkpoint_id") or None


def config_of(thread_id: Any, namespace: str, checkpoint_id: str) -> RunnableConfig:
    named = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": named}


def redacted(value: Any, names: Collection[str]) -> Any:
    """Metadata without the keys of these names, at any depth."""
    if type(value) is dict:
        return {key: redacted(item, names) for key, item in value.items() if key not in names}
    if type(value) in (list, tuple):
        return type(value)(redacted(item, names) for item in value)
    return value


def to_saved(
    codec: Codec, config: RunnableConfig, checkpoint: Checkpoint, metadata: Mapping[str, Any]
) -> tuple[Saved, dict[str, TranscriptWrite]]:
    """All channels are taken, not only those with a new version: a node may change one in place."""
    _, namespace, parent = address(config)
    fields: dict[str, Any] = dict(checkpoint)
    values = dict(fields.pop("channel_values"))
    writes = {
        channel: write._replace(
            entries=[entry._replace(value=codec.dump_whole(entry.value)) for entry in write.entries]
        )
        for channel, write in transcripts.take_out(values).items()
    }
    small, bulky = split_metadata(metadata)
    saved = Saved(
        namespace=namespace,
        id=fields.pop("id"),
        parent=parent and str(parent),
        ts=fields.pop("ts", None),
        metadata=small,
        v=fields.pop("v", None),
        versions=fields.pop("channel_versions", {}),
        seen=fields.pop("versions_seen", {}),
        updated=fields.pop("updated_channels", False),
        values={channel: codec.dump(value) for channel, value in values.items()},
    )
    for name, rest in (("fields", fields), ("metadata", bulky)):
        if rest:
            saved.extra[name] = codec.dump(rest)
    return saved, writes


def metadata_of(codec: Codec, saved: Saved) -> Any:
    bulky = saved.extra.get("metadata")
    return saved.metadata if bulky is None else saved.metadata | codec.load(bulky)


def pending(codec: Codec, writes: list[Write]) -> list[PendingWrite]:
    return [(write.task, write.channel, codec.load(write.value)) for write in writes]


def checkpoint_of(codec: Codec, saved: Saved) -> Any:
    if "whole" in saved.extra:
        return codec.load(saved.extra["whole"])
    return {
        "v": saved.v,
        "id": saved.id,
        "ts": saved.ts,
        "channel_values": {channel: codec.load(value) for channel, value in saved.values.items()},
        "channel_versions": saved.versions,
        "versions_seen": saved.seen,
        **({} if saved.updated is False else {"updated_channels": saved.updated}),
        **(codec.load(saved.extra["fields"]) if "fields" in saved.extra else {}),
    }


def histories(
    codec: Codec, ancestors: Iterable[tuple[Saved, list[Write]]], channels: Iterable[str]
) -> dict[str, DeltaChannelHistory]:
    """DeltaChannels' seeds and writes, by decoding each ancestor in full, the nearest first."""
    found: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    for saved, writes in ancestors:
        values = checkpoint_of(codec, saved)["channel_values"]
        for channel, history in found.items():
            if "seed" not in history:
                history["writes"][:0] = pending(codec, [w for w in writes if w.channel == channel])
                if channel in values:
                    history["seed"] = values[channel]
        if all("seed" in history for history in found.values()):
            break
    return found


def to_tuple(codec: Codec, thread_id: Any, saved: Saved, writes: list[Write]) -> CheckpointTuple:
    return CheckpointTuple(
        config_of(thread_id, saved.namespace, saved.id),
        checkpoint_of(codec, saved),
        metadata_of(codec, saved),
        config_of(thread_id, saved.namespace, saved.parent) if saved.parent else None,
        pending(codec, writes),
    )
