"""The state browser: entries, intake requests, and failed wakes with what a person can do about them."""

from fastapi import Response

from api.console.pages import url
from api.console.visits import ROWS, TheForm, TheVisit, page_router, redirect
from api.dependencies import Cursor
from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.services.recovery import bulk_redrive, wake_operations
from loopplan.services.recovery.bulk_redrive import BulkRedrive
from loopplan.services.state import operations, rules

router = page_router()
_REQUESTS_LISTED = 20


@router.get("/state")
async def list_entries(visit: TheVisit, prefix: str = "", cursor: Cursor = None) -> Response:
    prefix = "/" + prefix.strip("/") if prefix.strip("/") else ""
    entries = await operations.entries(visit.services, visit.caller, prefix, cursor, ROWS)
    return await visit.page("entries", entries=entries, prefix=prefix, cursor=cursor)


@router.get("/state/intake")
async def list_intake(visit: TheVisit, handled: bool = False, cursor: Cursor = None) -> Response:
    requests = await wake_operations.intake(visit.services, visit.caller, handled, cursor, _REQUESTS_LISTED)
    return await visit.page("intake", requests=requests, handled=handled, cursor=cursor)


@router.get("/state/wakes")
async def list_failed_wakes(visit: TheVisit, cursor: Cursor = None) -> Response:
    wakes = await wake_operations.page(visit.services, visit.caller, "failed", cursor, ROWS)
    return await visit.page("wakes", wakes=wakes, cursor=cursor)


@router.post("/state/wakes/redrive")
async def redrive_many(visit: TheVisit, form: TheForm) -> Response:
    asked = {name: form[name].strip() for name in ("since", "agent", "plan") if form.get(name, "").strip()}
    # Whatever fails again from now on is left alone by the forms that follow this one.
    asked["until"] = form.get("until") or clock.now().isoformat()
    wanted = BulkRedrive.model_validate(asked | {"cursor": form.get("cursor")})
    outcomes = await bulk_redrive.redrive(visit.services, visit.caller, wanted)
    return await visit.page("redriven", outcomes=outcomes, asked=asked | {"since": wanted.since.isoformat()})


@router.get("/state/rules")
async def list_rules(visit: TheVisit, cursor: Cursor = None) -> Response:
    return await visit.page(
        "state_rules", rules=await rules.page(visit.services, visit.caller, cursor, ROWS), cursor=cursor
    )


@router.post("/state/rules/{id}/remove")
async def remove_rule(visit: TheVisit, id: str) -> Response:
    await rules.remove(visit.services, visit.caller, id)
    return redirect("/state/rules")


@router.get("/state/events/{eventId}")
async def show_event(visit: TheVisit, eventId: str) -> Response:
    """One version of an entry, and what writing it woke."""
    event = await operations.event(visit.services, visit.caller, eventId)
    latest = await operations.read(visit.services, visit.caller, event.path)
    wakes = await wake_operations.of_event(visit.services, visit.caller, eventId)
    return await visit.page("event", event=event, latest=latest, wakes=wakes.items)


@router.post("/state/events/{eventId}/redrive")
async def redrive(visit: TheVisit, form: TheForm, eventId: str) -> Response:
    page = url("state", "events", eventId)
    try:
        await wake_operations.redrive(visit.services, visit.caller, eventId, "force" in form)
    except ApiError as refusal:
        # After a second click, the event's page shows the attempt that the first one began.
        if refusal.code != "wake.not_failed":
            return await visit.ask_to_force(refusal, page)
    return redirect(page)


@router.post("/state/events/{eventId}/dismiss")
async def dismiss(visit: TheVisit, eventId: str, subscriber: str | None = None) -> Response:
    await wake_operations.dismiss(visit.services, visit.caller, eventId, subscriber)
    return redirect("/state/wakes")


@router.post("/state/events/{eventId}/handle")
async def mark_handled(visit: TheVisit, eventId: str, subscriber: str | None = None) -> Response:
    await wake_operations.mark_handled(visit.services, visit.caller, eventId, subscriber)
    return redirect(url("state", "events", eventId))
