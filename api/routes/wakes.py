"""Contracts, triggers, and the wakes that they lead to."""

from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from api.dependencies import AppServices, CurrentCaller, Cursor, Limit, new_router
from api.routes.directory import add_readers
from loopplan.base.shapes import JsonObject, Name, Page
from loopplan.model.state import WakeStatus
from loopplan.model.triggers import Trigger
from loopplan.services.recovery import wake_operations
from loopplan.services.recovery.wake_operations import IntakeRequest, Redriven, WakeView
from loopplan.services.state import contracts, trigger_operations
from loopplan.services.state.contracts import ContractPlan
from loopplan.services.state.trigger_operations import Ticks

router = new_router("state")
add_readers(router, Trigger)


@router.put("/triggers/{id}")
async def put_trigger(services: AppServices, caller: CurrentCaller, id: Name, trigger: Trigger) -> JsonObject:
    return (await trigger_operations.put(services, caller, id, trigger)).shown()


@router.delete("/triggers/{id}")
async def delete_trigger(services: AppServices, caller: CurrentCaller, id: str) -> JsonObject:
    return (await trigger_operations.remove(services, caller, id)).shown()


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
    return await trigger_operations.ticks(services, caller, id, after, count)
