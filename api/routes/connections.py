"""Connections to other systems, and the hooks through which they call us."""

from fastapi import APIRouter, Request

from api.dependencies import AppServices, CurrentCaller, Cursor, Limit, new_router, read_body
from api.errors import ErrorBody
from api.routes.directory import add_readers
from loopplan.base import limits
from loopplan.base.shapes import JsonObject, Name, Page
from loopplan.model.connections import Connection, Hook
from loopplan.services import hooks
from loopplan.services.directory import operations
from loopplan.services.hooks import Delivered

router = new_router("connections")
add_readers(router, Connection)
deliveries_router = APIRouter(tags=["connections"])
_REFUSED = {"model": ErrorBody, "description": "Refused"}


@router.put("/connections/{id}")
async def put_connection(services: AppServices, caller: CurrentCaller, id: Name, connection: Connection) -> JsonObject:
    return (await operations.put(services, caller, id, connection)).shown()


@router.delete("/connections/{id}")
async def delete_connection(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await operations.remove(services, caller, Connection, id)).shown()


@router.put("/hooks/{id}")
async def put_hook(services: AppServices, caller: CurrentCaller, id: Name, hook: Hook) -> JsonObject:
    return hooks.shown(services, caller.tenant, await operations.put(services, caller, id, hook))


@router.get("/hooks")
async def list_hooks(
    services: AppServices, caller: CurrentCaller, cursor: Cursor = None, limit: Limit = 100
) -> Page[JsonObject]:
    found = await operations.page(services, caller, Hook, cursor, limit)
    return Page(items=[hooks.shown(services, caller.tenant, hook) for hook in found.items], next=found.next)


@router.get("/hooks/{id}")
async def read_hook(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return hooks.shown(services, caller.tenant, await operations.read(services, caller, Hook, id))


@router.delete("/hooks/{id}")
async def delete_hook(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await operations.remove(services, caller, Hook, id)).shown()


@deliveries_router.post("/hooks/{tenant}/{id}", status_code=202, responses={"4XX": _REFUSED, "5XX": _REFUSED})
async def deliver_to_hook(services: AppServices, request: Request, tenant: str, id: str) -> Delivered:
    """The sender's signature takes the place of an API key."""
    return await hooks.receive(services, tenant, id, request.headers, await read_body(request, limits.VALUE_BYTES))
