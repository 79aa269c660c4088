"""Calls to one model's provider. A call that may have been billed is never made again."""

import asyncio
import json
import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from loopplan.agents import messages, output_formats, provider_errors, replies
from loopplan.agents.calls import ModelCall, Reply
from loopplan.agents.exchange import Exchange, TooLarge, observed
from loopplan.agents.messages import ReasoningRule
from loopplan.agents.prices import Prices
from loopplan.agents.replies import ReplyBuilder, StreamFilter
from loopplan.agents.settings import ModelEntry
from loopplan.base import tracing
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject

log = logging.getLogger(__name__)

# The runtime's deadline is what bounds a call; this only keeps LiteLLM's own timeout out of its way.
_READ_SECONDS = 3600
_REQUIRES_REASONING = re.compile(r"deepseek|moonshot|kimi", re.IGNORECASE)
_UNPARSED_TOOL_CALL = re.compile(r"^(<tool_call>|<function=|\[TOOL_CALLS]|<[|｜](DSML|tool.call))", re.MULTILINE)
_OMITS_OPENING_TAG = re.compile(r"\br1\b|qwq|thinking", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Dialect:
    """How a request must be put to this provider. A provider that refuses one way bills nothing for it."""

    streams: bool
    reasoning: ReasoningRule
    takes_schema: bool

    def after_refusal(self, text: str, options: JsonObject) -> "_Dialect":
        """Another way to put the request, if the provider's error suggests one."""
        if "reasoning_content" in text:
            return replace(self, reasoning="required" if re.search("missing|passed back", text) else "refused")
        if "json_schema" in options.get("response_format", {}) and re.search("schema|response_format", text):
            return replace(self, takes_schema=False)
        if "stream" in options and re.search(r"\bstream", text):
            return replace(self, streams=False)
        return self


class Provider:
    def __init__(self, litellm: Any, name: str, entry: ModelEntry) -> None:
        self._litellm = litellm
        self.name = name
        self._entry = entry
        self.prices = Prices(litellm, entry)
        self.takes_tools = entry.tools
        self.enforces_schema = entry.json_schema
        required = _REQUIRES_REASONING.search(f"{entry.model} {entry.api_base}")
        self._dialect = _Dialect(entry.stream, "required" if required else "accepted", entry.json_schema)
        self._replies_to_hold_back = 0

    async def answer(self, call: ModelCall, reply: Reply, on_text: Callable[[str], None] | None) -> None:
        # Until its closing tag, a thought with no opening tag looks like an answer. It is held back if one is likely.
        expects_thought = bool(self._replies_to_hold_back or _OMITS_OPENING_TAG.search(self._entry.model))
        visible = StreamFilter(in_thought=expects_thought)

        def show(text: str) -> None:
            nonlocal expects_thought
            if expects_thought and reply.reasoning:
                expects_thought = visible.in_thought = False
            if on_text and (piece := visible.feed(text)):
                on_text(piece)

        try:
            with tracing.model_call(self._entry.model, self._entry.api_base):
                await self._complete(call, reply, show if on_text else None)
                self._separate_thoughts(call, reply, expects_thought)
                self._check_answer(call, reply)
        except ApiError as refusal:
            log.warning("%s", refusal.message)
            raise
        continues = reply.text.startswith(visible.shown)
        if on_text and (rest := reply.text.removeprefix(visible.shown) if continues else f"\n\n{reply.text}"):
            on_text(rest)

    def _separate_thoughts(self, call: ModelCall, reply: Reply, expects_thought: bool) -> None:
        separated = replies.separate(reply.text)
        if reply.truncated and expects_thought and not (reply.reasoning or separated.thoughts):
            separated = replies.Separated("", reply.text, lacked_opening_tag=True)
        # Some models think only now and then, so the habit is remembered. It is forgotten in the end, or one reply that
        # quoted the closing tag would stop streaming for good. A response format can suppress a thought.
        if separated.lacked_opening_tag:
            self._replies_to_hold_back = 100
        elif call.schema is None and self._replies_to_hold_back:
            self._replies_to_hold_back -= 1
        reply.text, reply.reasoning = separated.answer, reply.reasoning + separated.thoughts

    def _check_answer(self, call: ModelCall, reply: Reply) -> None:
        """A server with the wrong parser for its model returns these as if they were answers."""
        if reply.tool_calls or reply.truncated:
            return
        if call.tools and _UNPARSED_TOOL_CALL.search(reply.text):
            raise provider_errors.failed(self.name, "it wrote a tool call as text; check its server's tool parser")
        # After a tool's result, a model may rightly have nothing to add.
        if reply.reasoning and not reply.text and call.messages[-1]["role"] == "user":
            raise provider_errors.failed(self.name, "it gave reasoning but no answer; check its server's parser")

    async def _complete(self, call: ModelCall, reply: Reply, show: Callable[[str], None] | None) -> None:
        dialect, tried = self._dialect, set()
        while True:
            tried.add(dialect)
            builder, options = ReplyBuilder(reply), self._options(call, reply, dialect, stream=bool(show))
            with observed() as exchange:
                reply.billable = True
                try:
                    await self._send(options, builder, exchange, show)
                    break
                except Exception as error:
                    reply.billable = exchange.status == 200
                    if exchange.status in (400, 422, 501):
                        dialect = dialect.after_refusal(provider_errors.error_text(error, exchange), options)
                    if dialect in tried:
                        raise provider_errors.classify(self.name, error, exchange, self._entry.params) from None
        if self.enforces_schema and not dialect.takes_schema:
            log.warning('the provider of the model "%s" refused a schema, and was asked for any JSON', self.name)
        # The next schema may be one that the provider accepts.
        self._dialect = replace(dialect, takes_schema=self.enforces_schema)
        builder.finish_reasons |= exchange.finish_reasons
        if (ending := builder.ending()) == "broken":
            raise provider_errors.failed(self.name, "its provider ended the reply before it was complete")
        if ending == "filtered":
            raise provider_errors.declined(self.name)
        reply.truncated = ending == "truncated"
        if call.schema and options["response_format"].get("json_schema", {}).get("strict"):
            reply.text = output_formats.without_added_nulls(reply.text, call.schema)

    def _options(self, call: ModelCall, reply: Reply, dialect: _Dialect, *, stream: bool) -> JsonObject:
        entry = self._entry
        key = entry.api_key and entry.api_key.get_secret_value()
        if not key and entry.api_base and entry.model.startswith("openai/") and not os.environ.get("OPENAI_API_KEY"):
            key = "none"  # A local server needs no key, but the client will not go without one.
        conversation, reply.source = messages.for_provider(call, entry.model, dialect.reasoning)
        request: JsonObject = {"messages": conversation}
        if call.tools:
            request["tools"] = call.tools
        if call.schema is not None and dialect.takes_schema:
            request["response_format"] = output_formats.response_format(call.schema, entry.model)
        elif call.schema is not None:
            request["response_format"] = output_formats.ANY_OBJECT
        if stream and dialect.streams:
            request |= {"stream": True, "stream_options": {"include_usage": True}}
        access = {"model": entry.model, "api_base": entry.api_base, "api_key": key}
        # A copy, because LiteLLM changes messages and schemas in place for some providers.
        copy: JsonObject = json.loads(json.dumps(entry.params | request))
        return copy | access | {"timeout": _READ_SECONDS, "max_retries": 0, "num_retries": 0}

    async def _send(
        self, options: JsonObject, builder: ReplyBuilder, exchange: Exchange, show: Callable[[str], None] | None
    ) -> None:
        try:
            response = await self._litellm.acompletion(**options)
            if show and options.get("stream"):
                await _read_stream(response, builder, show)
            else:
                builder.add(response.model_dump(warnings=False))
                return
        except TooLarge:
            raise
        except Exception:
            if not _whole_answer(exchange):
                raise
        # The provider sent a whole answer in place of a stream, or one that LiteLLM cannot read. It is paid for.
        if whole := _whole_answer(exchange):
            builder.add(whole)


async def _read_stream(stream: Any, builder: ReplyBuilder, show: Callable[[str], None]) -> None:
    try:
        async for chunk in stream:
            show(builder.add(chunk.model_dump(warnings=False)))
            # LiteLLM keeps every chunk to add up the usage, which is in the first and the last few.
            del stream.chunks[8:-8]
            # Chunks that have already arrived are read without a pause, which would hold up the rest of the process.
            await asyncio.sleep(0)
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            raise EOFError("the stream ended early, and LiteLLM made up its finish reason")
    finally:
        # Leaving the loop does not close the provider's connection, and it would go on generating.
        await stream.aclose()


def _whole_answer(exchange: Exchange) -> JsonObject | None:
    try:
        answer: JsonObject = json.loads(exchange.body)
        return answer if exchange.status == 200 and "message" in answer["choices"][0] else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
