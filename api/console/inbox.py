"""The inbox, and the page on which one approval is decided."""

from typing import Literal
from urllib.parse import parse_qsl

from fastapi import Response

from api.console import values
from api.console.pages import url
from api.console.visits import LIVE_SECONDS, ROWS, TheForm, TheVisit, Visit, page_router, redirect, refusal_of
from api.dependencies import Cursor
from loopplan.base.errors import ApiError
from loopplan.model.messages import Decision
from loopplan.model.runs import RunListing, StepRecord
from loopplan.model.tool_approvals import agent_step_of
from loopplan.services.runs import answers, inbox, overview
from loopplan.store.steps import InboxFilter

router = page_router()
_LONGEST_PLACE = 4000
_KEY = "console"
"""With one idempotency key for all, a second click is a replay, and any other answer is a conflict."""


@router.get("/inbox")
async def list_items(visit: TheVisit, cursor: Cursor = None, seen: str = "") -> Response:
    glance = await overview.glance_at_inbox(visit.services, visit.caller, seen, LIVE_SECONDS if seen else 0)
    items = await inbox.read_inbox(visit.services, visit.caller, InboxFilter(), cursor, ROWS)
    place = _place(visit.request.url.query)
    return await visit.page("inbox", items=items, cursor=cursor, inbox=glance, place=place)


def _place(query: str) -> dict[str, str]:
    """The inbox's filters and page, from its query. An approval's address carries them as `back`."""
    return {name: value for name, value in parse_qsl(query[:_LONGEST_PLACE]) if name != "seen"}


@router.get("/inbox/{id}/{stepId}")
async def show_item(
    visit: TheVisit,
    id: str,
    stepId: str,
    answer: Literal["pending", "late"] | None = None,
    live: bool = False,
    back: str = "",
) -> Response:
    run, step = await overview.read_approval(visit.services, visit.caller, id, stepId, LIVE_SECONDS if live else 0)
    return await _page(visit, run, step, back, answer=answer)


@router.post("/inbox/{id}/{stepId}")
async def decide(visit: TheVisit, form: TheForm, id: str, stepId: str, back: str = "") -> Response:
    comment = form.get("comment", "").strip()
    try:
        given = {"decision": form.get("decision"), "comment": comment or None, "idempotencyKey": _KEY}
        outcome = await answers.answer(visit.services, visit.caller, id, stepId, Decision.model_validate(given))
    except Exception as error:
        refusal = refusal_of(error)
        if refusal.code in ("step.conflict", "step.fenced"):
            return redirect(url("inbox", id, stepId, answer="late", back=back))
        # Whatever went wrong, the comment must not be lost.
        run, step = await overview.read_approval(visit.services, visit.caller, id, stepId)
        return await _page(visit, run, step, back, refusal=refusal, comment=comment)
    return redirect(url("inbox", id, stepId, answer="pending" if outcome == "pending" else None, back=back))


async def _page(
    visit: Visit,
    run: RunListing,
    step: StepRecord,
    back: str,
    *,
    answer: str | None = None,
    refusal: ApiError | None = None,
    comment: str = "",
) -> Response:
    published = await visit.services.plans.get(visit.caller.tenant, run.plan, run.version)
    return await visit.page(
        "approval",
        refusal.status if refusal else 200,
        run=run,
        step=step,
        fields={} if agent_step_of(step.step_id) else values.input_fields(published, step.node_id),
        back=back,
        place=_place(back),
        answer=answer,
        refusal=refusal,
        comment=comment,
    )
