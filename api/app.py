"""Assembles the HTTP app."""

from importlib.metadata import version

from fastapi import FastAPI

from api.admission import Admission
from api.errors import handle_errors
from api.routes import (
    agent_runtime,
    agents,
    answers,
    console,
    dialogue,
    directory,
    health,
    mcp,
    metrics,
    plans,
    runs,
    state,
    triggers,
    wakes,
)
from api.telemetry import RequestTelemetry
from loopplan.services.container import Services

# Routes are tried in order, so the busiest come first and the console's many pages last.
_ROUTES = [
    runs,
    answers,
    agent_runtime,
    agents,
    dialogue,
    directory,
    health,
    mcp,
    metrics,
    plans,
    state,
    triggers,
    wakes,
    console,
]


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
    app.add_middleware(Admission, places=services.settings.max_requests)
    app.add_middleware(RequestTelemetry, timer=services.instruments.requests)
    for module in _ROUTES:
        app.include_router(module.router)
    return app
