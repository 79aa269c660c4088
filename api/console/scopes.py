"""Scopes, and who is in each."""

from typing import Any

from fastapi import Response

from api.console.members import MOST_CHOICES, submitted
from api.console.pages import url
from api.console.visits import ROWS, TheForm, TheVisit, Visit, page_router, redirect
from api.dependencies import Cursor
from loopplan.base.errors import ApiError
from loopplan.model.agents import Agent
from loopplan.model.directory import Member, Scope
from loopplan.services.directory import members, operations, scopes
from loopplan.services.directory.keys import Holder

router = page_router()


@router.get("/scopes")
async def list_scopes(visit: TheVisit, cursor: Cursor = None) -> Response:
    return await _list_page(visit, cursor)


@router.post("/scopes")
async def add_scope(visit: TheVisit, form: TheForm) -> Response:
    async def act() -> Response:
        scope = Scope(id=form.get("id", "").strip(), name=form.get("name", "").strip() or None)
        await scopes.add(visit.services, visit.caller, scope)
        return redirect(url("scopes", scope.id))

    return await submitted(act, lambda refusal: _list_page(visit, None, refusal, typed=form))


@router.get("/scopes/{id}")
async def show_scope(visit: TheVisit, id: str) -> Response:
    return await _scope_page(visit, id)


@router.post("/scopes/{id}")
async def change_membership(visit: TheVisit, form: TheForm, id: str) -> Response:
    async def act() -> Response:
        who = Holder.model_validate({"type": form.get("type"), "id": form.get("remove") or form.get("add", "").strip()})
        await scopes.set_membership(visit.services, visit.caller, id, who, belongs="remove" not in form)
        return redirect(url("scopes", id))

    return await submitted(act, lambda refusal: _scope_page(visit, id, refusal))


async def _list_page(visit: Visit, cursor: str | None, refusal: ApiError | None = None, **values: Any) -> Response:
    found = await operations.page(visit.services, visit.caller, Scope, cursor, ROWS)
    status = refusal.status if refusal else 200
    return await visit.page("scopes", status, found=found, cursor=cursor, refusal=refusal, **values)


async def _scope_page(visit: Visit, scope_id: str, refusal: ApiError | None = None) -> Response:
    services, caller = visit.services, visit.caller
    scope = await operations.read(services, caller, Scope, scope_id)
    names = await members.display_names(services, caller.tenant, scope.members)
    choices = await holders(visit) if caller.role == "admin" else None
    status = refusal.status if refusal else 200
    return await visit.page("scope", status, scope=scope, names=names, choices=choices, refusal=refusal)


async def holders(visit: Visit) -> dict[str, object]:
    """The members and the agents that a form offers, by `Holder.type`."""
    return {
        "member": await operations.page(visit.services, visit.caller, Member, None, MOST_CHOICES),
        "agent": await operations.page(visit.services, visit.caller, Agent, None, MOST_CHOICES),
    }
