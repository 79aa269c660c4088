"""Runs and their events."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from api.routing import Bearer, Cursor, Limit, TheCaller, ThePlatform, Wait, new_router
from loopplan.directory.keys import Callers
from loopplan.errors import Refused
from loopplan.runs import reading, starting, stopping
from loopplan.runs.messages import Status
from loopplan.runs.reading import RunFilter, RunView
from loopplan.runs.records import RunSummary, StoredEvent
from loopplan.runs.starting import RunRequest
from loopplan.runs.stopping import RerunRequest
from loopplan.shapes import Key, Model, Page
from loopplan.store.database import StoreError

router = new_router("runs")


class Started(Model):
    run_id: str
    status: Status


@router.post("/runs")
async def start_run(
    platform: ThePlatform,
    caller: TheCaller,
    request: RunRequest,
    idempotency_key: Annotated[Key | None, Header()] = None,
) -> Started:
    run = await starting.start_run(platform, caller, request, idempotency_key)
    return Started(run_id=run.run_id, status=run.status)


@router.get("/runs")
async def list_runs(
    platform: ThePlatform,
    caller: TheCaller,
    plan: str | None = None,
    status: Status | None = None,
    key: str | None = None,
    waiting_on: Annotated[str | None, Query(alias="waitingOn", description="A member's or an agent's id")] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[RunSummary]:
    only = RunFilter(plan=plan, status=status, key=key, waiting_on=waiting_on)
    return await reading.list_runs(platform, caller, only, cursor, limit)


@router.get("/runs/{id}")
async def read_run(platform: ThePlatform, caller: TheCaller, id: str, wait: Wait) -> RunView:
    return await reading.read_run(platform, caller, id, wait)


@router.get(
    "/runs/{id}/events",
    response_model=Page[StoredEvent],
    responses={
        200: {"content": {"text/event-stream": {}}},
        204: {"description": "For a stream: the run has ended, and has no later event"},
    },
)
async def read_events(
    platform: ThePlatform,
    caller: TheCaller,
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
        return await reading.read_events(platform, caller, id, cursor, limit, wait)
    after = last_event_id or cursor
    run = await reading.read_summary(platform, caller, id)
    if run.status != "running" and not (await reading.read_events(platform, caller, id, after, 1)).items:
        # A browser's EventSource reconnects for ever unless it gets this.
        return Response(status_code=204)

    async def stream() -> AsyncIterator[ServerSentEvent]:
        # The stream just ends: the client resumes by Last-Event-ID, and is then told what is wrong.
        with suppress(Refused, StoreError):
            async for event in reading.follow_events(platform, caller.tenant, id, after):
                # A run may last for months, and its stream must not outlive the key or the role that opened it.
                if (now := await platform.part(Callers).by_key(key)) != caller:
                    await reading.read_summary(platform, now, id)
                yield ServerSentEvent(event.model_dump_json(), id=str(event.seq))

    return EventSourceResponse(stream())


@router.post("/runs/{id}/cancel")
async def cancel_run(platform: ThePlatform, caller: TheCaller, id: str) -> RunView:
    return await stopping.cancel(platform, caller, id)


@router.post("/runs/{id}/rerun")
async def rerun(
    platform: ThePlatform, caller: TheCaller, id: str, request: RerunRequest | None = None, force: bool = False
) -> Started:
    request = request or RerunRequest()
    run = await stopping.rerun(platform, caller, id, request.model_copy(update={"force": force or request.force}))
    return Started(run_id=run.run_id, status=run.status)
