"""Resuming, migrating and rerunning. Each page first shows what would happen, and its form then does it."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import BeforeValidator

from api.console import forms
from api.console.pages import url
from api.console.visits import TheForm, TheVisit, Visit, page_router, redirect
from api.dependencies import Cursor
from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Page
from loopplan.language.fields import Field
from loopplan.language.steps.base import EffectNode
from loopplan.language.times import parse_timestamp
from loopplan.model.runs import RunListing
from loopplan.replay import bulk
from loopplan.replay.migrate import Migrated, MigrateRequest, migrate
from loopplan.replay.recount import recounted
from loopplan.replay.resume import Continued, ResumeRequest, Version, resume
from loopplan.services.recovery.cancel import RerunRequest, check_rerun, own_run, rerun
from loopplan.services.runs import overview, plans, queries

router = page_router()
_Version = Annotated[Version | None, BeforeValidator(lambda given: given or None), Query()]
"""A form sends an empty text for no choice."""
_Action = Literal["resume", "migrate"]
_VERSIONS_OFFERED = 100
_FORCE_REQUIRED = "run.force_required"
_SINCE = {"since": Field(type="timestamp", required=True)}
_CHOSEN = "run:"
_ASKING = ("request_approval", "send_message", "notify", "call_plan")


@router.get("/runs/{id}/resume")
async def show_resume(visit: TheVisit, id: str, version: _Version = None) -> Response:
    await own_run(visit.services, visit.caller, id)
    return await _preview(visit, "resume", id, version)


@router.post("/runs/{id}/resume")
async def resume_run(visit: TheVisit, form: TheForm, id: str, version: _Version = None) -> Response:
    await own_run(visit.services, visit.caller, id)
    return await _act(visit, "resume", id, version, "force" in form)


@router.get("/runs/{id}/migrate")
async def show_migration(visit: TheVisit, id: str, version: _Version = None) -> Response:
    return await _preview(visit, "migrate", id, await _target_of_run(visit, id, version))


@router.post("/runs/{id}/migrate")
async def migrate_run(visit: TheVisit, form: TheForm, id: str, version: _Version = None) -> Response:
    return await _act(visit, "migrate", id, await _target_of_run(visit, id, version), "force" in form)


async def _target_of_run(visit: Visit, run_id: str, version: int | None) -> int:
    await own_run(visit.services, visit.caller, run_id)
    run = await queries.read_summary(visit.services, visit.caller, run_id)
    return await _target(visit, run.plan, version)


async def _target(visit: Visit, plan: str, version: int | None) -> int:
    visit.caller.require("admin")
    return (await plans.read_published(visit.services, visit.caller, plan, version)).record.version


def _call(visit: Visit, action: _Action, version: int | None, **options: bool) -> Callable[[str], Awaitable[Continued]]:
    services, caller, request = visit.services, visit.caller, {"version": version, **options}
    if action == "resume":
        return lambda run_id: resume(services, caller, run_id, ResumeRequest.model_validate(request))
    return lambda run_id: migrate(services, caller, run_id, MigrateRequest.model_validate(request))


async def _act(visit: Visit, action: _Action, run_id: str, version: int | None, force: bool) -> Response:
    [tried] = await bulk.try_each([run_id], _call(visit, action, version, force=force))
    if tried.refusal or (isinstance(tried.result, Migrated) and tried.result.outcome == "pending"):
        return await _preview(visit, action, run_id, version, tried)
    return redirect(url("runs", run_id))


async def _preview(
    visit: Visit, action: _Action, run_id: str, version: int | None, sent: bulk.Tried | None = None
) -> Response:
    """`sent` is what came of the form, if that was refused or is pending."""
    run = await queries.read_summary(visit.services, visit.caller, run_id)
    [tried] = [sent] if sent else await bulk.try_each([run_id], _call(visit, action, version, dryRun=True))
    result, refusal = tried.result, tried.refusal
    if refusal and refusal.code == _FORCE_REQUIRED and visit.caller.role == "admin":
        [forced] = await bulk.try_each([run_id], _call(visit, action, version, dryRun=True, force=True))
        result, refusal = forced.result, forced.refusal or refusal
    way_out = await _rerun_refusal(visit, run_id, force=True) if refusal and action == "resume" else None
    return await visit.page(
        "continue",
        200 if not sent else sent.refusal.status if sent.refusal else 202,
        action=action,
        run=run,
        version=version,
        result=result,
        refusal=refusal,
        is_pending=bool(sent and sent.result),
        may_rerun=action == "resume" and way_out is None,
        **await _versions(visit, run.plan),
    )


async def _versions(visit: Visit, plan: str) -> dict[str, Any]:
    listed = await plans.list_versions(visit.services, visit.caller, plan, None, _VERSIONS_OFFERED)
    current = await plans.read_published(visit.services, visit.caller, plan)
    return {"versions": [one.version for one in listed.items], "current": current.record.version}


@router.get("/runs/{id}/rerun")
async def show_rerun(visit: TheVisit, id: str, version: _Version = None) -> Response:
    await own_run(visit.services, visit.caller, id)
    return await _rerun_page(visit, id, version, await _rerun_refusal(visit, id, force=False))


@router.post("/runs/{id}/rerun")
async def run_again(visit: TheVisit, form: TheForm, id: str, version: _Version = None) -> Response:
    await own_run(visit.services, visit.caller, id)
    try:
        run = await rerun(visit.services, visit.caller, id, RerunRequest(force="force" in form, version=version))
    except ApiError as refusal:
        return await _rerun_page(visit, id, version, refusal, refusal.status)
    return redirect(url("runs", run.run_id))


async def _rerun_refusal(visit: Visit, run_id: str, force: bool) -> ApiError | None:
    try:
        await check_rerun(visit.services, visit.caller, run_id, RerunRequest(force=force))
    except ApiError as refusal:
        return refusal
    return None


async def _rerun_page(
    visit: Visit, run_id: str, version: int | None, refusal: ApiError | None, status: int = 200
) -> Response:
    services, caller = visit.services, visit.caller
    view = await recounted(services, await overview.read_overview(services, caller, run_id))
    run = view.run
    versions = await _versions(visit, run.plan)
    plan = (await plans.read_published(services, caller, run.plan, version)).plan
    undos = set(map(plan.undo_of, plan.nodes)) if plan.steps else set()
    done = ((plan.nodes.get(name), seen) for name, seen in view.progress.nodes.items() if name not in undos)
    repeated = [
        (node, count)
        for node, seen in done
        if node and (isinstance(node, EffectNode) or node.type in _ASKING)
        if (count := seen.counts["completed"] + seen.counts["rejected"])
    ]
    shown = {"run": run, "version": version, "repeated": repeated, "is_counted": view.progress.seq >= view.events}
    return await visit.page("rerun", status, refusal=refusal, **shown, **versions)


@router.get("/plans/{name}/resume")
async def show_failed_runs(visit: TheVisit, name: str, version: _Version = None, cursor: Cursor = None) -> Response:
    yesterday = (clock.now() - timedelta(days=1)).strftime("%Y-%m-%dT%H:%M")
    form = await forms.read(visit, _SINCE, "failed", {"failed.since": yesterday, **visit.request.query_params})
    found = Page[RunListing](items=[], next=None)
    if not form.problems:
        since = parse_timestamp(form.value["since"])
        found = await bulk.failed_since(visit.services, visit.caller, name, since, cursor)
    place = {f"failed.{control.label}": control.text for control in form.controls} | {"failed:zone": form.zone}
    return await _bulk_preview(visit, "resume", name, version, found, form=form, place=place)


@router.get("/plans/{name}/migrate")
async def show_running_runs(visit: TheVisit, name: str, version: _Version = None, cursor: Cursor = None) -> Response:
    version = await _target(visit, name, version)
    found = await bulk.running_on_others(visit.services, visit.caller, name, version, cursor)
    return await _bulk_preview(visit, "migrate", name, version, found, form=None, place={})


async def _bulk_preview(
    visit: Visit, action: _Action, plan: str, version: int | None, found: Page[RunListing], **more: Any
) -> Response:
    versions = await _versions(visit, plan)
    tried = await bulk.try_each([run.run_id for run in found.items], _call(visit, action, version, dryRun=True))
    shown = {"action": action, "plan": plan, "version": version, "tried": tried, "found": found}
    return await visit.page("bulk", **shown, **versions, **more)


@router.post("/plans/{name}/resume")
async def resume_runs(visit: TheVisit, form: TheForm, name: str, version: _Version = None) -> Response:
    await plans.read_published(visit.services, visit.caller, name)
    return await _bulk(visit, "resume", name, version, form)


@router.post("/plans/{name}/migrate")
async def migrate_runs(visit: TheVisit, form: TheForm, name: str, version: _Version = None) -> Response:
    return await _bulk(visit, "migrate", name, await _target(visit, name, version), form)


async def _bulk(visit: Visit, action: _Action, plan: str, version: int | None, form: dict[str, str]) -> Response:
    """Only the runs that the preview showed, and never with force."""
    act = _call(visit, action, version)

    async def if_of_the_plan(run_id: str) -> Continued:
        if (await queries.read_summary(visit.services, visit.caller, run_id)).plan != plan:
            raise ApiError(422, "request.invalid", f'the run is not of the plan "{plan}"')
        return await act(run_id)

    tried = await bulk.try_each(
        [name.removeprefix(_CHOSEN) for name in form if name.startswith(_CHOSEN)], if_of_the_plan
    )
    return await visit.page(
        "bulk_done", action=action, plan=plan, version=version, tried=tried, place=visit.request.url.query
    )
