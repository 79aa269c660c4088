"""The inbox, and the page on which one approval is decided."""

from typing import Literal

from fastapi import Response

from api.console.pages import url
from api.console.visits import LIVE_SECONDS, ROWS, TheForm, TheVisit, Visit, page_router, redirect, refusal_of
from api.dependencies import Cursor
from loopplan.base.errors import ApiError
from loopplan.model.messages import Decision
from loopplan.services.runs import answers, inbox, overview
from loopplan.store.steps import InboxFilter

router = page_router()
_KEY = "console"
"""With one idempotency key for all, a second click is a replay, and any other answer is a conflict."""


@router.get("/inbox")
async def list_items(visit: TheVisit, cursor: Cursor = None, seen: str = "") -> Response:
    glance = await overview.glance_at_inbox(visit.services, visit.caller, seen, LIVE_SECONDS if seen else 0)
    items = await inbox.read_inbox(visit.services, visit.caller, InboxFilter(), cursor, ROWS)
    return await visit.page("inbox", items=items, cursor=cursor, inbox=glance)


@router.get("/inbox/{id}/{stepId}")
async def show_item(
    visit: TheVisit, id: str, stepId: str, answer: Literal["pending", "late"] | None = None, live: bool = False
) -> Response:
    run, step = await overview.read_approval(visit.services, visit.caller, id, stepId, LIVE_SECONDS if live else 0)
    return await visit.page("approval", run=run, step=step, answer=answer, refusal=None, comment="")


@router.post("/inbox/{id}/{stepId}")
async def decide(visit: TheVisit, form: TheForm, id: str, stepId: str) -> Response:
    comment = form.get("comment", "").strip()
    try:
        given = {"decision": form.get("decision"), "comment": comment or None, "idempotencyKey": _KEY}
        outcome = await answers.answer(visit.services, visit.caller, id, stepId, Decision.model_validate(given))
    except ApiError as refusal:
        if refusal.code not in ("step.conflict", "step.fenced"):
            raise
        return redirect(url("inbox", id, stepId, answer="late"))
    except Exception as error:
        # Whatever went wrong, the comment must not be lost.
        return await _form_again(visit, id, stepId, refusal_of(error), comment)
    return redirect(url("inbox", id, stepId, answer="pending" if outcome == "pending" else None))


async def _form_again(visit: Visit, run_id: str, step_id: str, refusal: ApiError, comment: str) -> Response:
    run, step = await overview.read_approval(visit.services, visit.caller, run_id, step_id)
    return await visit.page(
        "approval", refusal.status, run=run, step=step, answer=None, refusal=refusal, comment=comment
    )
