"""Plans: their versions and graphs, and the form that starts one."""

import secrets
from typing import Annotated

from fastapi import Query, Response
from pydantic import ValidationError

from api.console import forms, graph
from api.console.pages import url
from api.console.visits import ROWS, TheForm, TheVisit, Visit, page_router, redirect, refusal_of
from api.dependencies import Cursor
from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.language.comparison import node_changes
from loopplan.services.runs import plans
from loopplan.services.runs.plans import Published
from loopplan.services.runs.start import RunRequest, start_run

router = page_router()
_Version = Annotated[int | None, Query(ge=1, lt=2**31)]
_VERSIONS_LISTED = 8
_VERSIONS_OFFERED = 100
_MOST_DIFF_LINES = 3000
_INPUT = "input"


@router.get("/plans")
async def list_plans(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = await plans.list_plans(visit.services, visit.caller, cursor, ROWS)
    return await visit.page("plans", plans=found, cursor=cursor)


@router.get("/plans/{name}")
async def show_plan(visit: TheVisit, name: str, version: _Version = None, cursor: Cursor = None) -> Response:
    published = await plans.read_published(visit.services, visit.caller, name, version)
    return await _page(visit, published, await forms.prepare(visit, published.plan.input, _INPUT), cursor=cursor)


@router.post("/plans/{name}")
async def start(visit: TheVisit, form: TheForm, name: str, version: _Version = None) -> Response:
    published = await plans.read_published(visit.services, visit.caller, name, version)
    current = await plans.read_published(visit.services, visit.caller, name)
    key = form.get("key", "").strip()
    if form.get("current", str(current.record.version)) != str(current.record.version):
        message = "a new version was published while this form was open; check the form, and start again"
        filled = await forms.read(visit, current.plan.input, _INPUT, form)
        return await _page(visit, current, filled, key, ApiError(409, "plan.changed", message))
    filled = await forms.read(visit, published.plan.input, _INPUT, form)
    if filled.problems:
        return await _page(visit, published, filled, key)
    try:
        request = RunRequest(plan=name, version=published.record.version, input=filled.value, key=key or None)
        # A double click starts one run. Going back and changing the input starts another.
        once = jsontext.digest([form.get("once") or secrets.token_hex(16), request.model_dump()])
        run = await start_run(visit.services, visit.caller, request, once)
    except (ApiError, ValidationError) as error:
        return await _page(visit, published, filled, key, refusal_of(error))
    return redirect(url("runs", run.run_id))


@router.get("/plans/{name}/compare")
async def compare(visit: TheVisit, name: str, old: _Version = None, new: _Version = None) -> Response:
    services, caller = visit.services, visit.caller
    after = await plans.read_published(services, caller, name, new)
    before = await plans.read_published(services, caller, name, old or max(after.record.version - 1, 1))
    lines = await plans.compare(services, caller, before, after)
    versions = await plans.list_versions(services, caller, name, None, _VERSIONS_OFFERED)
    return await visit.page(
        "compare",
        old=before.record,
        new=after.record,
        changes=node_changes(before.plan, after.plan),
        lines=lines[:_MOST_DIFF_LINES],
        is_cut=len(lines) > _MOST_DIFF_LINES,
        versions=[one.version for one in versions.items],
    )


@router.post("/plans/{name}/retire")
async def retire(visit: TheVisit, name: str) -> Response:
    await plans.retire(visit.services, visit.caller, name)
    return redirect(url("plans", name))


async def _page(
    visit: Visit,
    published: Published,
    form: forms.Form,
    key: str = "",
    refusal: ApiError | None = None,
    cursor: str | None = None,
) -> Response:
    services, caller, name = visit.services, visit.caller, published.record.name
    return await visit.page(
        "plan",
        refusal.status if refusal else 422 if form.problems else 200,
        record=published.record,
        plan=published.plan,
        current=await plans.read_published(services, caller, name),
        versions=await plans.list_versions(services, caller, name, cursor, _VERSIONS_LISTED),
        drawing=await graph.drawing_of(published),
        form=form,
        key=key,
        once=secrets.token_hex(16),
        refusal=refusal,
    )
