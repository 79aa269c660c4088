"""One call to a model, as the runtime sees it whoever the provider is. Pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from loopplan import jsontext
from loopplan.shapes import JsonObject

Message = JsonObject
"""In the OpenAI chat format, which LiteLLM translates for each provider."""

_TOKENS_AROUND_A_MESSAGE = 4


@dataclass(frozen=True, slots=True)
class Call:
    messages: Sequence[Message]
    tools: Sequence[JsonObject] = ()
    schema: JsonObject | None = None
    """Asks for a JSON object."""


@dataclass(slots=True)
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class Reply:
    """Filled in as it arrives, so that a call which is cut off can still be counted."""

    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    calls_by_index: dict[int | None, ToolCall] = field(default_factory=dict)
    truncated: bool = False
    billable: bool = False
    """The provider has the request and has not refused it."""
    reported_tokens: int = 0

    def tokens(self, call: Call) -> int:
        if self.reported_tokens or not self.billable:
            return self.reported_tokens
        prompt = jsontext.dumps([call.messages, call.tools])
        return estimate_tokens(prompt, self.text + self.reasoning + "".join(c.arguments for c in self.tool_calls))

    def as_message(self) -> Message:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
            for call in self.tool_calls
        ]
        # DeepSeek refuses the next call unless its reasoning comes back with the tool calls.
        reasoning = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return {"role": "assistant", "content": self.text or None, "tool_calls": calls, **reasoning}


class ChatModel(Protocol):
    async def answer(self, call: Call, reply: Reply, on_text: Callable[[str], None] | None) -> None:
        """Fill in the reply, streaming it if `on_text` is given. Raises Refused."""


def estimate_tokens(*messages: str) -> int:
    """Four ASCII characters make a token; in Chinese and most other scripts each character does."""
    total = 0
    for text in messages:
        plain = len(text.encode("ascii", "ignore"))
        total += -(-plain // 4) + len(text) - plain + _TOKENS_AROUND_A_MESSAGE
    return total
