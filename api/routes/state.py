"""The state layer: entries and their events, contracts and triggers, and the wakes that they lead to."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from fastapi import Header, Query, Request
from pydantic import AwareDatetime, Field
from sse_starlette import EventSourceResponse
from starlette.convertors import PathConvertor, register_url_convertor

from api.dependencies import AppServices, Bearer, CurrentCaller, Cursor, Limit, Wait, new_router
from api.routes.directory import add_readers
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject, Key, Model, Name, Page, StrictModel
from loopplan.model.state import StateEntry, StateEvent, WakeStatus, WriteReceipt
from loopplan.model.state_rules import StateRule
from loopplan.model.triggers import Trigger
from loopplan.services.recovery import bulk_redrive, wake_operations
from loopplan.services.recovery.bulk_redrive import BulkRedrive, RedriveOutcome
from loopplan.services.recovery.wake_operations import IntakeRequest, Redriven, WakeView
from loopplan.services.state import contracts, operations, rules, triggers
from loopplan.services.state.contracts import ContractPlan
from loopplan.services.state.operations import BATCH_WRITES, How
from loopplan.services.state.triggers import Ticks
from loopplan.services.state.writer import Write
from loopplan.store.database import StoreError


class _WholePath(PathConvertor):
    # Starlette's own stops at a line break, so "a%0A" would be written to "a".
    regex = "(?s:.*)"


register_url_convertor("whole", _WholePath())
router = new_router("state")

_MOST = 2**53


class Change(StrictModel):
    value: Any
    expected_version: Annotated[int, Field(ge=0, le=_MOST, description="0: there must be no entry yet")] | None = None
    idempotency_key: Key | None = None

    def at(self, path: str) -> Write:
        return Write(path, self.value, self.expected_version, self.idempotency_key)


class SingleWrite(Change):
    dispatch: How = "sync"


class BatchWrite(Change):
    path: str


class WriteBatch(StrictModel):
    writes: Annotated[list[BatchWrite], Field(min_length=1, max_length=BATCH_WRITES)]
    dispatch: How = "sync"


class Receipts(Model):
    items: list[WriteReceipt]


@router.put("/state/entries/{path:whole}")
async def write_entry(services: AppServices, caller: CurrentCaller, path: str, body: SingleWrite) -> WriteReceipt:
    [receipt] = await operations.write(services, caller, [body.at(f"/{path}")], body.dispatch)
    return receipt


@router.post("/state/batch")
async def write_batch(services: AppServices, caller: CurrentCaller, batch: WriteBatch) -> Receipts:
    writes = [write.at(write.path) for write in batch.writes]
    return Receipts(items=await operations.write(services, caller, writes, batch.dispatch))


@router.get("/state/entries/{path:whole}")
async def read_entry(
    services: AppServices,
    caller: CurrentCaller,
    path: str,
    wait: Wait,
    after_version: Annotated[int, Query(alias="afterVersion", ge=0, description="`wait` for a later version")] = 0,
) -> StateEntry:
    return await operations.read(services, caller, f"/{path}", wait, after_version)


@router.get("/state/entries")
async def list_entries(
    services: AppServices, caller: CurrentCaller, prefix: str = "", cursor: Cursor = None, limit: Limit = 100
) -> Page[StateEntry]:
    return await operations.entries(services, caller, prefix, cursor, limit)


@router.get("/state/events", response_model=Page[StateEvent], responses={200: {"content": {"text/event-stream": {}}}})
async def list_state_events(
    services: AppServices,
    caller: CurrentCaller,
    key: Bearer,
    request: Request,
    namespace: str,
    wait: Wait,
    after: Annotated[int, Query(ge=0, le=_MOST, description="A `seq`")] = 0,
    cursor: Annotated[int, Query(ge=0, le=_MOST, description="The `next` of the page before")] = 0,
    last_event_id: Annotated[int, Header(ge=0, le=_MOST)] = 0,
    limit: Limit = 100,
) -> Page[StateEvent] | EventSourceResponse:
    after = last_event_id or cursor or after
    if "text/event-stream" not in request.headers.get("accept", ""):
        return await operations.events(services, caller, namespace, after, limit, wait)
    # Once the stream has opened, a refusal could no longer be an HTTP error.
    await operations.events(services, caller, namespace, after, 1)

    async def stream() -> AsyncIterator[dict[str, str]]:
        # The stream just ends: the client resumes by Last-Event-ID, and is then told what is wrong.
        with suppress(ApiError, StoreError):
            async for event in operations.watch(services, partial(services.callers.by_key, key), namespace, after):
                yield {"id": str(event.seq), "data": event.model_dump_json()}

    return EventSourceResponse(stream())


@router.get("/state/events/{eventId}")
async def read_state_event(services: AppServices, caller: CurrentCaller, eventId: str) -> StateEvent:
    return await operations.event(services, caller, eventId)


@router.get("/state/rules")
async def list_state_rules(
    services: AppServices, caller: CurrentCaller, cursor: Cursor = None, limit: Limit = 100
) -> Page[JsonObject]:
    found = await rules.page(services, caller, cursor, limit)
    return Page(items=[rule.shown() for rule in found.items], next=found.next)


@router.get("/state/rules/{id}")
async def read_state_rule(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await rules.read(services, caller, id)).shown()


@router.put("/state/rules/{id}")
async def put_state_rule(services: AppServices, caller: CurrentCaller, id: Name, rule: StateRule) -> JsonObject:
    return (await rules.put(services, caller, id, rule)).shown()


@router.delete("/state/rules/{id}")
async def delete_state_rule(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await rules.remove(services, caller, id)).shown()


add_readers(router, Trigger)


@router.put("/triggers/{id}")
async def put_trigger(services: AppServices, caller: CurrentCaller, id: Name, trigger: Trigger) -> JsonObject:
    return (await triggers.put(services, caller, id, trigger)).shown()


@router.delete("/triggers/{id}")
async def delete_trigger(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await triggers.remove(services, caller, id)).shown()


@router.post("/agents/{id}/contract/plan")
async def plan_contract(services: AppServices, caller: CurrentCaller, id: str) -> ContractPlan:
    return await contracts.plan(services, caller, id)


@router.post("/agents/{id}/contract/apply")
async def apply_contract(services: AppServices, caller: CurrentCaller, id: str) -> ContractPlan:
    return await contracts.apply(services, caller, id)


@router.get("/state/wakes")
async def list_wakes(
    services: AppServices,
    caller: CurrentCaller,
    status: WakeStatus = "failed",
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[WakeView]:
    return await wake_operations.page(services, caller, status, cursor, limit)


@router.get("/state/intake")
async def list_intake_requests(
    services: AppServices, caller: CurrentCaller, handled: bool = False, cursor: Cursor = None, limit: Limit = 100
) -> Page[IntakeRequest]:
    return await wake_operations.intake(services, caller, handled, cursor, limit)


@router.get("/state/events/{eventId}/wakes")
async def list_wakes_of_event(services: AppServices, caller: CurrentCaller, eventId: str) -> Page[WakeView]:
    return await wake_operations.of_event(services, caller, eventId)


@router.post("/state/events/{eventId}/redrive")
async def redrive(services: AppServices, caller: CurrentCaller, eventId: str, force: bool = False) -> Redriven:
    return await wake_operations.redrive(services, caller, eventId, force)


@router.post("/state/wakes/redrive")
async def redrive_many(services: AppServices, caller: CurrentCaller, wanted: BulkRedrive) -> Page[RedriveOutcome]:
    """Up to 100 at a time. Repeat the request with `next` as its `cursor`, until that is null."""
    return await bulk_redrive.redrive(services, caller, wanted)


@router.post("/state/events/{eventId}/dismiss")
async def dismiss_failed_wakes(
    services: AppServices, caller: CurrentCaller, eventId: str, subscriber: str | None = None
) -> Page[WakeView]:
    return await wake_operations.dismiss(services, caller, eventId, subscriber)


@router.post("/state/events/{eventId}/handle")
async def mark_intake_request_handled(
    services: AppServices, caller: CurrentCaller, eventId: str, subscriber: str | None = None
) -> Page[WakeView]:
    return await wake_operations.mark_handled(services, caller, eventId, subscriber)


@router.get("/triggers/{id}/ticks")
async def list_ticks(
    services: AppServices,
    caller: CurrentCaller,
    id: str,
    after: Annotated[AwareDatetime | None, Query(description="Only later ticks are given; the default is now")] = None,
    count: Annotated[int, Query(ge=1, le=1000)] = 10,
) -> Ticks:
    return await triggers.ticks(services, caller, id, after, count)
