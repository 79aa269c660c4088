"""Members, scopes, agents, skills and keys."""

from fastapi import APIRouter

from api.dependencies import AppServices, CurrentCaller, Cursor, Limit, new_router
from loopplan.base.shapes import JsonObject, Name, Page, StrictModel
from loopplan.model.access import Caller
from loopplan.model.agents import Agent, Skill
from loopplan.model.directory import Listed, Member, Scope
from loopplan.services.directory import keys, operations
from loopplan.services.directory.keys import Holder, NewKey
from loopplan.store.keys import KeyRecord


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


router = new_router("directory")
add_readers(router, Member)
add_readers(router, Scope)


class KeyRequest(StrictModel):
    actor: Holder


@router.get("/me")
async def who_am_i(caller: CurrentCaller) -> Caller:
    return caller


@router.put("/members/{id}")
async def put_member(services: AppServices, caller: CurrentCaller, id: Name, member: Member) -> JsonObject:
    return (await operations.put(services, caller, id, member)).shown()


@router.put("/scopes/{id}")
async def put_scope(services: AppServices, caller: CurrentCaller, id: Name, scope: Scope) -> JsonObject:
    return (await operations.put(services, caller, id, scope)).shown()


@router.post("/keys")
async def create_key(services: AppServices, caller: CurrentCaller, request: KeyRequest) -> NewKey:
    return await keys.create_key(services, caller, request.actor)


@router.get("/keys")
async def list_keys(
    services: AppServices, caller: CurrentCaller, cursor: Cursor = None, limit: Limit = 100
) -> Page[KeyRecord]:
    return await keys.list_keys(services, caller, cursor, limit)


@router.get("/keys/{id}")
async def read_key(services: AppServices, caller: CurrentCaller, id: str) -> KeyRecord:
    return await keys.read_key(services, caller, id)


@router.delete("/keys/{id}")
async def revoke_key(services: AppServices, caller: CurrentCaller, id: str) -> KeyRecord:
    return await keys.revoke_key(services, caller, id)


add_readers(router, Agent)
add_readers(router, Skill)


@router.put("/agents/{id}")
async def put_agent(services: AppServices, caller: CurrentCaller, id: Name, agent: Agent) -> JsonObject:
    return (await operations.put(services, caller, id, agent)).shown()


@router.put("/skills/{id}")
async def put_skill(services: AppServices, caller: CurrentCaller, id: Name, skill: Skill) -> JsonObject:
    return (await operations.put(services, caller, id, skill)).shown()
