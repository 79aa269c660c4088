"""Plans: their versions and graphs, and the form that starts one."""

import secrets
from typing import Annotated

from fastapi import Query, Response
from pydantic import ValidationError

from api.console import graph, start_form
from api.console.pages import url
from api.console.visits import ROWS, TheForm, TheVisit, Visit, page_router, redirect, refusal_of
from api.dependencies import Cursor
from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.model.agents import Agent
from loopplan.model.directory import Listed, Member, Scope
from loopplan.services.directory import operations
from loopplan.services.runs import plans
from loopplan.services.runs.plans import Published
from loopplan.services.runs.start import RunRequest, start_run

router = page_router()
_Version = Annotated[int | None, Query(ge=1, lt=2**31)]
_DIRECTORY: dict[str, type[Listed]] = {"member": Member, "agent": Agent, "scope": Scope}
_VERSIONS_LISTED = 8
_NAMES_SUGGESTED = 200


@router.get("/plans")
async def list_plans(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = await plans.list_plans(visit.services, visit.caller, cursor, ROWS)
    return await visit.page("plans", plans=found, cursor=cursor)


@router.get("/plans/{name}")
async def show_plan(visit: TheVisit, name: str, version: _Version = None, cursor: Cursor = None) -> Response:
    return await _page(visit, await plans.read_published(visit.services, visit.caller, name, version), cursor)


@router.post("/plans/{name}")
async def start(visit: TheVisit, form: TheForm, name: str, version: _Version = None) -> Response:
    published = await plans.read_published(visit.services, visit.caller, name, version)
    current = await plans.read_published(visit.services, visit.caller, name)
    if form.get("current", str(current.record.version)) != str(current.record.version):
        message = "a new version was published while this form was open; check the form, and start again"
        return await _page(visit, current, None, form, ApiError(409, "plan.changed", message))
    try:
        plan_input = start_form.read(start_form.controls(published.plan.input), form)
        key = form.get("key", "").strip() or None
        request = RunRequest(plan=name, version=published.record.version, input=plan_input, key=key)
        # A double click starts one run. Going back and changing the input starts another.
        once = jsontext.digest([form.get("once") or secrets.token_hex(16), request.model_dump()])
        run = await start_run(visit.services, visit.caller, request, once)
    except (ApiError, ValidationError) as error:
        return await _page(visit, published, None, form, refusal_of(error))
    return redirect(url("runs", run.run_id))


@router.post("/plans/{name}/retire")
async def retire(visit: TheVisit, name: str) -> Response:
    await plans.retire(visit.services, visit.caller, name)
    return redirect(url("plans", name))


async def _page(
    visit: Visit,
    published: Published,
    cursor: str | None,
    form: dict[str, str] | None = None,
    refusal: ApiError | None = None,
) -> Response:
    services, caller, name = visit.services, visit.caller, published.record.name
    controls = start_form.controls(published.plan.input)
    suggestions = {
        kind: (await operations.page(services, caller, _DIRECTORY[kind], None, _NAMES_SUGGESTED)).items
        for kind in start_form.types_in(controls) & _DIRECTORY.keys()
    }
    return await visit.page(
        "plan",
        refusal.status if refusal else 200,
        record=published.record,
        plan=published.plan,
        current=await plans.read_published(services, caller, name),
        versions=await plans.list_versions(services, caller, name, cursor, _VERSIONS_LISTED),
        drawing=await graph.drawing_of(published),
        controls=controls,
        suggestions=suggestions,
        form=form or {},
        once=secrets.token_hex(16),
        refusal=refusal,
        problems=start_form.problems_in(refusal, controls) if refusal else {},
    )
