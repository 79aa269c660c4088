"""Assembles the HTTP app."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI

import api.routes
from api.errors import handle_errors
from loopplan.platform import Platform


def create_app(platform: Platform) -> FastAPI:
    app = FastAPI(
        title="loopplan",
        version=version("loopplan"),
        # FastAPI's own documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.platform = platform
    handle_errors(app)
    for module in pkgutil.iter_modules(api.routes.__path__, "api.routes."):
        app.include_router(importlib.import_module(module.name).router)
    return app
