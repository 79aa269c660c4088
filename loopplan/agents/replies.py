"""Builds a Reply from a whole response or from the chunks of a stream, both in OpenAI's format."""

import re
import time
from typing import Any, Literal

from loopplan.agents.calls import Reply, ToolCall, text_of
from loopplan.agents.exchange import TooLarge
from loopplan.base import jsontext, limits
from loopplan.base.shapes import JsonObject

SIGNED_LISTS = ("thinking_blocks", "reasoning_details", "reasoning_items")
"""Where Anthropic, OpenRouter and OpenAI's Responses API put signed or encrypted reasoning."""

_MOST_TOOL_CALLS = 128
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Each provider has its own names for the ways in which a reply can end early.
_BROKEN = re.compile(r"error|abort|cancel|insufficient|malformed|unexpected|missing|too_many|repetition|timeout")
_FILTERED = re.compile(r"filter|refus|safety|guardrail|sensitive|prohibited|recitation|blocklist|spii")
_TOO_LONG = re.compile(r"length|max_tokens")


class ReplyBuilder:
    def __init__(self, reply: Reply) -> None:
        self.finish_reasons: set[str] = set()
        self._reply = reply
        self._calls_by_index: dict[int, ToolCall] = {}
        self._unsigned_blocks: dict[object, JsonObject] = {}
        self._signed_size = 0

    def add(self, response: JsonObject) -> str:
        """Add a whole response or one chunk, and return its text. Raises TooLarge."""
        reply, usage = self._reply, response.get("usage") or {}
        counted = (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
        # Gemini's compatible API counts thoughts in the total alone.
        reply.reported_tokens = max(reply.reported_tokens, counted, usage.get("total_tokens") or 0)
        if not response.get("choices"):
            return ""
        reply.last_heard = time.monotonic()
        choice = _storable(response["choices"][0])
        streamed = "message" not in choice
        part = choice.get("delta" if streamed else "message") or {}
        # LiteLLM moves the fields that it does not know into `provider_specific_fields`.
        choice, part = ((found.get("provider_specific_fields") or {}) | found for found in (choice, part))
        reasons = [choice.get("finish_reason"), choice.get("native_finish_reason"), part.get("refusal") and "refusal"]
        self.finish_reasons.update(str(reason) for reason in reasons if reason)
        text = text_of(part.get("content"), "text")
        reply.text += text
        reply.reasoning += part.get("reasoning_content") or text_of(part.get("content"), "thinking")
        self._add_signatures(part, streamed)
        for piece in part.get("tool_calls") or ():
            self._add_tool_call(piece, streamed)
        size = len(reply.text) + len(reply.reasoning) + sum(len(call.arguments) for call in reply.tool_calls)
        if size > limits.VALUE_BYTES or self._signed_size > limits.REQUEST_BYTES:
            raise TooLarge
        return text

    def ending(self) -> Literal["complete", "truncated", "filtered", "broken"]:
        reasons = " ".join(self.finish_reasons).lower()
        if not reasons or _BROKEN.search(reasons):
            return "broken"
        if _FILTERED.search(reasons):
            return "filtered"
        return "truncated" if _TOO_LONG.search(reasons) else "complete"

    def _add_signatures(self, part: JsonObject, streamed: bool) -> None:
        kept = self._reply.signatures
        if signatures := part.get("thought_signatures"):
            kept["provider_specific_fields"] = {"thought_signatures": signatures}
        if extra := part.get("extra_content"):
            kept["extra_content"] = extra
        for name in SIGNED_LISTS:
            for piece in part.get(name) or ():
                self._signed_size += jsontext.size(piece)
                # A stream sends a block's text in pieces and its signature last. The signature covers the whole text.
                key = (name, piece.get("type"), piece.get("index"))
                if (block := self._unsigned_blocks.pop(key, None)) is None:
                    kept.setdefault(name, []).append(block := dict(piece))
                else:
                    for field, value in piece.items():
                        continues = field in ("thinking", "text", "summary") and isinstance(value, str)
                        block[field] = (block.get(field) or "") + value if continues else block.get(field) or value
                if streamed and not any(block.get(field) for field in ("signature", "data", "encrypted_content")):
                    self._unsigned_blocks[key] = block

    def _add_tool_call(self, piece: JsonObject, streamed: bool) -> None:
        function, index = piece.get("function") or {}, piece.get("index") or 0
        arguments = function.get("arguments") or ""
        new = ToolCall(str(piece.get("id") or ""), (function.get("name") or "")[:256])
        new.arguments = arguments if isinstance(arguments, str) else jsontext.dumps(arguments)
        call = self._calls_by_index.get(index) if streamed else None
        if call is None or _begins_another(call, new):
            call = self._calls_by_index[index] = new
            self._reply.tool_calls.append(call)
        else:
            call.id, call.name = call.id or new.id, call.name or new.name
            call.arguments += new.arguments
        call.signatures |= {key: piece[key] for key in ("extra_content", "provider_specific_fields") if piece.get(key)}
        if len(self._reply.tool_calls) > _MOST_TOOL_CALLS:
            raise TooLarge


def _begins_another(call: ToolCall, piece: ToolCall) -> bool:
    """A piece says by its index which call it continues, but some servers give every call the same index or id."""
    if not (piece.name and call.name):
        return False
    if piece.name != call.name or (piece.id and call.id and piece.id != call.id):
        return True
    try:
        return piece.arguments.startswith("{") and bool(call.parsed_arguments())
    except ValueError:
        return False


def _storable(value: Any) -> Any:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value
