"""A run's steps: what each was given, what it asked for, and what it got."""

from itertools import islice
from typing import Annotated, Literal

from fastapi import Query, Response

from api.console.visits import ROWS, TheVisit, Visit, page_router
from api.dependencies import Cursor
from loopplan.base.errors import not_found
from loopplan.replay.recount import recounted
from loopplan.services.runs import overview, plans, queries, step_views
from loopplan.services.runs.step_views import StepView
from loopplan.services.usage import reports
from loopplan.store.step_lists import StepFilter, StepStatus

router = page_router()
_NUMBERED = ("for_each", "fan_out", "repeat", "loop")


@router.get("/runs/{id}/steps")
async def list_steps(
    visit: TheVisit,
    id: str,
    node_id: Annotated[str, Query(alias="nodeId")] = "",
    status: StepStatus | Literal[""] = "",
    cursor: Cursor = None,
) -> Response:
    services, caller = visit.services, visit.caller
    view = await recounted(services, await overview.read_overview(services, caller, id))
    plan = (await plans.read_published(services, caller, view.run.plan, view.run.version)).plan
    node, seen = plan.nodes.get(node_id), view.progress.nodes.get(node_id)
    has_body = node is not None and node.type in _NUMBERED
    only = StepFilter(status=status or None, **{"within" if has_body else "node_id": node_id or None})
    found = await step_views.list_steps(services, caller, id, only, cursor, ROWS)
    if node_id and not (node or seen or found.items):
        raise not_found("node", node_id)
    if node_id and len(found.items) == 1 and not (has_body or status or cursor or found.next):
        return await _step_page(visit, id, found.items[0])
    unrecorded = seen.steps.items() if seen and not (found.items or status or cursor) else ()
    return await visit.page(
        "steps",
        run=view.run,
        node=node,
        node_id=node_id,
        seen=seen,
        has_body=has_body,
        is_counted=view.progress.seq >= view.events,
        steps=found,
        unrecorded=list(islice(unrecorded, ROWS)),
        status=status,
        cursor=cursor,
    )


@router.get("/runs/{id}/steps/{stepId}")
async def show_step(visit: TheVisit, id: str, stepId: str) -> Response:
    await queries.read_summary(visit.services, visit.caller, id)
    found = await step_views.list_steps(visit.services, visit.caller, id, StepFilter(step_id=stepId), None, 2)
    if not found.items:
        raise not_found("step", stepId)
    return await _step_page(visit, id, found.items[-1])


async def _step_page(visit: Visit, run_id: str, step: StepView) -> Response:
    run = await queries.read_summary(visit.services, visit.caller, run_id)
    plan = (await plans.read_published(visit.services, visit.caller, run.plan, run.version)).plan
    calls = await reports.calls_of_step(visit.services, visit.caller, run_id, step.step_id) if step.usage else []
    return await visit.page("step", run=run, step=step, calls=calls, node=plan.nodes.get(step.node_id))
