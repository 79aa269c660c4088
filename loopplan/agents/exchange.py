"""Observes the HTTP exchange underneath one LiteLLM call.

LiteLLM hides facts that we depend on. It reports a refused connection and a dropped one as the same HTTP 500, though
only the second may have been billed. In a stream it drops `refusal` and content that is a list of parts, and turns a
`finish_reason` of `error` into `stop`. It also reads a response of any size. Its providers make their own HTTP clients,
so the one place where all of them can be observed is httpx's `send`. The wrapper there does nothing outside
`observed()`.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import aiohttp
import httpx

from loopplan.agents.calls import text_of
from loopplan.base import limits

CONNECT_SECONDS = 10
_LARGEST_BODY = 8 * limits.MIB
# A stream wraps every token in a few hundred bytes.
_LARGEST_STREAM = 64 * limits.MIB
_LOST_IN_LITELLM = re.compile(rb'"(?:finish_reason|refusal)"\s*:\s*"|"content"\s*:\s*\[')


class TooLarge(Exception):
    """The response is larger than we are willing to hold."""


@dataclass(slots=True)
class Exchange:
    """The latest request of the call, and its response."""

    url: httpx.URL | None = None
    never_connected: bool = False
    status: int = 0
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    body: bytearray = field(default_factory=bytearray)
    """The whole body, unless the response is a stream."""
    too_large: bool = False
    finish_reasons: set[str] = field(default_factory=set)
    """As a stream in OpenAI's format gave them. A `refusal` is listed as one too."""

    @property
    def may_be_billed(self) -> bool:
        return self.url is not None and not self.never_connected and not 400 <= self.status < 500

    def read_event(self, line: bytes) -> bytes:
        """Note how one line of a stream ends the reply. Returns the line, in a form that LiteLLM can read."""
        if _LOST_IN_LITELLM.search(line):
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                event = json.loads(line.removeprefix(b"data:"))
                delta = event["choices"][0].get("delta") or {}
                if reason := "refusal" if delta.get("refusal") else event["choices"][0].get("finish_reason"):
                    self.finish_reasons.add(str(reason))
                parts = delta.get("content")
                if isinstance(parts, list) and all(part["type"] in ("text", "thinking") for part in parts):
                    delta |= {"content": text_of(parts, "text"), "reasoning_content": text_of(parts, "thinking")}
                    return b"data: " + json.dumps(event).encode()
        return line


_current: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


@contextmanager
def observed() -> Iterator[Exchange]:
    _wrap_send()
    token = _current.set(exchange := Exchange())
    try:
        yield exchange
    finally:
        _current.reset(token)


@cache
def _wrap_send() -> None:
    plain_send = httpx.AsyncClient.send

    async def send(client: httpx.AsyncClient, request: httpx.Request, *, stream: bool = False, **more: Any) -> Any:
        if (exchange := _current.get()) is None:
            return await plain_send(client, request, stream=stream, **more)
        if request.url == exchange.url and exchange.may_be_billed:
            raise httpx.RequestError("a request that may have been billed is not sent again")
        exchange.url, exchange.never_connected, exchange.status, exchange.body = request.url, False, 0, bytearray()
        request.headers["Accept-Encoding"] = "identity"
        request.extensions["timeout"] = request.extensions.get("timeout", {}) | {"connect": CONNECT_SECONDS}
        try:
            response = await plain_send(client, request, stream=True, **more)
        except (httpx.TransportError, aiohttp.ClientError) as error:
            exchange.never_connected = _never_connected(error)
            raise
        exchange.status, exchange.headers = response.status_code, response.headers
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _ObservedBody(response.stream, exchange)
        if not stream or response.is_error:
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response

    httpx.AsyncClient.send = send  # type: ignore[method-assign, assignment]


def _never_connected(error: BaseException) -> bool:
    cause = error.__cause__
    # LiteLLM's transport also raises httpx's connection errors for some failures that come after sending.
    if isinstance(cause, aiohttp.ClientError | asyncio.CancelledError):
        return isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)


class _ObservedBody(httpx.AsyncByteStream):
    def __init__(self, body: httpx.AsyncByteStream, exchange: Exchange) -> None:
        self._body, self._exchange = body, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        exchange, size, line = self._exchange, 0, bytearray()
        content_type = exchange.headers.get("content-type", "") if exchange.status == 200 else ""
        async for data in self._body:
            size += len(data)
            if "text/event-stream" in content_type:
                *complete, rest = data.split(b"\n")
                if complete:
                    complete[0], line = bytes(line) + complete[0], bytearray()
                line += rest
                data = b"".join(exchange.read_event(event) + b"\n" for event in complete)
            elif not re.search("stream|ndjson", content_type):
                exchange.body += data
            if size > _LARGEST_STREAM or len(line) + len(exchange.body) > _LARGEST_BODY:
                exchange.too_large = True
                await self.aclose()
                raise TooLarge
            yield data
        yield exchange.read_event(bytes(line))

    async def aclose(self) -> None:
        await self._body.aclose()
