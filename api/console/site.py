"""All of the console's pages."""

from fastapi import APIRouter, Request, Response

from api import errors
from api.console import chat, connections, dashboard, inbox, pages, plans, runs, sign_in, state
from api.console.visits import unknown_address

router = APIRouter()
for module in (pages, sign_in, inbox, runs, plans, chat, state, connections, dashboard):
    router.include_router(module.router)

_FOR_PROGRAMS = ("api", "mcp", "hooks")


async def respond_to_http_error(request: Request, error: Exception) -> Response:
    """An address that no route has gets a page, unless it is among those that programs call."""
    status = errors.as_refusal(error).status
    is_unknown = status == 404 or (status == 405 and request.method == "GET")
    if is_unknown and request.scope["path"].lstrip("/").partition("/")[0] not in _FOR_PROGRAMS:
        return await unknown_address(request)
    return await errors.respond(request, error)
