"""The list of members, and one member's page: being away, their details, signing in, and removal."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, time
from typing import Any, Literal
from zoneinfo import ZoneInfo

from fastapi import Response
from pydantic import ValidationError

from api.console.pages import url
from api.console.visits import ROWS, TheForm, TheVisit, Visit, page_router, redirect, refusal_of
from api.dependencies import Cursor
from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.language.times import parse_date
from loopplan.model.directory import Away, Member
from loopplan.services.directory import invitations, members, operations, sign_in, single_sign_on
from loopplan.services.runs import departures, reassignment
from loopplan.services.runs.reassignment import Handover

router = page_router()
MOST_CHOICES = 1000


async def submitted(act: Callable[[], Awaitable[Response]], again: Callable[..., Awaitable[Response]]) -> Response:
    """If what was typed is refused, the form's own page says why."""
    try:
        return await act()
    except (ApiError, ValidationError) as error:
        if (refusal := refusal_of(error)).status not in (404, 409, 410, 422):
            raise
        return await again(refusal)


@router.get("/members")
async def list_members(visit: TheVisit, cursor: Cursor = None, removal: Literal["pending"] | None = None) -> Response:
    return await _list_page(visit, cursor, removal=removal)


@router.post("/members")
async def add_member(visit: TheVisit, form: TheForm) -> Response:
    async def act() -> Response:
        member = Member.model_validate({"id": form.get("id", "").strip(), **_details(form)})
        return redirect(url("members", (await members.add(visit.services, visit.caller, member)).id))

    return await submitted(act, lambda refusal: _list_page(visit, None, refusal, typed=form))


@router.get("/members/{id}")
async def show_member(visit: TheVisit, id: str, done: Literal["saved", "signed-out"] | None = None) -> Response:
    return await _member_page(visit, id, done=done)


@router.post("/members/{id}")
async def change_member(visit: TheVisit, form: TheForm, id: str) -> Response:
    async def act() -> Response:
        changes = Member.model_validate({"manager": form.get("manager", "").strip() or None, **_details(form)})
        await members.patch(visit.services, visit.caller, id, changes)
        return redirect(url("members", id, done="saved"))

    return await submitted(act, lambda refusal: _member_page(visit, id, refusal, typed=form))


@router.post("/members/{id}/duty")
async def set_duty(visit: TheVisit, form: TheForm, id: str) -> Response:
    await members.patch(visit.services, visit.caller, id, Member(on_duty=form.get("onDuty") == "yes"))
    return redirect(url("members", id))


@router.post("/members/{id}/away")
async def go_away(visit: TheVisit, form: TheForm, id: str) -> Response:
    async def act() -> Response:
        away = Away(until=_start_of_day(form), delegate=form.get("delegate", "").strip())
        await members.set_away(visit.services, visit.caller, id, away)
        return redirect(url("members", id))

    return await submitted(act, lambda refusal: _member_page(visit, id, refusal, typed=form))


@router.post("/members/{id}/back")
async def come_back(visit: TheVisit, _form: TheForm, id: str) -> Response:
    await members.set_away(visit.services, visit.caller, id, None)
    return redirect(url("members", id))


@router.post("/members/{id}/invite")
async def invite(visit: TheVisit, _form: TheForm, id: str) -> Response:
    return await _member_page(visit, id, invitation=await invitations.invite(visit.services, visit.caller, id))


@router.post("/members/{id}/sign-out")
async def sign_out_everywhere(visit: TheVisit, _form: TheForm, id: str) -> Response:
    await sign_in.sign_out_everywhere(visit.services, visit.caller, id)
    return redirect("/sign-in" if id == visit.caller.actor.id else url("members", id, done="signed-out"))


@router.post("/members/{id}/unlink")
async def unlink_account(visit: TheVisit, _form: TheForm, id: str) -> Response:
    await single_sign_on.unbind(visit.services, visit.caller, id)
    return redirect(url("members", id, done="signed-out"))


@router.post("/members/{id}/reassign")
async def hand_over(visit: TheVisit, form: TheForm, id: str) -> Response:
    async def act() -> Response:
        wanted = Handover(to=form.get("to", "").strip(), reason=form.get("reason", "").strip())
        result = await reassignment.hand_over(visit.services, visit.caller, id, wanted)
        return await _member_page(visit, id, handed_over=result)

    return await submitted(act, lambda refusal: _member_page(visit, id, refusal, typed=form))


@router.post("/members/{id}/remove")
async def remove_member(visit: TheVisit, form: TheForm, id: str) -> Response:
    async def act() -> Response:
        successor = form.get("reassignTo", "").strip() or None
        outcome = await departures.remove_member(visit.services, visit.caller, id, successor)
        return redirect(url("members", removal="pending" if outcome == "pending" else None))

    return await submitted(act, lambda refusal: _member_page(visit, id, refusal, typed=form))


async def _list_page(visit: Visit, cursor: str | None, refusal: ApiError | None = None, **values: Any) -> Response:
    found = await operations.page(visit.services, visit.caller, Member, cursor, ROWS)
    status = refusal.status if refusal else 200
    return await visit.page("members", status, found=found, cursor=cursor, now=clock.now(), refusal=refusal, **values)


async def _member_page(visit: Visit, member_id: str, refusal: ApiError | None = None, **values: Any) -> Response:
    services, caller = visit.services, visit.caller
    member = await operations.read(services, caller, Member, member_id)
    away = member.away if member.delegate_at(clock.now()) else None
    mentioned = filter(None, (member.manager, away.delegate if away else None))
    values |= {"member": member, "away": away, "names": await members.display_names(services, caller.tenant, mentioned)}
    if caller.role == "admin" or caller.actor.id == member_id:
        values["people"] = await operations.page(services, caller, Member, None, MOST_CHOICES)
        values["account"] = await single_sign_on.account_of_member(services, caller, member_id)
    status = refusal.status if refusal else 200
    return await visit.page("member", status, refusal=refusal, has_provider=bool(services.oidc.issuer), **values)


def _details(form: dict[str, str]) -> dict[str, str | None]:
    return {name: form.get(name, "").strip() or None for name in ("name", "email", "role")}


def _start_of_day(form: dict[str, str]) -> datetime:
    try:
        day = parse_date(form.get("until", ""))
    except ValueError as error:
        raise ApiError(422, "request.invalid", f"until: {error}") from None
    try:
        return datetime.combine(day, time(), ZoneInfo(form.get("timezone", "")))
    except (KeyError, ValueError, OSError):
        # Without JavaScript, the form does not know the browser's zone.
        return datetime.combine(day, time(), UTC)
