"""The entries of a Claude Agent SDK transcript, which wrap Anthropic's messages."""

from __future__ import annotations

from eventstore_projections._kit.chat_dicts import Fields, fields_of


def as_chats(fields: Fields) -> list[Fields] | None:
    message = fields_of(fields.get("message"))
    if fields.get("type") not in ("user", "assistant") or "content" not in message:
        return None
    failure = {"status": "error"} if fields.get("isApiErrorMessage") else {}
    return [{"role": fields["type"], "id": fields.get("uuid"), **message, **failure}]
