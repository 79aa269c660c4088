"""Looking at wakes, redriving or dismissing failed ones, and marking intake requests as handled."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from loopplan.base import clock
from loopplan.base.errors import ApiError, forbidden
from loopplan.base.shapes import Actor, Failure, Model, Page
from loopplan.model.access import Caller
from loopplan.model.state import Dispatch, Lag, Mode, StateEvent, Subscriber, Wake, WakeStatus
from loopplan.services.access import access_of, may_know_of_run
from loopplan.services.container import Services
from loopplan.services.state import operations, replacement, results
from loopplan.store import agent_runs, runs, state, subscriptions, wakes
from loopplan.store.database import Transaction

INTAKE_PAGE = 100
"""Each of these carries its request, which may take 1 MiB."""
_UNDELIVERED = ("failed", "replaced")


class WakeView(Model):
    event_id: str
    path: str
    version: int
    """The version of the entry that this wake carries."""
    latest_version: int
    superseded: bool
    """The request has been replaced, so this wake cannot run again."""
    subscriber: Subscriber
    mode: Mode
    status: WakeStatus
    attempt: int
    workflow_id: str | None
    run_id: str | None
    error: Failure | None
    queued_at: datetime
    ended_at: datetime | None
    closed_by: Actor | None


class IntakeRequest(Model):
    event_id: str
    agent_id: str
    path: str
    value: Any
    actor: Actor
    at: datetime
    handled_by: Actor | None


class Redriven(Model):
    event_id: str
    items: list[WakeView]
    dispatch: Dispatch


async def page(
    services: Services, caller: Caller, status: WakeStatus, cursor: str | None, limit: int
) -> Page[WakeView]:
    operations.admit(caller)
    visible = (await access_of(services, caller)).state
    found = await wakes.page(services.db, caller.tenant, visible, status, None, cursor, limit)
    return Page(items=await _views(services, caller, found.items), next=found.next)


async def of_event(services: Services, caller: Caller, event_id: str) -> Page[WakeView]:
    await operations.event(services, caller, event_id)
    found = await wakes.of_event(services.db, caller.tenant, event_id)
    return Page(items=await _views(services, caller, found))


async def _views(services: Services, caller: Caller, found: Sequence[Wake]) -> list[WakeView]:
    versions = await state.event_versions(services.db, {wake.event_id for wake in found})
    latest = await state.versions(services.db, None, caller.tenant, {wake.path for wake in found})
    return [
        WakeView.model_validate(
            dict(
                wake,
                version=versions[wake.event_id],
                latest_version=latest[wake.path],
                superseded=replacement.is_superseded(wake, versions[wake.event_id], latest[wake.path]),
                # A trigger starts its run directly.
                workflow_id=wake.run_id if wake.mode == "trigger" else wake.workflow_id,
            )
        )
        for wake in await _as_visible(services, caller, found)
        # Retention may have taken the event since the wake was read.
        if wake.event_id in versions
    ]


async def _as_visible(services: Services, caller: Caller, found: Sequence[Wake]) -> list[Wake]:
    """Without the runs that the caller may not know of, and without the text of an error entry that a rule hides."""
    access = await access_of(services, caller)
    run_ids = set() if access.runs.everything else {wake.run_id for wake in found if wake.run_id}
    heads = await runs.summaries(services.db, run_ids) if run_ids else []
    hidden = run_ids - {run.run_id for run in heads if access.runs.level(run)}
    shown = []
    for wake in found:
        changes: dict[str, Any] = {"run_id": None} if wake.run_id in hidden else {}
        if wake.error and access.state.by_rule(results.error_path(wake)) is False:
            changes["error"] = Failure(code=wake.error.code)
        shown.append(wake.model_copy(update=changes))
    return shown


async def intake(
    services: Services, caller: Caller, handled: bool, cursor: str | None, limit: int
) -> Page[IntakeRequest]:
    """The requests that intake-only agents have registered, newest first: those that wait, or those handled."""
    operations.admit(caller)
    status: WakeStatus = "handled" if handled else "ready"
    visible, most = (await access_of(services, caller)).state, min(limit, INTAKE_PAGE)
    found = await wakes.page(services.db, caller.tenant, visible, status, "intake-only", cursor, most)
    events = await asyncio.gather(*(results.event_of(services, wake) for wake in found.items))
    items = [
        IntakeRequest.model_validate(dict(event, agent_id=wake.subscriber.id, handled_by=wake.closed_by))
        for wake, event in zip(found.items, events, strict=True)
    ]
    return Page(items=items, next=found.next)


async def redrive(services: Services, caller: Caller, event_id: str, force: bool = False) -> Redriven:
    event = await operations.event(services, caller, event_id)
    again = await queue_again(services, caller, event, force, lambda wake: wake.status in _UNDELIVERED)
    drained = await services.wake_outbox.dispatch(caller.tenant, {event.namespace: event.seq})
    return Redriven(
        event_id=event_id, items=await _views(services, caller, again), dispatch="started" if drained else "pending"
    )


async def queue_again(
    services: Services, caller: Caller, event: StateEvent, force: bool, is_meant: Callable[[Wake], bool]
) -> list[Wake]:
    """Put the next attempts at some of an event's wakes in the outbox."""
    db, tenant = services.db, caller.tenant

    async def work(tx: Transaction) -> list[Wake]:
        found = await wakes.of_event(db, tenant, event.event_id, tx)
        failed = await replacement.still_current(services, tx, event, list(filter(is_meant, found)))
        for run_id in {run_id for wake in failed for run_id in (*wake.run_ids, wake.run_id) if run_id}:
            if await runs.has_handed_out_work(db, run_id):
                where = run_id if await may_know_of_run(services, caller, run_id) else "a run of this event"
                _check_repeat(caller, event.actor, where, force)
        for wake in failed:
            if await agent_runs.may_have_called_a_tool(db, tenant, wake.workflow_ids):
                _check_repeat(caller, event.actor, f"the wake of {wake.subscriber.id}", force)
        again = [await _next_attempt(services, wake) for wake in failed]
        for wake in again:
            await wakes.replace(db, tx, wake)
        return again

    if not (again := await db.transact(work)):
        raise ApiError(409, "wake.not_failed", "no wake of this event has failed, so there is nothing to run again")
    return again


