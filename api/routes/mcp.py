"""`/mcp`: the door for agents that speak the Model Context Protocol."""

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.routing import BoundedRoute, TheCaller, ThePlatform
from loopplan import importing

router = APIRouter(route_class=BoundedRoute, include_in_schema=False)


@router.post("/mcp")
async def serve_mcp(platform: ThePlatform, caller: TheCaller, request: Request) -> Response:
    caller.require("member", "agent")
    # Held to the same limits as a REST body before the SDK, which is more lenient, reads it.
    await request.json()
    await importing.preload("api.mcp_server")
    from api.mcp_server import McpServer

    request.state.caller = caller
    return _HandedOver(platform.part(McpServer), await request.body())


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
