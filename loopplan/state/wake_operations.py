"""Looking at wakes, and running failed ones again."""

import asyncio
from datetime import datetime
from typing import Any

from loopplan import clock
from loopplan.directory.access import Caller
from loopplan.errors import Refused, forbidden
from loopplan.platform import Platform
from loopplan.shapes import Actor, Failure, Model, Page
from loopplan.state import operations, results
from loopplan.state.outbox import Outbox
from loopplan.state.records import Dispatch, Lag, Mode, Subscriber, Wake, WakeStatus
from loopplan.store import runs, subscriptions, wakes
from loopplan.store.database import Transaction

INTAKE_PAGE = 100
"""Each of these carries its request, which may take 1 MiB."""


class WakeView(Model):
    event_id: str
    path: str
    subscriber: Subscriber
    mode: Mode
    status: WakeStatus
    attempt: int
    workflow_id: str | None
    run_id: str | None
    error: Failure | None
    queued_at: datetime
    ended_at: datetime | None

    @classmethod
    def of(cls, wake: Wake) -> "WakeView":
        # A trigger starts its run directly.
        return cls.model_validate(dict(wake, workflow_id=wake.run_id if wake.mode == "trigger" else wake.workflow_id))


class IntakeRequest(Model):
    event_id: str
    agent_id: str
    path: str
    value: Any
    actor: Actor
    at: datetime


class Redriven(Model):
    event_id: str
    items: list[WakeView]
    dispatch: Dispatch


async def page(
    platform: Platform, caller: Caller, status: WakeStatus, cursor: str | None, limit: int
) -> Page[WakeView]:
    operations.admit(caller)
    found = await wakes.page(platform.db, caller.tenant, status, None, cursor, limit)
    return Page(items=[WakeView.of(wake) for wake in found.items], next=found.next)


async def of_event(platform: Platform, caller: Caller, event_id: str) -> Page[WakeView]:
    await operations.event(platform, caller, event_id)
    return Page(items=[WakeView.of(wake) for wake in await wakes.of_event(platform.db, caller.tenant, event_id)])


async def intake(platform: Platform, caller: Caller, cursor: str | None, limit: int) -> Page[IntakeRequest]:
    """The requests that intake-only agents have registered, newest first."""
    operations.admit(caller)
    found = await wakes.page(platform.db, caller.tenant, "ready", "intake-only", cursor, min(limit, INTAKE_PAGE))
    events = await asyncio.gather(*(results.event_of(platform, wake) for wake in found.items))
    items = [
        IntakeRequest.model_validate(dict(event, agent_id=wake.subscriber.id))
        for wake, event in zip(found.items, events, strict=True)
    ]
    return Page(items=items, next=found.next)


async def redrive(platform: Platform, caller: Caller, event_id: str, force: bool = False) -> Redriven:
    db, tenant = platform.db, caller.tenant
    event = await operations.event(platform, caller, event_id)

    async def work(tx: Transaction) -> list[Wake]:
        failed = [wake for wake in await wakes.of_event(db, tenant, event_id, tx) if wake.status == "failed"]
        for wake in failed:
            if wake.run_id and await runs.has_handed_out_work(db, wake.run_id):
                _check_repeat(caller, event.actor, wake.run_id, force)
        again = [await _next_attempt(platform, wake) for wake in failed]
        for wake in again:
            await wakes.replace(db, tx, wake)
        return again

    if not (again := await db.transact(work)):
        raise Refused(409, "wake.not_failed", "no wake of this event has failed, so there is nothing to run again")
    drained = await platform.part(Outbox).dispatch(tenant, {event.namespace: event.seq})
    return Redriven(
        event_id=event_id, items=[WakeView.of(wake) for wake in again], dispatch="started" if drained else "pending"
    )


def _check_repeat(caller: Caller, starter: Actor, run_id: str, force: bool) -> None:
    """Work that an agent may have done is repeated on the same terms as by a rerun."""
    if not force:
        message = f"an agent was given work in {run_id} and may have done it: look first, then use `force`"
        raise Refused(409, "run.force_required", message)
    if caller.role != "admin" and caller.actor != starter:
        raise forbidden("only the run's starter or an admin may do this")


async def _next_attempt(platform: Platform, wake: Wake) -> Wake:
    """It runs by the contract or trigger of today, since mending that is how many failures are put right."""
    current = await subscriptions.get(platform.db, wake.tenant, wake.subscriber) or wake
    fresh = {"status": "pending", "error": None, "run_id": None, "ended_at": None, "queued_at": clock.now()}
    return wake.model_copy(
        update=fresh | {"attempt": wake.attempt + 1, "mode": current.mode, "snapshot": current.snapshot}
    )


async def outbox_lag(platform: Platform) -> Lag:
    """How many wakes wait to be started, in all tenants, and how long the oldest has waited."""
    return await wakes.lag(platform.db)
