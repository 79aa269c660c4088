"""Redriving all the wakes that an outage failed. Each is held to the same rules as when it is redriven alone."""

from typing import Annotated

from pydantic import Field

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure, Model, Name, Page, StrictModel
from loopplan.model.access import Caller
from loopplan.model.agents import StateContract
from loopplan.model.moments import Moment
from loopplan.model.state import Subscriber, Wake
from loopplan.model.triggers import Trigger
from loopplan.services.access import access_of
from loopplan.services.container import Services
from loopplan.services.recovery.wake_operations import queue_again
from loopplan.services.state import operations
from loopplan.store import wakes

_AT_ONCE = 100


class BulkRedrive(StrictModel):
    since: Moment
    """This and `until` are about when a wake failed."""
    until: Moment | None = None
    agent: Name | None = None
    plan: Name | None = None
    force: bool = False
    cursor: Annotated[str, Field(max_length=2048)] | None = None


class RedriveOutcome(Model):
    event_id: str
    path: str
    subscriber: Subscriber
    refusal: Failure | None = None
    """Why the wake was left as it is."""


async def redrive(services: Services, caller: Caller, wanted: BulkRedrive) -> Page[RedriveOutcome]:
    """One page of them, newest first. A wake that fails again moves above the cursor, so none is redriven twice."""
    operations.admit(caller)
    visible = (await access_of(services, caller)).state
    found = await wakes.failed_between(
        services.db, caller.tenant, visible, wanted.since, wanted.until, wanted.agent, wanted.cursor, _AT_ONCE
    )
    outcomes, through = [], dict[str, int]()
    for wake in found.items:
        if wanted.plan and await _plan_of(services, wake) != wanted.plan:
            continue
        if not (refusal := await _try(services, caller, wake, wanted.force)):
            through[wake.namespace] = max(wake.seq, through.get(wake.namespace, 0))
        outcomes.append(RedriveOutcome.model_validate(dict(wake, refusal=refusal)))
    if through:
        await services.wake_outbox.dispatch(caller.tenant, through)
    return Page(items=outcomes, next=found.next)


async def _plan_of(services: Services, wake: Wake) -> str | None:
    if wake.subscriber.kind == "trigger":
        return (await services.snapshots.read(Trigger, wake.snapshot)).plan
    return (await services.snapshots.read(StateContract, wake.snapshot)).delivery.plan


async def _try(services: Services, caller: Caller, wake: Wake, force: bool) -> Failure | None:
    def is_unchanged(now: Wake) -> bool:
        return (now.id, now.attempt, now.status) == (wake.id, wake.attempt, "failed")

    try:
        await queue_again(
            services, caller, await operations.event(services, caller, wake.event_id), force, is_unchanged
        )
    except ApiError as refusal:
        if refusal.status >= 500:
            raise
        return Failure.of(refusal)
    return None
