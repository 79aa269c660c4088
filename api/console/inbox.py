"""The inbox, and the pages on which one approval is decided or reassigned."""

from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from fastapi import Query, Response

from api.console import forms, values
from api.console.approval_view import ApprovalView
from api.console.members import MOST_CHOICES, submitted
from api.console.names import names_of
from api.console.pages import url
from api.console.visits import LIVE_SECONDS, ROWS, TheForm, TheVisit, Visit, page_router, redirect, refusal_of
from api.dependencies import Cursor
from loopplan.base.errors import ApiError
from loopplan.model.directory import Member
from loopplan.model.messages import DecisionRequest
from loopplan.model.runs import RunListing, StepRecord
from loopplan.model.tool_approvals import agent_step_of
from loopplan.services.access import approver_of
from loopplan.services.directory import operations
from loopplan.services.runs import answers, inbox, overview, plans, reassignment
from loopplan.services.runs.reassignment import Reassignment
from loopplan.store.steps import InboxFilter

router = page_router()
_LONGEST_PLACE = 4000
_PLANS_SUGGESTED = 200
_FORM = "form"
_KEY = "console"
"""With one idempotency key for all, a second click is a replay, and any other answer is a conflict."""


@router.get("/inbox")
async def list_items(
    visit: TheVisit,
    q: Annotated[str, Query(max_length=256)] = "",
    plan: str = "",
    status: Literal["decided", "waiting", ""] = "",
    cursor: Cursor = None,
    seen: str = "",
) -> Response:
    services, caller, only = visit.services, visit.caller, InboxFilter(q=q.strip(), plan=plan.strip() or None)
    glance = await overview.glance_at_inbox(services, caller, seen, LIVE_SECONDS if seen else 0)
    read = inbox.read_decided if status == "decided" else inbox.read_inbox
    items = await read(services, caller, only, cursor, ROWS)
    return await visit.page(
        "inbox",
        items=items,
        names=await names_of(visit, (one for item in items.items for one in (item.started_by, item.on_behalf_of))),
        only=only,
        decided=status == "decided",
        plans=(await plans.list_plans(services, caller, None, _PLANS_SUGGESTED)).items,
        cursor=cursor,
        inbox=glance,
        place=_place(visit.request.url.query),
    )


def _place(query: str) -> dict[str, str]:
    """The inbox's filters and page, from its query. An approval's address carries them as `back`."""
    return {name: value for name, value in parse_qsl(query[:_LONGEST_PLACE]) if name != "seen"}


@router.get("/inbox/{id}/{stepId}")
async def show_item(visit: TheVisit, id: str, stepId: str, seen: str = "", back: str = "") -> Response:
    run, step = await _read(visit, id, stepId, seen)
    return await _page(visit, run, step, back)


@router.post("/inbox/{id}/{stepId}")
async def decide(visit: TheVisit, form: TheForm, id: str, stepId: str, back: str = "") -> Response:
    services, caller = visit.services, visit.caller
    run, step = await _read(visit, id, stepId)
    given: dict[str, Any] = {"decision": form.get("decision"), "comment": form.get("comment", "").strip() or None}
    given |= {"revision": step.revision, "idempotencyKey": _KEY}
    if form.get("revision", "1") != str(step.revision):
        return await _page(visit, run, step, back, answers.changed(step), form)
    if step.approval.form and given["decision"] != "rejected":
        filled = await _filled(visit, step, form)
        if filled.problems:
            mistakes = ApiError(422, "approval.form_invalid", "some fields of the form need correcting")
            return await _page(visit, run, step, back, mistakes, form)
        given["form"] = filled.value
    try:
        await answers.answer(services, caller, id, stepId, DecisionRequest.model_validate(given))
    except Exception as error:
        # Whatever went wrong, what was typed must not be lost.
        refusal = refusal_of(error)
        run, step = await _read(visit, id, stepId)
        return await _page(visit, run, step, back, refusal, form)
    return redirect(url("inbox", id, stepId, back=back))


@router.get("/inbox/{id}/{stepId}/reassign")
async def show_reassignment(visit: TheVisit, id: str, stepId: str, back: str = "") -> Response:
    return await _reassignment_page(visit, id, stepId, back, {})


@router.post("/inbox/{id}/{stepId}/reassign")
async def reassign(visit: TheVisit, form: TheForm, id: str, stepId: str, back: str = "") -> Response:
    async def act() -> Response:
        typed = {name: form[name].strip() for name in ("to", "from", "reason") if name in form}
        wanted = Reassignment.model_validate(typed)
        if await reassignment.reassign(visit.services, visit.caller, id, stepId, wanted) == "pending":
            return await _reassignment_page(visit, id, stepId, back, form, is_pending=True)
        return redirect(url("inbox", id, stepId, back=back))

    return await submitted(act, lambda refusal: _reassignment_page(visit, id, stepId, back, form, refusal))


async def _read(visit: Visit, run_id: str, step_id: str, seen: str = "") -> tuple[RunListing, StepRecord]:
    wait = LIVE_SECONDS if seen else 0
    try:
        return await overview.read_approval(visit.services, visit.caller, run_id, step_id, seen, wait)
    except ApiError as refusal:
        if refusal.status != 404:
            raise
        # A delegate loses sight of an approval when someone else decides it, perhaps while its page is open.
        raise ApiError(404, "not_found", "there is no such approval, or it no longer waits for you") from None


async def _filled(visit: Visit, step: StepRecord, typed: dict[str, str]) -> forms.Form:
    return await forms.read(visit, step.approval.form, _FORM, typed, step.approval.initial)


async def _view(visit: Visit, step: StepRecord) -> ApprovalView:
    return ApprovalView(step, visit.caller, await approver_of(visit.services, visit.caller))


async def _page(
    visit: Visit,
    run: RunListing,
    step: StepRecord,
    back: str,
    refusal: ApiError | None = None,
    typed: dict[str, str] | None = None,
) -> Response:
    published = await visit.services.plans.get(visit.caller.tenant, run.plan, run.version)
    view, request, form = await _view(visit, step), step.approval, None
    # What was typed over an earlier revision's starting values must not hide the new ones.
    if request.form and typed is not None and typed.get("revision", "1") == str(step.revision):
        form = await _filled(visit, step, typed)
    elif request.form and view.may_answer:
        form = await forms.prepare(visit, request.form, _FORM, request.initial)
    return await visit.page(
        "approval",
        refusal.status if refusal else 200,
        run=run,
        step=step,
        view=view,
        mark=overview.mark_of(step),
        names=await names_of(visit, [run.started_by, *view.people()]),
        fields={} if agent_step_of(step.step_id) else values.input_fields(published, step.node_id),
        form=form,
        back=back,
        place=_place(back),
        refusal=refusal,
        comment=(typed or {}).get("comment", "").strip(),
    )


async def _reassignment_page(
    visit: Visit,
    run_id: str,
    step_id: str,
    back: str,
    typed: dict[str, str],
    refusal: ApiError | None = None,
    is_pending: bool = False,
) -> Response:
    _, step = await _read(visit, run_id, step_id)
    holders = (await _view(visit, step)).movable_seats
    return await visit.page(
        "reassign",
        refusal.status if refusal else 202 if is_pending else 200,
        step=step,
        holders=holders,
        names=await names_of(visit, holders),
        people=await operations.page(visit.services, visit.caller, Member, None, MOST_CHOICES),
        back=back,
        typed=typed,
        refusal=refusal,
        is_pending=is_pending,
    )
