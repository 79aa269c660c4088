"""Assembles the HTTP app, and serves it on a socket."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI
from starlette.exceptions import HTTPException

from api.console import site, visits
from api.errors import handle_errors
from api.middleware import Admission, RequestTelemetry
from api.routes import audit, calendars, connections, dialogue, directory, mcp, monitoring, plans, runs, state, usage
from loopplan.base.errors import ApiError
from loopplan.services.container import Services

# Routes are tried in order, so the busiest come first and the console's many pages last.
_ROUTES = [runs, audit, calendars, connections, dialogue, directory, mcp, monitoring, plans, state, usage]


def create_app(services: Services) -> FastAPI:
    app = FastAPI(
        title="loopplan",
        version=version("loopplan"),
        # FastAPI's own documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.services = services
    app.state.mcp_server = None
    handle_errors(app)
    app.add_exception_handler(HTTPException, visits.respond_to_http_error)
    app.add_middleware(Admission, places=services.settings.max_requests)
    app.add_middleware(RequestTelemetry, timer=services.instruments.requests)
    app.include_router(monitoring.health_router)
    for module in _ROUTES:
        app.include_router(module.router)
    app.include_router(connections.deliveries_router)
    app.include_router(site.router, include_in_schema=False)
    return app


DRAIN_SECONDS = 70
"""Longer than a dialogue turn's default deadline. Long-polls and watches end at once."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the process's business: it may also run a worker."""
        yield


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        hint = "try --port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host must name this machine"
        raise ApiError(500, "port.taken", f"cannot listen on {host}:{port}: {error.strerror}; {hint}") from None
    # Connections inherit this. asyncio would skip it for a socket that it did not make, costing 40 ms a response.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def serving(services: Services, listener: socket.socket) -> AsyncIterator[None]:
    """Serve for the length of the block, then finish the requests in flight."""
    config = uvicorn.Config(
        create_app(services),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        services.db.changes.drain()
        await task
