"""Serves the tools over MCP's streamable HTTP. Slow to import: see `lazy_imports.preload`."""

import asyncio
import logging
from importlib.metadata import version
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from api.errors import as_refusal
from api.mcp_tools import OFFERS
from loopplan.base import jsontext, limits
from loopplan.base.errors import not_found
from loopplan.base.shapes import JsonObject
from loopplan.services.container import Services

log = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "loopplan runs plans that people and agents share. Find your work with read_inbox and answer it with call_back. "
    "Approvals are decided by people, so there is no tool for them."
)


class McpServer:
    """It keeps no sessions, so any API process can take any request."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tools = [
            types.Tool(
                name=name,
                description=offer.call.__doc__,
                input_schema=offer.arguments.model_json_schema(),
                annotations=types.ToolAnnotations(read_only_hint=offer.read_only),
            )
            for name, offer in OFFERS.items()
        ]
        server: Server[Any] = Server(
            "loopplan",
            version=version("loopplan"),
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self._sessions = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=limits.REQUEST_BYTES
        )
        self._running = asyncio.Event()
        services.spawn(self._run())

    async def _run(self) -> None:
        async with self._sessions.run():
            self._running.set()
            await asyncio.Future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The request's state must hold its `caller`."""
        await self._running.wait()
        await self._sessions.handle_request(scope, receive, send)

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def _call_tool(
        self, context: ServerRequestContext[Any, Request], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        assert context.request is not None
        try:
            if not (offer := OFFERS.get(params.name)):
                raise not_found("tool", params.name[:128])
            try:
                given = offer.arguments.model_validate(params.arguments or {})
            except ValidationError as error:
                raise RequestValidationError(error.errors()) from None
            return _result(await offer.call(self._services, context.request.state.caller, given))
        except Exception as error:
            if (refusal := as_refusal(error)).code == "internal":
                log.exception("an MCP tool failed")
            return _result(refusal.body(), failed=True)


def _result(body: JsonObject, *, failed: bool = False) -> types.CallToolResult:
    text = types.TextContent(text=jsontext.dumps(body))
    return types.CallToolResult(content=[text], structured_content=body, is_error=failed)
