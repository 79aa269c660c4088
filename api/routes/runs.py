"""Runs, their events, and the inboxes, decisions and callbacks that move them."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Header, Query, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from api.dependencies import AppServices, Bearer, CurrentCaller, Cursor, Limit, Wait, new_router
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Key, Model, Page
from loopplan.model.messages import Callback, DecisionRequest, Status
from loopplan.model.moments import Moment
from loopplan.model.runs import MessageRecord, RunListing, StoredEvent
from loopplan.replay.migrate import Migrated, MigrateRequest, migrate
from loopplan.replay.resume import Continued, ResumeRequest, resume
from loopplan.services.recovery import cancel
from loopplan.services.recovery.cancel import RerunRequest
from loopplan.services.runs import answers, claims, inbox, queries, reassignment, start, step_views
from loopplan.services.runs.answers import Outcome
from loopplan.services.runs.claims import Claimed, ClaimRequest, Extended, Heartbeat
from loopplan.services.runs.inbox import InboxItem
from loopplan.services.runs.queries import RunView
from loopplan.services.runs.reassignment import HandedOver, Handover, Reassignment
from loopplan.services.runs.start import RunRequest
from loopplan.services.runs.step_views import StepView
from loopplan.services.runs.tokens import TOKEN_PREFIX
from loopplan.store.database import StoreError
from loopplan.store.run_lists import RunFilter
from loopplan.store.step_lists import StepFilter, StepStatus
from loopplan.store.steps import InboxFilter

router = new_router("runs")


class Started(Model):
    run_id: str
    status: Status


@router.post("/runs")
async def start_run(
    services: AppServices,
    caller: CurrentCaller,
    request: RunRequest,
    idempotency_key: Annotated[Key | None, Header()] = None,
) -> Started:
    run = await start.start_run(services, caller, request, idempotency_key)
    return Started(run_id=run.run_id, status=run.status)


@router.get("/runs")
async def list_runs(
    services: AppServices,
    caller: CurrentCaller,
    plan: str | None = None,
    status: Status | None = None,
    key: str | None = None,
    waiting_on: Annotated[str | None, Query(alias="waitingOn", description="A member's or an agent's id")] = None,
    started_by: Annotated[str | None, Query(alias="startedBy", description="The starter's id")] = None,
    q: Annotated[str, Query(max_length=256, description="A run's id, or words of its business key or input")] = "",
    since: Moment | None = None,
    until: Moment | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[RunListing]:
    only = RunFilter(
        plan=plan, status=status, key=key, waiting_on=waiting_on, started_by=started_by, q=q, since=since, until=until
    )
    return await queries.list_runs(services, caller, only, cursor, limit)


@router.get("/runs/{id}")
async def read_run(services: AppServices, caller: CurrentCaller, id: str, wait: Wait) -> RunView:
    return await queries.read_run(services, caller, id, wait)


@router.get(
    "/runs/{id}/events",
    response_model=Page[StoredEvent],
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "For a stream: the run has ended, and has no later event"},
    },
)
async def read_events(
    services: AppServices,
    caller: CurrentCaller,
    key: Bearer,
    request: Request,
    id: str,
    wait: Wait,
    cursor: Annotated[int, Query(ge=0, lt=2**63, description="The `seq` to go on after")] = 0,
    limit: Limit = 1000,
    last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0,
) -> Any:
    """With `Accept: text/event-stream`, the events as they happen, until the run ends."""
    if "text/event-stream" not in request.headers.get("accept", ""):
        return await queries.read_events(services, caller, id, cursor, limit, wait)
    after = last_event_id or cursor
    run = await queries.read_summary(services, caller, id)
    if not run.is_open and not (await queries.read_events(services, caller, id, after, 1)).items:
        # A browser's EventSource reconnects for ever unless it gets this.
        return Response(status_code=204)

    async def stream() -> AsyncIterator[ServerSentEvent]:
        # The stream just ends: the client resumes by Last-Event-ID, and is then told what is wrong.
        with suppress(ApiError, StoreError):
            async for event in queries.follow_events(services, partial(services.callers.by_key, key), run, after):
                yield ServerSentEvent(event.model_dump_json(), id=str(event.seq))

    return EventSourceResponse(stream())


@router.get("/runs/{id}/steps")
async def list_steps(
    services: AppServices,
    caller: CurrentCaller,
    id: str,
    status: StepStatus | None = None,
    node_id: Annotated[str | None, Query(alias="nodeId")] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[StepView]:
    return await step_views.list_steps(services, caller, id, StepFilter(status=status, node_id=node_id), cursor, limit)


@router.post("/runs/{id}/cancel")
async def cancel_run(services: AppServices, caller: CurrentCaller, id: str) -> RunView:
    return await cancel.cancel(services, caller, id)


@router.post("/runs/{id}/rerun")
async def rerun(
    services: AppServices, caller: CurrentCaller, id: str, request: RerunRequest | None = None, force: bool = False
) -> Started:
    request = request or RerunRequest()
    run = await cancel.rerun(services, caller, id, request.model_copy(update={"force": force or request.force}))
    return Started(run_id=run.run_id, status=run.status)


@router.post("/runs/{id}/resume")
async def resume_run(
    services: AppServices, caller: CurrentCaller, id: str, request: ResumeRequest | None = None
) -> Continued:
    return await resume(services, caller, id, request or ResumeRequest())


@router.post("/runs/{id}/migrate", responses={202: {"model": Migrated, "description": "Stored, but not yet processed"}})
async def migrate_run(
    services: AppServices, caller: CurrentCaller, id: str, request: MigrateRequest, response: Response
) -> Migrated:
    migrated = await migrate(services, caller, id, request)
    response.status_code = 202 if migrated.outcome == "pending" else 200
    return migrated


class Answered(Model):
    outcome: Outcome


_MAY_BE_PENDING: dict[int | str, dict[str, Any]] = {
    202: {"model": Answered, "description": "Stored, but no worker has processed it yet; the same request tells how"}
}


@router.get("/inbox")
async def read_inbox(
    services: AppServices,
    caller: CurrentCaller,
    wait: Wait,
    run_id: Annotated[str | None, Query(alias="runId")] = None,
    plan: str | None = None,
    q: Annotated[str, Query(max_length=256, description="Words of an approval's summary, input or business key")] = "",
    status: Annotated[Literal["waiting", "decided"], Query(description="`decided` is newest first")] = "waiting",
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[InboxItem]:
    only = InboxFilter(run_id=run_id, plan=plan, q=q)
    if status == "decided":
        return await inbox.read_decided(services, caller, only, cursor, limit)
    return await inbox.read_inbox(services, caller, only, cursor, limit, wait)


@router.post("/inbox/claim")
async def claim_work(
    services: AppServices, caller: CurrentCaller, request: Request, wanted: ClaimRequest | None = None
) -> Claimed:
    return await claims.claim(services, caller, wanted or ClaimRequest(), request.is_disconnected)


@router.post("/runs/{id}/steps/{stepId}/heartbeat")
async def extend_claim(
    services: AppServices, caller: CurrentCaller, id: str, stepId: str, beat: Heartbeat | None = None
) -> Extended:
    return await claims.heartbeat(services, caller, id, stepId, beat or Heartbeat())


@router.get("/scopes/{id}/messages")
async def read_messages(
    services: AppServices, caller: CurrentCaller, id: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[MessageRecord]:
    return await queries.read_messages(services, caller, id, cursor, limit)


@router.post("/runs/{id}/steps/{stepId}/decision", responses=_MAY_BE_PENDING)
async def decide(
    services: AppServices, caller: CurrentCaller, id: str, stepId: str, decision: DecisionRequest, response: Response
) -> Answered:
    return _answered(await answers.answer(services, caller, id, stepId, decision), response)


@router.post("/runs/{id}/steps/{stepId}/reassign", responses=_MAY_BE_PENDING)
async def reassign(
    services: AppServices, caller: CurrentCaller, id: str, stepId: str, wanted: Reassignment, response: Response
) -> Answered:
    return _answered(await reassignment.reassign(services, caller, id, stepId, wanted), response)


@router.post(
    "/members/{id}/reassign", responses={202: {"model": HandedOver, "description": "Stored, but not all processed"}}
)
async def hand_over(
    services: AppServices, caller: CurrentCaller, id: str, wanted: Handover, response: Response
) -> HandedOver:
    """Reassign all of a member's open approvals that can be."""
    result = await reassignment.hand_over(services, caller, id, wanted)
    response.status_code = 202 if result.outcome == "pending" else 200
    return result


@router.post("/runs/{id}/steps/{stepId}/callback", responses=_MAY_BE_PENDING)
async def call_back(
    services: AppServices, bearer: Bearer, id: str, stepId: str, callback: Callback, response: Response
) -> Answered:
    """The bearer is the responder's API key, or the step's token."""
    if bearer.startswith(TOKEN_PREFIX):
        return _answered(await answers.call_back_with_token(services, bearer, id, stepId, callback), response)
    caller = await services.callers.by_key(bearer)
    return _answered(await answers.answer(services, caller, id, stepId, callback), response)


def _answered(outcome: Outcome, response: Response) -> Answered:
    response.status_code = 202 if outcome == "pending" else 200
    return Answered(outcome=outcome)
