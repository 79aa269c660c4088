"""The list of runs, and one run as it goes."""

from typing import Annotated, Literal

from fastapi import Query, Response

from api.console import graph
from api.console.days import TheDays
from api.console.pages import url
from api.console.visits import LIVE_SECONDS, ROWS, TheForm, TheVisit, page_router, redirect
from api.dependencies import Cursor
from loopplan.base.errors import ApiError
from loopplan.base.settings import Settings
from loopplan.model.messages import Status
from loopplan.model.runs import child_run_id
from loopplan.services.access import visible_run
from loopplan.services.recovery import cancel as recovery
from loopplan.services.recovery.cancel import RerunRequest
from loopplan.services.runs import overview, plans, queries
from loopplan.services.usage import reports
from loopplan.store.run_lists import RunFilter

router = page_router()
_CALLS_SHOWN = 10
_Seq = Annotated[int | None, Query(ge=0, lt=2**53)]


def _in_temporal(settings: Settings, workflow_id: str) -> str | None:
    base = settings.temporal_ui_url
    return base and base.rstrip("/") + url("namespaces", settings.temporal_namespace, "workflows", workflow_id)


@router.get("/runs")
async def list_runs(
    visit: TheVisit,
    days: TheDays,
    q: Annotated[str, Query(max_length=256)] = "",
    plan: str = "",
    status: Status | Literal[""] = "",
    key: str = "",
    waiting_on: Annotated[str, Query(alias="waitingOn")] = "",
    started_by: Annotated[str, Query(alias="startedBy")] = "",
    cursor: Cursor = None,
) -> Response:
    names = {"plan": plan.strip(), "waitingOn": waiting_on.strip(), "startedBy": started_by.strip()}
    only = names | {"q": q, "key": key, "status": status or None}
    runs = await queries.list_runs(
        visit.services, visit.caller, RunFilter.model_validate(only | days.span()), cursor, ROWS
    )
    known = await plans.list_plans(visit.services, visit.caller, None, 200)
    return await visit.page("runs", runs=runs, only=only | days.query(), plans=known.items, cursor=cursor)


@router.get("/runs/{id}")
async def show_run(visit: TheVisit, id: str, seen: _Seq = None, through: _Seq = None, whole: bool = False) -> Response:
    services, caller = visit.services, visit.caller
    _, level = await visible_run(services, caller, id)
    if level == "limited":
        run = await queries.read_run(services, caller, id, 0 if seen is None else LIVE_SECONDS)
        own = await queries.own_approvals(services, caller, id, ["waiting", "settled", "fenced"], ROWS + 1)
        return await visit.page("run_status", run=run, own=own[:ROWS], more=len(own) > ROWS)
    if seen is not None:
        await queries.read_events(services, caller, id, seen, 1, LIVE_SECONDS)
    view = await overview.read_overview(services, caller, id, through)
    published = await plans.read_published(services, caller, view.run.plan, view.run.version)
    used, calls = await reports.of_run(services, caller, id, _CALLS_SHOWN)
    return await visit.page(
        "run",
        used=used,
        calls=calls,
        view=view,
        plan=published.plan,
        drawing=await graph.drawing_of(published),
        through=through,
        whole=whole,
        temporal=_in_temporal(services.settings, id),
        child_run_id=child_run_id,
    )


@router.post("/runs/{id}/cancel")
async def cancel(visit: TheVisit, id: str) -> Response:
    try:
        await recovery.cancel(visit.services, visit.caller, id)
    except ApiError as refusal:
        # The run's page says how it ended.
        if refusal.code != "run.finished":
            raise
    return redirect(url("runs", id))


@router.post("/runs/{id}/rerun")
async def rerun(visit: TheVisit, form: TheForm, id: str) -> Response:
    try:
        run = await recovery.rerun(visit.services, visit.caller, id, RerunRequest(force="force" in form))
    except ApiError as refusal:
        return await visit.ask_to_force(refusal, url("runs", id))
    return redirect(url("runs", run.run_id))
