"""Calls to one model's provider. A call that may have been billed is never made again."""

import asyncio
import json
import logging
import os
import random
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loopplan.agents.calls import Call, Reply, ToolCall
from loopplan.agents.settings import ModelEntry
from loopplan.errors import Refused
from loopplan.shapes import JsonObject

log = logging.getLogger(__name__)

_RATE_LIMIT_PAUSES = (0.5, 1, 2, 4, 8, 16)
_LONGEST_PAUSE = 30
# The runtime's deadline is what bounds a call; this only keeps LiteLLM's own timeout out of its way.
_READ_SECONDS = 3600
_ABOUT_STREAMING = re.compile(r"\bstream", re.IGNORECASE)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_HINTS = {
    400: "it refused the request; if the model lacks tools or JSON Schema, turn those off in its settings",
    401: "check the provider's key",
    403: "check the provider's key",
    404: "check the model's name and API base",
}


class Provider:
    def __init__(self, litellm: Any, name: str, entry: ModelEntry) -> None:
        self._litellm = litellm
        self._name = name
        self._entry = entry
        self._streams = entry.stream
        self.takes_tools = entry.tools

    async def answer(self, call: Call, reply: Reply, on_text: Callable[[str], None] | None) -> None:
        options = self._options(call)
        response = None
        if on_text and self._streams:
            with suppress(_CannotStream):
                stream = await self._send(options | {"stream": True, "stream_options": {"include_usage": True}}, reply)
                if (response := await self._follow(stream, reply, on_text)) is None:
                    return
        if response is None:
            response = await self._send(options, reply)
        if not response.choices:
            raise self._failed("its answer had no choices")
        _take(reply, response, response.choices[0].message)
        if on_text:
            self._streams = False
            if reply.text:
                on_text(reply.text)

    def _options(self, call: Call) -> JsonObject:
        entry = self._entry
        key = entry.api_key and entry.api_key.get_secret_value()
        if not key and entry.api_base and entry.model.startswith("openai/") and not os.environ.get("OPENAI_API_KEY"):
            key = "none"  # A local server needs no key, but the client will not go without one.
        options = entry.params | {
            "model": entry.model,
            "messages": list(call.messages),
            "api_base": entry.api_base,
            "api_key": key,
            "timeout": _READ_SECONDS,
            "max_retries": 0,
            "num_retries": 0,
        }
        if call.tools:
            options["tools"] = list(call.tools)
        if call.schema is not None:
            held = {"type": "json_schema", "json_schema": {"name": "answer", "schema": call.schema}}
            options["response_format"] = held if entry.json_schema else {"type": "json_object"}
        return options

    async def _send(self, options: JsonObject, reply: Reply) -> Any:
        pauses = iter(_RATE_LIMIT_PAUSES)
        while True:
            reply.billable = True
            try:
                return await self._litellm.acompletion(**options)
            except Exception as error:
                reply.billable = False
                status = getattr(error, "status_code", 0)
                if "stream" in options and status in (400, 422, 501) and _ABOUT_STREAMING.search(str(error)):
                    raise _CannotStream from None
                if status != 429:
                    raise self._failed(_cause(error, status)) from None
                pause, asked = next(pauses, None), _retry_after(error)
                if pause is None or asked > _LONGEST_PAUSE:
                    message = f'the provider of the model "{self._name}" is limiting requests'
                    raise Refused(503, "model.rate_limited", message, retry_after=round(max(asked, 5))) from None
            await asyncio.sleep(asked or pause * random.uniform(0.8, 1.2))

    async def _follow(self, stream: Any, reply: Reply, on_text: Callable[[str], None]) -> Any:
        """Read a stream. If the provider sent a whole answer in its place, which is paid for too, return that."""
        chunks = 0
        try:
            sent = getattr(stream.completion_stream, "response", None)
            if sent is not None and sent.headers.get("content-type", "").startswith("application/json"):
                return self._litellm.ModelResponse(**json.loads(await sent.aread()))
            async for chunk in stream:
                chunks += 1
                if text := _take(reply, chunk, chunk.choices[0].delta if chunk.choices else None):
                    on_text(text)
        except Exception as error:
            hint = "" if chunks else "; if it cannot stream, turn that off in its settings"
            raise self._failed(f"its stream broke off ({type(error).__name__}){hint}") from None
        finally:
            # Leaving the loop does not close the provider's connection, and it would go on generating.
            await stream.aclose()
        return None

    def _failed(self, cause: str) -> Refused:
        # Never the provider's own words: they may quote the prompt or the key.
        message = f'the model "{self._name}" failed: {cause}'
        log.warning("%s", message)
        return Refused(502, "model.failed", message)


class _CannotStream(Exception):
    pass


def _take(reply: Reply, response: Any, part: Any) -> str:
    """Add a whole message, or one piece of a streamed one, to the reply. Returns its text."""
    if usage := getattr(response, "usage", None):
        reply.reported_tokens = (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
    if part is None:
        return ""
    reply.truncated |= response.choices[0].finish_reason == "length"
    reply.reasoning += _storable(getattr(part, "reasoning_content", None))
    for piece in part.tool_calls or ():
        # A stream's pieces say by `index` which call they continue; some providers give every call the same one.
        index = getattr(piece, "index", None)
        known = None if index is None else reply.calls_by_index.get(index)
        if known is None or (piece.id and piece.function.name and known.id not in ("", piece.id)):
            known = reply.calls_by_index[index] = ToolCall()
            reply.tool_calls.append(known)
        known.id = known.id or piece.id or ""
        known.name = known.name or _storable(piece.function.name)
        known.arguments += _storable(piece.function.arguments)
    text = _storable(part.content)
    reply.text += text
    return text


def _storable(text: str | None) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text) if text else ""


def _cause(error: Exception, status: int) -> str:
    kind = type(error).__name__
    if "connect" in f"{kind} {error}".lower() and status == 500:
        return "its provider could not be reached, or dropped the connection; check the API base"
    return "; ".join(filter(None, [f"{kind} (HTTP {status})", _HINTS.get(status)]))


def _retry_after(error: Exception) -> float:
    headers = getattr(error, "litellm_response_headers", None) or {}
    with suppress(ValueError):
        if 0 < (seconds := float(headers.get("retry-after", 0))) < 86_400:
            return seconds
    return 0