def _check_repeat(caller: Caller, starter: Actor, where: str, force: bool) -> None:
    """Work that an agent may have done is repeated on the same terms as by a rerun."""
    if not force:
        message = f"an agent may have acted in {where}: look first, then use `force`"
        raise ApiError(409, "run.force_required", message)
    if caller.role != "admin" and caller.actor != starter:
        raise forbidden("only the run's starter or an admin may do this")


async def _next_attempt(services: Services, wake: Wake) -> Wake:
    """It runs by the contract or trigger of today, since mending that is how many failures are put right."""
    current = await subscriptions.get(services.db, wake.tenant, wake.subscriber) or wake
    fresh: dict[str, Any] = {
        "status": "pending",
        "error": None,
        "run_id": None,
        "ended_at": None,
        "queued_at": clock.now(),
    }
    fresh |= {"reply": None, "run_ids": wake.own_runs}
    return wake.model_copy(
        update=fresh | {"attempt": wake.attempt + 1, "mode": current.mode, "snapshot": current.snapshot}
    )


async def dismiss(services: Services, caller: Caller, event_id: str, subscriber: str | None) -> Page[WakeView]:
    """Take an event's failed wakes off the list for good. A repeat changes nothing."""
    await operations.event(services, caller, event_id)

    async def work(tx: Transaction) -> list[Wake]:
        found = await _addressed(services, tx, caller, event_id, subscriber)
        if not (failed := [wake for wake in found if wake.status in ("failed", "dismissed")]):
            raise ApiError(409, "wake.not_failed", "no wake of this event has failed, so there is nothing to dismiss")
        return [await _close(services, tx, caller, wake, "dismissed") for wake in failed]

    return Page(items=await _views(services, caller, await services.db.transact(work)))


async def mark_handled(services: Services, caller: Caller, event_id: str, subscriber: str | None) -> Page[WakeView]:
    """Only one person can pick a request up. From then on its requester cannot replace it."""
    await operations.event(services, caller, event_id)

    async def work(tx: Transaction) -> list[Wake]:
        found = [w for w in await _addressed(services, tx, caller, event_id, subscriber) if w.mode == "intake-only"]
        if own := [w for w in found if w.awaits_pickup or (w.status == "handled" and w.closed_by == caller.actor)]:
            return [await _close(services, tx, caller, wake, "handled") for wake in own]
        for wake in found:
            if wake.status == "replaced":
                raise replacement.replaced()
            if wake.status == "handled" and wake.closed_by:
                raise ApiError(409, "intake.already_handled", f'"{wake.closed_by.id}" has already handled this request')
        raise ApiError(409, "intake.not_registered", "no intake-only agent has registered this event as a request")

    return Page(items=await _views(services, caller, await services.db.transact(work)))


async def _addressed(
    services: Services, tx: Transaction, caller: Caller, event_id: str, subscriber: str | None
) -> list[Wake]:
    found = await wakes.of_event(services.db, caller.tenant, event_id, tx)
    return [wake for wake in found if subscriber in (None, wake.subscriber.id)]


async def _close(services: Services, tx: Transaction, caller: Caller, wake: Wake, status: WakeStatus) -> Wake:
    if wake.status == status:
        return wake
    return await results.end(services, tx, wake, {"status": status, "closed_by": caller.actor})


async def outbox_lag(services: Services) -> Lag:
    """How many wakes wait to be started, in all tenants, and how long the oldest has waited."""
    return await wakes.lag(services.db)
