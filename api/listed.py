"""The routes that read any kind of directory document."""

from fastapi import APIRouter

from api.dependencies import AppServices, CurrentCaller, Cursor, Limit
from loopplan.base.shapes import JsonObject, Page
from loopplan.model.directory import Listed
from loopplan.services.directory import operations


def add_readers(router: APIRouter, kind: type[Listed]) -> None:
    """Add `GET /members` and `GET /members/{id}`, or the same for another kind."""
    word = kind.kind_name().lower()

    @router.get(f"/{word}s", name=f"list_{word}s")
    async def page(
        services: AppServices, caller: CurrentCaller, cursor: Cursor = None, limit: Limit = 100
    ) -> Page[JsonObject]:
        found = await operations.page(services, caller, kind, cursor, limit)
        return Page(items=[document.shown() for document in found.items], next=found.next)

    @router.get(f"/{word}s/{{id}}", name=f"read_{word}")
    async def read(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
        return (await operations.read(services, caller, kind, id)).shown()
