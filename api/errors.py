"""Turns every failure into `{code, message, details?}`."""

import logging
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from temporalio.service import RPCError

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Model, describe_problem
from loopplan.store.database import StoreError

log = logging.getLogger(__name__)

_HTTP_CODES = {404: "not_found", 405: "method_not_allowed", 413: "limit.request_size"}


class ErrorBody(Model):
    code: str
    message: str
    details: Any = None


def as_refusal(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestValidationError():
            return _invalid(error)
        case HTTPException():
            return ApiError(error.status_code, _HTTP_CODES.get(error.status_code, "request.invalid"), error.detail)
        case StoreError():
            log.warning("MongoDB failed a request: %s", type(error).__name__)
            return ApiError(503, "store.unavailable", "MongoDB is unreachable; try again", retry_after=1)
        case RPCError():
            log.warning("Temporal failed a request: %s", error)
            return ApiError(503, "temporal.unavailable", "Temporal is unreachable; try again", retry_after=1)
    return ApiError(500, "internal", "something went wrong on the server; its log has the cause")


def _invalid(error: RequestValidationError) -> ApiError:
    if isinstance(error.body, bytes):
        return ApiError(422, "request.invalid", "send the body as JSON, with `Content-Type: application/json`")
    # The offending input is left out: it may be large, or a secret.
    fields = [{"path": ".".join(map(str, e["loc"])), "message": describe_problem(e)} for e in error.errors()[:50]]
    return ApiError(422, "request.invalid", "; ".join(f"{f['path']}: {f['message']}" for f in fields[:5]), fields)


async def respond(_request: Request, error: Exception) -> JSONResponse:
    refusal = as_refusal(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if refusal.retry_after is not None:
        headers["Retry-After"] = str(refusal.retry_after)
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return JSONResponse(refusal.body(), refusal.status, headers)


def handle_errors(app: FastAPI) -> None:
    for kind in (ApiError, RequestValidationError, HTTPException, StoreError, RPCError, Exception):
        app.add_exception_handler(kind, respond)
