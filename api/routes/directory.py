"""Members, scopes, agents, skills, keys and invitations."""

from typing import Literal

from fastapi import APIRouter, Response

from api.dependencies import AppServices, CurrentCaller, Cursor, Limit, new_router
from loopplan.base.shapes import JsonObject, Model, Name, Page, StrictModel
from loopplan.model.access import Caller
from loopplan.model.agents import Agent, Skill
from loopplan.model.directory import Away, Listed, Member, Scope
from loopplan.services.directory import invitations, keys, members, operations, sign_in, single_sign_on
from loopplan.services.directory.invitations import NewInvitation
from loopplan.services.directory.keys import Holder, NewKey
from loopplan.services.runs import departures
from loopplan.store.keys import KeyRecord
from loopplan.store.passes import Invitation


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


class Removal(Model):
    outcome: Literal["applied", "pending"]


@router.get("/me")
async def who_am_i(caller: CurrentCaller) -> Caller:
    return caller


@router.put("/members/{id}")
async def put_member(services: AppServices, caller: CurrentCaller, id: Name, member: Member) -> JsonObject:
    return (await members.put(services, caller, id, member)).shown()


@router.post("/members")
async def add_member(services: AppServices, caller: CurrentCaller, member: Member) -> JsonObject:
    return (await members.add(services, caller, member)).shown()


@router.patch("/members/{id}")
async def change_member(services: AppServices, caller: CurrentCaller, id: Name, changes: Member) -> JsonObject:
    """Only the fields that are sent change. `null` clears `name`, `email` or `manager`."""
    return (await members.patch(services, caller, id, changes)).shown()


@router.delete("/members/{id}", responses={202: {"model": Removal, "description": "Approvals are being reassigned"}})
async def remove_member(
    services: AppServices, caller: CurrentCaller, id: str, response: Response, reassignTo: Name | None = None
) -> Removal:
    outcome = await departures.remove_member(services, caller, id, reassignTo)
    response.status_code = 202 if outcome == "pending" else 200
    return Removal(outcome=outcome)


@router.put("/members/{id}/away")
async def go_away(services: AppServices, caller: CurrentCaller, id: str, away: Away) -> JsonObject:
    return (await members.set_away(services, caller, id, away)).shown()


@router.delete("/members/{id}/away")
async def come_back(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await members.set_away(services, caller, id, None)).shown()


@router.delete("/members/{id}/sessions")
async def sign_out_everywhere(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await sign_in.sign_out_everywhere(services, caller, id)).shown()


@router.delete("/members/{id}/account")
async def unlink_account(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await single_sign_on.unbind(services, caller, id)).shown()


@router.post("/members/{id}/invitations")
async def invite(services: AppServices, caller: CurrentCaller, id: str) -> NewInvitation:
    return await invitations.invite(services, caller, id)


@router.get("/invitations")
async def list_invitations(
    services: AppServices, caller: CurrentCaller, cursor: Cursor = None, limit: Limit = 100
) -> Page[Invitation]:
    return await invitations.list_unused(services, caller, cursor, limit)


@router.delete("/invitations/{id}")
async def revoke_invitation(services: AppServices, caller: CurrentCaller, id: str) -> Invitation:
    return await invitations.revoke(services, caller, id)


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
