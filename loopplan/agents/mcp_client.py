"""A process's connection to one MCP server. Slow to import: see `lazy_imports.preload`."""

import asyncio
import base64
import logging
from contextlib import AsyncExitStack, suppress
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import SecretStr

from loopplan.agents.calls import UnbilledError
from loopplan.agents.mcp_tools import McpServerEntry
from loopplan.base import jsontext, tracing
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.infra.platform import Platform

log = logging.getLogger(__name__)

# Its log lines quote URLs, and messages that may hold a dialogue's text.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


class Connection:
    """Made on first use, shared by all runs, and made again once it has broken."""

    def __init__(self, platform: Platform, name: str, entry: McpServerEntry) -> None:
        self._platform, self._name, self._entry = platform, name, entry
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Client | None] = asyncio.Future()

    async def tools(self) -> dict[str, types.Tool]:
        """Asked anew for each run, which also finds a broken connection before a model has been paid."""
        for is_last_try in (self._holder is None or self._holder.done(), True):
            holder = self._hold()
            try:
                async with asyncio.timeout(self._entry.timeout_seconds):
                    return await _list(await self._client())
            except Exception as error:
                holder.cancel()
                if self._holder is holder:
                    self._holder = None
                if is_last_try:
                    log.warning("the MCP server %s gave no list of tools: %s", self._name, type(error).__name__)
                    break
        raise UnbilledError("mcp.unavailable", f'the MCP server "{self._name}" is unreachable')

    async def call(self, tool: str, arguments: JsonObject) -> Any:
        """For a model. Raises ValueError to tell it what went wrong."""
        try:
            result = await self._call(tool, arguments)
        except ApiError as error:
            raise ValueError(error.message) from None
        value = read_result(result)
        if result.is_error:
            raise ValueError((value if isinstance(value, str) else jsontext.dumps(value)) or "the tool failed")
        return value

    async def call_for_step(self, tool: str, arguments: JsonObject) -> tuple[str, Any]:
        """The result's text, and its structured content if it has any."""
        result = await self._call(tool, arguments)
        text = "\n".join(map(_text_of, result.content))
        if result.is_error:
            raise ApiError(502, "tool.failed", text[:2000] or "the tool failed")
        return text, result.structured_content

    async def _call(self, tool: str, arguments: JsonObject) -> types.CallToolResult:
        """Never repeated, because a tool may have acted."""
        self._hold()
        try:
            async with asyncio.timeout(self._entry.timeout_seconds):
                return await (await self._client()).call_tool(tool, arguments, meta=tracing.mcp_meta())
        except TimeoutError:
            cause = "the tool did not answer in time"
        except MCPError as error:
            if error.code != types.CONNECTION_CLOSED:
                raise ApiError(502, "tool.failed", error.message[:2000]) from None
            cause = "the connection to the tool broke"
        except Exception as error:
            log.warning("a call to the MCP server %s failed: %s", self._name, type(error).__name__)
            cause = "the tool's answer could not be read"
        raise ApiError(502, "tool.interrupted", f"{cause}; it may or may not have acted")

    async def _client(self) -> Client:
        if (client := await asyncio.shield(self._opened)) is None:
            raise ConnectionError
        return client

    def _hold(self) -> asyncio.Task[None]:
        if self._holder is None or self._holder.done():
            self._opened = asyncio.Future()
            self._holder = self._platform.spawn(self._stay_connected(self._opened))
        return self._holder

    async def _stay_connected(self, opened: "asyncio.Future[Client | None]") -> None:
        """The SDK must be entered and left in one task, and no run lives long enough."""
        try:
            async with AsyncExitStack() as stack:
                opened.set_result(await stack.enter_async_context(Client(await self._way_in(stack), cache=None)))
                await asyncio.Future()
        except Exception as error:
            log.warning("the connection to the MCP server %s failed: %s", self._name, type(error).__name__)
        finally:
            if not opened.done():
                opened.set_result(None)

    async def _way_in(self, stack: AsyncExitStack) -> Any:
        entry = self._entry
        if entry.url is None:
            return StdioServerParameters(command=entry.command or "", args=entry.args, env=_revealed(entry.env))
        # On a thread, because it loads the certificates. Each call is bounded by its caller.
        http = await asyncio.to_thread(httpx2.AsyncClient, headers=_revealed(entry.headers), timeout=None)
        return streamable_http_client(entry.url.get_secret_value(), http_client=await stack.enter_async_context(http))


def read_result(result: types.CallToolResult) -> Any:
    """All that a model can read of a result: its text, its structured content, or both."""
    texts, structured = [_text_of(block) for block in result.content], result.structured_content
    if structured is None:
        return "\n".join(texts)
    # Servers repeat structured content as text for older clients, and the SDK wraps a plain value in `result`.
    wrapped = structured.get("result") if isinstance(structured, dict) else None
    repeated = {jsontext.digest(v) for v in (structured, wrapped, *(wrapped if isinstance(wrapped, list) else ()))}
    text = "\n".join(text for text in texts if not repeated & {jsontext.digest(text), jsontext.digest(_parsed(text))})
    return {"text": text, "structuredContent": structured} if text else structured


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return jsontext.parse(text)
    return text


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=blob, mime_type=str(kind))):
            if kind.startswith(("text/", "application/json")):
                return base64.b64decode(blob).decode(errors="replace")
        case types.ResourceLink():
            return " ".join(filter(None, [f"{block.name}: {block.uri}", block.description]))
    return f"({block.type} left out)"


async def _list(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return tools


def _revealed(values: dict[str, SecretStr]) -> dict[str, str]:
    return {name: value.get_secret_value() for name, value in values.items()}
