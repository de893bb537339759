"""Real agents on a scripted model."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import ToolException, tool


class Scripted(BaseChatModel):
    """Says each line in turn: a text, or a tool's name and arguments. It counts its tokens."""

    script: list[Any]
    said: list[Any] = []  # noqa: RUF012
    seen: list[Any] = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **__):
        number = len(self.said)
        line = self.script[min(number, len(self.script) - 1)]
        calls = [] if isinstance(line, str) else line if isinstance(line, list) else [line]
        usage = {"input_tokens": 100 + number, "output_tokens": 10, "total_tokens": 110 + number}
        message = AIMessage(
            "" if calls else line,
            tool_calls=[
                {"id": f"call-{number}-{n}", "name": name, "args": args}
                for n, (name, args) in enumerate(calls)
            ],
            usage_metadata=usage,
        )
        self.said.append(message)
        self.seen.append(messages)
        return ChatResult(generations=[ChatGeneration(message=message)])

    @property
    def tokens(self):
        return sum(message.usage_metadata["total_tokens"] for message in self.said)


@tool
def refund(amount: int) -> str:
    """Pay money back."""
    if amount > 1000:
        raise ToolException("That is too much.")
    return f"Refunded {amount}."


refund.handle_tool_error = True
