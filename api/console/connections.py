"""Connections and hooks, for admins. They are written in files, so this page only shows and removes them."""

from fastapi import Response

from api.console.visits import ROWS, TheForm, TheVisit, page_router, redirect
from api.dependencies import Cursor
from loopplan.model.connections import Connection, Hook
from loopplan.services import hooks
from loopplan.services.directory import operations

router = page_router()


@router.get("/connections")
async def list_connections(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = await operations.page(visit.services, visit.caller, Connection, cursor, ROWS)
    return await visit.page("connections", tab="connections", found=found, cursor=cursor)


@router.get("/connections/hooks")
async def list_hooks(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = await operations.page(visit.services, visit.caller, Hook, cursor, ROWS)
    urls = {hook.id: hooks.shown(visit.services, visit.caller.tenant, hook)["url"] for hook in found.items}
    return await visit.page("connections", tab="hooks", found=found, urls=urls, cursor=cursor)


@router.post("/connections/{id}/remove")
async def remove_connection(visit: TheVisit, _form: TheForm, id: str) -> Response:
    await operations.remove(visit.services, visit.caller, Connection, id)
    return redirect("/connections")


@router.post("/connections/hooks/{id}/remove")
async def remove_hook(visit: TheVisit, _form: TheForm, id: str) -> Response:
    await operations.remove(visit.services, visit.caller, Hook, id)
    return redirect("/connections/hooks")
