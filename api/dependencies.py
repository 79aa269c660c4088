"""What every route is built from: the router, the body reader, the caller and the common parameters."""

import codecs
from collections.abc import Callable, Coroutine, Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from api.errors import ErrorBody
from loopplan.base import jsontext, limits
from loopplan.base.errors import ApiError
from loopplan.infra.fairness import SMALL_TASK
from loopplan.model.access import Caller
from loopplan.services.container import Services

# A user's value may sit a few levels down in a body, and has the whole nesting limit to itself.
_BODY_NESTING = limits.NESTING + 3
_FEW_BYTES = 256 * limits.KIB
_MOST_MISTAKES = 10_000
_SECONDS_PER_BYTE = 2e-7


async def read_body(request: Request, most_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise HTTPException(413, f"the request's body is larger than the limit of {most_bytes // limits.MIB} MiB")
    return bytes(body)


class BoundedRequest(Request):
    """Reads a body of bounded size, as JSON that can be stored and given back.

    It raises HTTPException because FastAPI turns any other error from reading a body into a bare 400.
    """

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._body = await read_body(self, limits.REQUEST_BYTES)
        return self._body

    async def json(self) -> Any:
        try:
            return jsontext.parse((await self.body()).removeprefix(codecs.BOM_UTF8), _BODY_NESTING)
        except ValueError as error:
            raise HTTPException(422, f"the body cannot be read as JSON: {error}") from None


class BoundedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        is_list = "GET" in (self.methods or ()) and "items" in getattr(self.response_model, "model_fields", ())
        # A client that pages through every list alike sends these two also to a list of fixed length.
        parameters = {"cursor", "limit", *_query_parameters(self.dependant)}

        async def handle_bounded(request: Request) -> Response:
            bounded = BoundedRequest(request.scope, request.receive)
            if is_list:
                _refuse_unknown_parameters(bounded, parameters)
            if self.body_field and len(await bounded.body()) > _FEW_BYTES:
                _refuse_if_hopeless(self.body_field.field_info.annotation, await bounded.json())
            return await handle(bounded)

        return handle_bounded


def _query_parameters(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for below in dependant.dependencies:
        yield from _query_parameters(below)


def _refuse_unknown_parameters(request: Request, known: set[str]) -> None:
    """A list that ignored a misspelt filter would seem to say that everything in it matches."""
    if unknown := sorted(request.query_params.keys() - known):
        message = f"this list has no such parameter; it takes {', '.join(sorted(known))}"
        raise RequestValidationError(
            [{"loc": ("query", name[:100]), "type": "extra_forbidden", "msg": message} for name in unknown]
        )


def _refuse_if_hopeless(shape: Any, body: Any) -> None:
    """FastAPI describes every mistake in a body, at a kilobyte each, and 8 MiB can hold a million."""
    try:
        TypeAdapter(shape).validate_python(body)
    except ValidationError as error:
        if (count := error.error_count()) > _MOST_MISTAKES:
            raise HTTPException(422, f"the body has {count:,} mistakes: is it meant for this route?") from None


def new_router(tag: str) -> APIRouter:
    refusal = {"model": ErrorBody, "description": "Refused"}
    return APIRouter(prefix="/api", tags=[tag], route_class=BoundedRoute, responses={"4XX": refusal, "5XX": refusal})


async def platform_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def bearer_of(credentials: _Credentials) -> str:
    if credentials is None:
        raise ApiError(401, "unauthorized", "send an API key in the header `Authorization: Bearer KEY`")
    return credentials.credentials


async def caller_of(request: Request, credentials: _Credentials) -> Caller:
    services = await platform_of(request)
    caller = await services.callers.by_key(await bearer_of(credentials))
    body_bytes = len(getattr(request, "_body", b""))
    await services.fair_share.wait_turn(caller.tenant, SMALL_TASK / 2 + body_bytes * _SECONDS_PER_BYTE)
    return caller


AppServices = Annotated[Services, Depends(platform_of)]
CurrentCaller = Annotated[Caller, Depends(caller_of)]
Bearer = Annotated[str, Depends(bearer_of)]
Cursor = Annotated[str | None, Query(max_length=2048, description="The `next` of the page before")]
Limit = Annotated[int, Query(ge=1, le=1000)]
_Seconds = Annotated[float, Query(ge=0, allow_inf_nan=False, description="Seconds to long-poll; more than 60 is 60")]


async def _wait(wait: _Seconds = 0) -> float:
    return min(wait, limits.LONG_POLL_SECONDS)


Wait = Annotated[float, Depends(_wait)]
