"""What happens around every request: it is turned away if the process is overloaded, and otherwise timed and logged."""

import logging
from functools import cache, partial
from time import perf_counter

from prometheus_client import Histogram
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopplan.base import logs, tracing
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
        waits = (scope["method"] == "GET" and b"wait=" in scope["query_string"]) or scope["path"] == "/api/inbox/claim"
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


log = logging.getLogger(__name__)


class RequestTelemetry:
    def __init__(self, app: ASGIApp, timer: Histogram) -> None:
        self._app = app
        self._timer = cache(timer.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        logs.SUBJECT.set(partial(_subject, scope))
        began, answered = perf_counter(), False
        span = (
            tracing.NO_SPAN if scope["path"] in _ALWAYS_SERVED else tracing.request(scope["method"], scope["headers"])
        )

        def observe(status: int) -> None:
            seconds = perf_counter() - began
            self._timer(scope["method"], _route(scope), status).observe(seconds)
            tracing.answered(span, _route(scope), status)
            log.info("answered %d in %.1f ms", status, seconds * 1000)

        async def sending(message: Message) -> None:
            nonlocal answered
            if not answered:
                answered = True
                observe(message["status"])
            await send(message)

        with span:
            try:
                await self._app(scope, receive, sending)
            except Exception:
                # The answer to an unforeseen error is sent from further out.
                if not answered:
                    observe(500)
                raise


def _route(scope: Scope) -> str:
    """The pattern and never the path, which is users' text and has no end of values."""
    return getattr(scope.get("route"), "path", "unmatched")


def _subject(scope: Scope) -> dict[str, object]:
    route, given = _route(scope), scope.get("path_params", {})
    run_id = given.get("id") if route.startswith(("/api/runs/", "/runs/", "/inbox/")) else None
    ids = {"runId": run_id, "stepId": given.get("stepId"), "eventId": given.get("eventId")}
    return {"method": scope["method"], "route": route, **ids}
