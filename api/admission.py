"""Turns requests away, before any work is done for them, while the process has as many as it can serve well."""

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopplan.base.errors import ApiError

_OVERLOADED = ApiError(503, "overloaded", "this process has too many requests in flight; nothing was done, try again")
_ALWAYS_SERVED = ("/healthz", "/readyz", "/metrics")
_WAITERS_FOR_EACH_PLACE = 20


class Admission:
    """A request has a place until its response begins. Long-polls cost little while they wait, and get more places."""

    def __init__(self, app: ASGIApp, places: int) -> None:
        self._app = app
        self._free = {False: places, True: places * _WAITERS_FOR_EACH_PLACE}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _ALWAYS_SERVED:
            return await self._app(scope, receive, send)
        waits = scope["method"] == "GET" and b"wait=" in scope["query_string"]
        if not self._free[waits]:
            return await JSONResponse(_OVERLOADED.body(), 503, {"Retry-After": "1"})(scope, receive, send)
        self._free[waits] -= 1
        held = 1

        async def sending(message: Message) -> None:
            nonlocal held
            self._free[waits] += held
            held = 0
            await send(message)

        try:
            await self._app(scope, receive, sending)
        finally:
            self._free[waits] += held
