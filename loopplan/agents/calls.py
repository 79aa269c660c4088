"""One call to a model, as the runtime sees it whoever the provider is. Pure."""

import math
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject

Message = JsonObject
"""In the OpenAI chat format, which LiteLLM translates for each provider."""

_TOKENS_AROUND_A_MESSAGE = 4


class UnbilledError(ApiError):
    """A failure that certainly cost nothing and did nothing, and that is likely to pass."""

    def __init__(self, code: str, message: str, asked_seconds: float = 0) -> None:
        super().__init__(503, code, message, retry_after=math.ceil(asked_seconds) or 5)
        self.asked_seconds = asked_seconds
        """How long the provider asked us to wait, or 0."""


@dataclass(frozen=True, slots=True)
class ModelCall:
    messages: Sequence[Message]
    tools: Sequence[JsonObject] = ()
    schema: JsonObject | None = None
    """Asks for a JSON object. It is never set together with tools, because few providers can do both at once."""


@dataclass(slots=True)
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    signatures: JsonObject = field(default_factory=dict)
    """Fields that the provider wants back with this call, such as Gemini's thought signature."""

    def parsed_arguments(self) -> JsonObject:
        """Raises ValueError, with a message for the model."""
        text = self.arguments.strip()
        # Some servers stream an empty object ahead of the real arguments, and some encode the arguments twice.
        try:
            value = jsontext.parse(text.removeprefix("{}") or "{}")
            value = jsontext.parse(value) if isinstance(value, str) else value
        except ValueError as error:
            raise ValueError(f"the arguments are not JSON ({error}): {text[:200]}") from None
        if not isinstance(value, dict | None):
            raise ValueError("the arguments must be a JSON object")
        return value or {}

    def as_sent(self) -> JsonObject:
        """Providers refuse a conversation that holds a malformed call, even their own, so it is repaired here."""
        try:
            arguments = jsontext.dumps(self.parsed_arguments())
        except ValueError:
            arguments = "{}"
        function = {"name": legal_tool_name(self.name), "arguments": arguments}
        return {"id": self.id, "type": "function", "function": function, **self.signatures}


@dataclass(frozen=True, slots=True)
class Tokens:
    prompt: int = 0
    completion: int = 0
    """Reasoning included."""
    cache_read: int = 0
    cache_written: int = 0
    """These two are parts of the prompt, which providers charge at other rates."""
    estimated: bool = False

    @property
    def total(self) -> int:
        return self.prompt + self.completion


@dataclass(slots=True)
class Reply:
    """Filled in as it arrives, so that a call which is cut off can still be counted."""

    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    signatures: JsonObject = field(default_factory=dict)
    """Fields that the provider wants back unchanged, such as Anthropic's signed thinking blocks."""
    source: JsonObject = field(default_factory=dict)
    """Which model wrote the reply, and a digest of the conversation that it was given."""
    truncated: bool = False
    billable: bool = False
    """The provider has the request and has not refused it."""
    reported: Tokens = Tokens()
    last_heard: float | None = None
    """When the latest piece arrived, by `time.monotonic`."""

    def tokens(self, call: ModelCall) -> Tokens:
        if self.reported.total or not self.billable:
            return self.reported
        prompt = jsontext.dumps([call.messages, call.tools])
        said = self.text + self.reasoning + "".join(c.arguments for c in self.tool_calls)
        return Tokens(estimate_tokens(prompt), estimate_tokens(said) if said else 0, estimated=True)

    def make_ids_unique(self, earlier: Sequence[Message]) -> None:
        """Some servers leave the ids of tool calls out or repeat them, and then refuse to be sent the same."""
        taken = {"", *tool_call_ids(earlier)}
        # A call that arrives twice under one id is one call, and its tool must not act twice.
        distinct: dict[object, ToolCall] = {}
        for number, call in enumerate(self.tool_calls):
            distinct.setdefault((call.id or number, call.name, call.arguments), call)
        self.tool_calls = list(distinct.values())
        for call in self.tool_calls:
            if call.id in taken:
                call.id = secrets.token_hex(5)[:9]  # Mistral accepts nothing but nine letters and digits.
            taken.add(call.id)

    def as_message(self) -> Message:
        optional = {"tool_calls": [call.as_sent() for call in self.tool_calls], "reasoning_content": self.reasoning}
        present = {name: value for name, value in optional.items() if value}
        return {"role": "assistant", "content": self.text, **present, **self.signatures, "source": self.source}


class ChatModel(Protocol):
    enforces_schema: bool
    """The provider can hold an answer to a JSON Schema."""

    async def answer(self, call: ModelCall, reply: Reply, on_text: Callable[[str], None] | None) -> None:
        """Fill in the reply, streaming it if `on_text` is given. Raises ApiError."""


class CallMeter(Protocol):
    """Admits and records the model calls of one run."""

    async def admit(self) -> None:
        """Raises ApiError if the next call must not be made."""

    def recording(self, call: ModelCall, reply: Reply, seconds_left: float) -> AbstractContextManager[None]:
        """The call is made inside this block."""

    async def finish(self) -> None:
        """The run has made its last call."""


def text_of(content: Any, kind: Literal["text", "thinking"]) -> str:
    """Content is text or, as from Mistral's reasoning models, a list of typed parts."""
    if isinstance(content, list):
        return "".join(text_of(part.get(kind), "text") for part in content if part.get("type") == kind)
    return content if isinstance(content, str) and kind == "text" else ""


def tool_call_ids(messages: Sequence[Message]) -> set[str]:
    return {call["id"] for message in messages for call in message.get("tool_calls", ())}


def legal_tool_name(name: str) -> str:
    """Every provider accepts up to 64 letters, digits, `_` and `-`, if the first is a letter or `_`."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)[:64]


def estimate_tokens(*messages: str) -> int:
    """Four ASCII characters make a token; in Chinese and most other scripts each character does."""
    total = 0
    for text in messages:
        plain = len(text.encode("ascii", "ignore"))
        total += -(-plain // 4) + len(text) - plain + _TOKENS_AROUND_A_MESSAGE
    return total
