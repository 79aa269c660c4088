"""Plans: their versions and graphs, and the form that starts one."""

import secrets
from typing import Annotated

from fastapi import Query, Response
from pydantic import ValidationError

from api.console import graph, start_form
from api.console.rendering import url
from api.console.visits import ROWS, TheForm, TheVisit, Visit, page_router, redirect, refusal_of
from api.routing import Cursor
from loopplan import jsontext
from loopplan.agents.profiles import Agent
from loopplan.directory import operations
from loopplan.directory.documents import Listed, Member, Scope
from loopplan.errors import Refused
from loopplan.runs import plans, starting
from loopplan.runs.plans import Published
from loopplan.runs.starting import RunRequest

router = page_router()
_Version = Annotated[int | None, Query(ge=1, lt=2**31)]
_DIRECTORY: dict[str, type[Listed]] = {"member": Member, "agent": Agent, "scope": Scope}
_VERSIONS_LISTED = 8
_NAMES_SUGGESTED = 200


@router.get("/plans")
async def list_plans(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = await plans.list_plans(visit.platform, visit.caller, cursor, ROWS)
    return await visit.page("plans", plans=found, cursor=cursor)


@router.get("/plans/{name}")
async def show_plan(visit: TheVisit, name: str, version: _Version = None, cursor: Cursor = None) -> Response:
    return await _page(visit, await plans.read_published(visit.platform, visit.caller, name, version), cursor)


@router.post("/plans/{name}")
async def start(visit: TheVisit, form: TheForm, name: str, version: _Version = None) -> Response:
    published = await plans.read_published(visit.platform, visit.caller, name, version)
    current = await plans.read_published(visit.platform, visit.caller, name)
    if form.get("current", str(current.record.version)) != str(current.record.version):
        message = "a new version was published while this form was open; check the form, and start again"
        return await _page(visit, current, None, form, Refused(409, "plan.changed", message))
    try:
        plan_input = start_form.read(start_form.controls(published.plan.input), form)
        key = form.get("key", "").strip() or None
        request = RunRequest(plan=name, version=published.record.version, input=plan_input, key=key)
        # A double click starts one run. Going back and changing the input starts another.
        once = jsontext.digest([form.get("once") or secrets.token_hex(16), request.model_dump()])
        run = await starting.start_run(visit.platform, visit.caller, request, once)
    except (Refused, ValidationError) as error:
        return await _page(visit, published, None, form, refusal_of(error))
    return redirect(url("runs", run.run_id))


@router.post("/plans/{name}/retire")
async def retire(visit: TheVisit, name: str) -> Response:
    await plans.retire(visit.platform, visit.caller, name)
    return redirect(url("plans", name))


async def _page(
    visit: Visit,
    published: Published,
    cursor: str | None,
    form: dict[str, str] | None = None,
    refusal: Refused | None = None,
) -> Response:
    platform, caller, name = visit.platform, visit.caller, published.record.name
    controls = start_form.controls(published.plan.input)
    suggestions = {
        kind: (await operations.page(platform, caller, _DIRECTORY[kind], None, _NAMES_SUGGESTED)).items
        for kind in start_form.types_in(controls) & _DIRECTORY.keys()
    }
    return await visit.page(
        "plan",
        refusal.status if refusal else 200,
        record=published.record,
        plan=published.plan,
        current=await plans.read_published(platform, caller, name),
        versions=await plans.list_versions(platform, caller, name, cursor, _VERSIONS_LISTED),
        drawing=await graph.drawing_of(platform, published),
        controls=controls,
        suggestions=suggestions,
        form=form or {},
        once=secrets.token_hex(16),
        refusal=refusal,
        problems=start_form.problems_in(refusal, controls) if refusal else {},
    )
