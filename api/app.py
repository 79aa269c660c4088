"""Assembles the HTTP app."""

import importlib
import pkgutil
from importlib.metadata import version

from fastapi import FastAPI

import api.routes
from api.admission import Admission
from api.errors import handle_errors
from api.observing import Observing
from loopplan.metrics import Instruments
from loopplan.platform import Platform

# Routes are tried in order, so the busiest come first and the console's many pages last.
_PLACES = {"runs": -2, "answers": -1, "console": 1}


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
    app.add_middleware(Admission, places=platform.settings.max_requests)
    app.add_middleware(Observing, timer=platform.part(Instruments).requests)
    names = [module.name for module in pkgutil.iter_modules(api.routes.__path__, "api.routes.")]
    for name in sorted(names, key=lambda name: _PLACES.get(name.rpartition(".")[2], 0)):
        app.include_router(importlib.import_module(name).router)
    return app
