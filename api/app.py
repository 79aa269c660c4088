"""Assembles the HTTP app."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI

import api.routes
from api.errors import handle_errors
from api.observing import Observing
from loopplan.metrics import Instruments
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
    app.add_middleware(Observing, timer=platform.part(Instruments).requests)
    names = [module.name for module in pkgutil.iter_modules(api.routes.__path__, "api.routes.")]
    # Routes are tried in order, and the console's many pages need not stand before REST.
    for name in sorted(names, key=lambda name: name == "api.routes.console"):
        app.include_router(importlib.import_module(name).router)
    return app
