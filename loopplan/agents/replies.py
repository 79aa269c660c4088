"""Puts a reply together from what a provider sends, and separates its answer from the thoughts left in it."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from loopplan.agents.calls import Reply, Tokens, ToolCall, text_of
from loopplan.agents.exchange import TooLarge
from loopplan.base import jsontext, limits, tracing
from loopplan.base.shapes import JsonObject

_OPENING = ("<think>", "<thinking>", "<thought>", "<seed:think>", "[THINK]", "◁think▷")
_CLOSING = tuple(f"{tag[0]}/{tag[1:]}" for tag in _OPENING)
_TAGS = _OPENING + _CLOSING
_LONGEST_TAG = max(map(len, _TAGS))
_TAG = re.compile("|".join(map(re.escape, _TAGS)))
_CLOSING_TAG = re.compile("|".join(map(re.escape, _CLOSING)))
# A tag in a JSON string or in inline code is only being mentioned. Those two alternatives match so as to skip it.
_TAG_OR_MENTION = re.compile(rf'": ?"(?:[^"\\\n]|\\.)*+"|(?<!`)`(?:{_TAG.pattern})`(?!`)|(?P<tag>{_TAG.pattern})')


@dataclass(frozen=True, slots=True)
class Separated:
    answer: str
    thoughts: str = ""
    lacked_opening_tag: bool = False


def separate(text: str) -> Separated:
    if not _TAG.search(text):
        return Separated(text)
    with suppress(ValueError):
        jsontext.parse(text)
        return Separated(text)
    answer: list[str] = []
    thoughts: list[str] = []
    position, opened, lacked_opening_tag = 0, None, False
    for match in _TAG_OR_MENTION.finditer(text):
        if match["tag"] in _OPENING:
            opened = opened or match
        elif match["tag"]:
            if opened:
                answer.append(text[position : opened.start()])
                thoughts.append(text[opened.end() : match.start()])
            else:
                thoughts += [*answer, text[position : match.start()]]
                answer, lacked_opening_tag = [], True
            position, opened = match.end(), None
    rest = text[position:]
    # A tag that is never closed begins a thought only at the start of a line. Elsewhere it is part of a sentence.
    if opened and not text[position : opened.start()].rpartition("\n")[2].strip():
        rest = text[position : opened.start()]
        thoughts.append(text[opened.end() :])
    return Separated(("".join(answer) + rest).lstrip(), "".join(thoughts), lacked_opening_tag)


class StreamFilter:
    """Lets through the part of a streamed text that is certainly the answer.

    It drops a leading thought. After any other tag it lets nothing more through, and the caller shows the remainder
    once `separate` has seen the whole text.
    """

    def __init__(self, *, in_thought: bool) -> None:
        self.in_thought = in_thought
        self.shown = ""
        self._pending = ""
        self._after_thought = self._stopped = False

    def feed(self, piece: str) -> str:
        if self._stopped:
            return ""
        text = self._pending + piece
        if not self.shown and text.lstrip().startswith(_OPENING):
            self.in_thought = True
        if self.in_thought:
            if not (closing := _CLOSING_TAG.search(text)):
                self._pending = text[-_LONGEST_TAG:]
                return ""
            text, self.in_thought, self._after_thought = text[closing.end() :], False, True
        if self._after_thought and not self.shown:
            text = text.lstrip()
        if tag := _TAG.search(text):
            end, self._stopped = tag.start(), True
        else:
            tail = range(max(0, len(text) - _LONGEST_TAG), len(text))
            end = next((at for at in tail if any(known.startswith(text[at:]) for known in _TAGS)), len(text))
        if not self.shown and text[:end].isspace():
            end = 0
        self.shown += text[:end]
        self._pending = text[end:]
        return text[:end]


SIGNED_LISTS = ("thinking_blocks", "reasoning_details", "reasoning_items")
"""Where Anthropic, OpenRouter and OpenAI's Responses API put signed or encrypted reasoning."""

_MOST_TOOL_CALLS = 128
_MOST_TOKENS = 100_000_000
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Each provider has its own names for the ways in which a reply can end early.
_BROKEN = re.compile(r"error|abort|cancel|insufficient|malformed|unexpected|missing|too_many|repetition|timeout")
_FILTERED = re.compile(r"filter|refus|safety|guardrail|sensitive|prohibited|recitation|blocklist|spii")
_TOO_LONG = re.compile(r"length|max_tokens")


def _tokens(usage: JsonObject, before: Tokens) -> Tokens:
    """A stream may report its usage several times, or in parts."""

    def most(earlier: int, count: object) -> int:
        return max(earlier, int(count)) if isinstance(count, int | float) and 0 < count <= _MOST_TOKENS else earlier

    details = usage.get("prompt_tokens_details") or {}
    prompt = most(before.prompt, usage.get("prompt_tokens"))
    # Gemini's compatible API counts thoughts in the total alone.
    rest = most(0, usage.get("total_tokens")) - prompt
    return Tokens(
        prompt=prompt,
        completion=max(most(before.completion, usage.get("completion_tokens")), rest),
        cache_read=most(before.cache_read, details.get("cached_tokens")),
        cache_written=most(before.cache_written, usage.get("cache_creation_input_tokens")),
    )


class ReplyBuilder:
    def __init__(self, reply: Reply) -> None:
        self.finish_reasons: set[str] = set()
        self._reply = reply
        self._calls_by_index: dict[int, ToolCall] = {}
        self._unsigned_blocks: dict[object, JsonObject] = {}
        self._signed_size = 0

    def add(self, response: JsonObject) -> str:
        """Add a whole response or one chunk, and return its text. Raises TooLarge."""
        reply = self._reply
        if usage := response.get("usage"):
            reply.reported = _tokens(usage, reply.reported)
            tracing.note_usage(usage)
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
