"""Contracts, triggers, and the wakes that they lead to."""

from api.listed import add_readers
from api.routing import Cursor, Limit, TheCaller, ThePlatform, new_router
from loopplan.shapes import JsonObject, Name, Page
from loopplan.state import contracts, trigger_operations, wake_operations
from loopplan.state.contracts import ContractPlan
from loopplan.state.records import WakeStatus
from loopplan.state.triggers import Trigger
from loopplan.state.wake_operations import IntakeRequest, Redriven, WakeView

router = new_router("state")
add_readers(router, Trigger)


@router.put("/triggers/{id}")
async def put_trigger(platform: ThePlatform, caller: TheCaller, id: Name, trigger: Trigger) -> JsonObject:
    return (await trigger_operations.put(platform, caller, id, trigger)).shown()


@router.delete("/triggers/{id}")
async def delete_trigger(platform: ThePlatform, caller: TheCaller, id: str) -> JsonObject:
    return (await trigger_operations.remove(platform, caller, id)).shown()


@router.post("/agents/{id}/contract/plan")
async def plan_contract(platform: ThePlatform, caller: TheCaller, id: str) -> ContractPlan:
    return await contracts.plan(platform, caller, id)


@router.post("/agents/{id}/contract/apply")
async def apply_contract(platform: ThePlatform, caller: TheCaller, id: str) -> ContractPlan:
    return await contracts.apply(platform, caller, id)


@router.get("/state/wakes")
async def list_wakes(
    platform: ThePlatform, caller: TheCaller, status: WakeStatus = "failed", cursor: Cursor = None, limit: Limit = 100
) -> Page[WakeView]:
    return await wake_operations.page(platform, caller, status, cursor, limit)


@router.get("/state/intake")
async def list_intake_requests(
    platform: ThePlatform, caller: TheCaller, handled: bool = False, cursor: Cursor = None, limit: Limit = 100
) -> Page[IntakeRequest]:
    return await wake_operations.intake(platform, caller, handled, cursor, limit)


@router.get("/state/events/{eventId}/wakes")
async def list_wakes_of_event(platform: ThePlatform, caller: TheCaller, eventId: str) -> Page[WakeView]:
    return await wake_operations.of_event(platform, caller, eventId)


@router.post("/state/events/{eventId}/redrive")
async def redrive(platform: ThePlatform, caller: TheCaller, eventId: str, force: bool = False) -> Redriven:
    return await wake_operations.redrive(platform, caller, eventId, force)


@router.post("/state/events/{eventId}/dismiss")
async def dismiss_failed_wakes(
    platform: ThePlatform, caller: TheCaller, eventId: str, subscriber: str | None = None
) -> Page[WakeView]:
    return await wake_operations.dismiss(platform, caller, eventId, subscriber)


@router.post("/state/events/{eventId}/handle")
async def mark_intake_request_handled(
    platform: ThePlatform, caller: TheCaller, eventId: str, subscriber: str | None = None
) -> Page[WakeView]:
    return await wake_operations.mark_handled(platform, caller, eventId, subscriber)
