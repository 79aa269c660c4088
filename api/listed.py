"""The routes that read any kind of directory document."""

from fastapi import APIRouter

from api.routing import Cursor, Limit, TheCaller, ThePlatform
from loopplan.directory import operations
from loopplan.directory.documents import Listed
from loopplan.shapes import JsonObject, Page


def add_readers(router: APIRouter, kind: type[Listed]) -> None:
    """Add `GET /members` and `GET /members/{id}`, or the same for another kind."""
    word = kind.kind_name().lower()

    @router.get(f"/{word}s", name=f"list_{word}s")
    async def page(
        platform: ThePlatform, caller: TheCaller, cursor: Cursor = None, limit: Limit = 100
    ) -> Page[JsonObject]:
        found = await operations.page(platform, caller, kind, cursor, limit)
        return Page(items=[document.shown() for document in found.items], next=found.next)

    @router.get(f"/{word}s/{{id}}", name=f"read_{word}")
    async def read(platform: ThePlatform, caller: TheCaller, id: str) -> JsonObject:
        return (await operations.read(platform, caller, kind, id)).shown()
