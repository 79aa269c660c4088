"""`/mcp`: the endpoint for agents that speak the Model Context Protocol."""

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.dependencies import AppServices, BoundedRoute, CurrentCaller
from loopplan.base import lazy_imports

router = APIRouter(route_class=BoundedRoute, include_in_schema=False)


@router.post("/mcp")
async def serve_mcp(services: AppServices, caller: CurrentCaller, request: Request) -> Response:
    caller.require("member", "agent")
    # Held to the same limits as a REST body before the SDK, which is more lenient, reads it.
    await request.json()
    await lazy_imports.preload("api.mcp_server")
    from api.mcp_server import McpServer

    request.state.caller = caller
    request.app.state.mcp_server = request.app.state.mcp_server or McpServer(services)
    return _HandedOver(request.app.state.mcp_server, await request.body())


class _HandedOver(Response):
    """Lets another app answer a request whose body has been read."""

    def __init__(self, app: ASGIApp, body: bytes) -> None:
        super().__init__()
        self._app = app
        self._unread: list[Message] = [{"type": "http.request", "body": body}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def replay() -> Message:
            return self._unread.pop() if self._unread else await receive()

        await self._app(scope, replay, send)
