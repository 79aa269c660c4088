"""API keys and unused invitations, for admins."""

from typing import Any

from fastapi import Response

from api.console.members import submitted
from api.console.scopes import holders
from api.console.visits import ROWS, TheForm, TheVisit, Visit, page_router, redirect
from api.dependencies import Cursor
from loopplan.base.errors import ApiError
from loopplan.services.directory import invitations, keys, members

router = page_router()


@router.get("/invitations")
async def list_invitations(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = await invitations.list_unused(visit.services, visit.caller, cursor, ROWS)
    names = await members.display_names(visit.services, visit.caller.tenant, (one.member for one in found.items))
    return await visit.page("invitations", found=found, cursor=cursor, names=names)


@router.post("/invitations/{id}/revoke")
async def revoke_invitation(visit: TheVisit, _form: TheForm, id: str) -> Response:
    await invitations.revoke(visit.services, visit.caller, id)
    return redirect("/invitations")


@router.get("/keys")
async def list_keys(visit: TheVisit, cursor: Cursor = None) -> Response:
    return await _keys_page(visit, cursor)


@router.post("/keys")
async def create_key(visit: TheVisit, form: TheForm) -> Response:
    async def act() -> Response:
        holder = keys.Holder.model_validate({"type": form.get("type"), "id": form.get("holder", "").strip()})
        new = await keys.create_key(visit.services, visit.caller, holder)
        return await _keys_page(visit, None, new=new, holder=holder)

    return await submitted(act, lambda refusal: _keys_page(visit, None, refusal))


@router.post("/keys/{id}/revoke")
async def revoke_key(visit: TheVisit, _form: TheForm, id: str) -> Response:
    await keys.revoke_key(visit.services, visit.caller, id)
    return redirect("/keys")


async def _keys_page(visit: Visit, cursor: str | None, refusal: ApiError | None = None, **values: Any) -> Response:
    found, choices = await keys.list_keys(visit.services, visit.caller, cursor, ROWS), await holders(visit)
    status = refusal.status if refusal else 200
    return await visit.page("keys", status, found=found, cursor=cursor, choices=choices, refusal=refusal, **values)
