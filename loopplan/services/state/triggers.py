"""Triggers: publishing and removing them, and making those that have a schedule tick.

MongoDB holds how far each schedule has ticked, and every worker sleeps until the earliest one is due. One transaction
writes a schedule's ticks as state events and moves its position, so a tick is written once however many workers try,
and nothing about a schedule is lost with Temporal's data. From there on a tick is delivered like any other event.

Release 0.1.0 gave each cron trigger a Temporal Schedule instead. The last part of this module takes those over.
"""

import asyncio
import logging
from datetime import datetime, timedelta
from itertools import islice, takewhile

from temporalio.service import RPCError

from loopplan.base import clock
from loopplan.base.shapes import Actor, Model
from loopplan.infra.outages import is_missing, log_failure
from loopplan.language.times import format_timestamp, parse_timestamp
from loopplan.model import paths
from loopplan.model.access import Caller
from loopplan.model.state import Subscriber, Subscription, TickCall
from loopplan.model.triggers import Trigger, tick_path
from loopplan.services.container import Services
from loopplan.services.directory import operations
from loopplan.services.state import results, writer
from loopplan.services.state.writer import Write
from loopplan.store import directory, schedules, state, subscriptions
from loopplan.store.changes import SWEEP_SECONDS
from loopplan.store.database import Transaction
from loopplan.store.schedules import Schedule


class Ticks(Model):
    items: list[datetime]


async def put(services: Services, caller: Caller, name: str, written: Trigger) -> Trigger:
    db, tenant = services.db, caller.tenant
    trigger = operations.admitted(caller, name, written)
    await results.check_references(services, tenant, trigger, trigger.plan, "trigger.invalid")
    body = trigger.model_dump_json()
    subscription = Subscription(
        subscriber=Subscriber(kind="trigger", id=name),
        pattern=trigger.source.state or tick_path(name),
        when=trigger.source.when,
        mode="trigger",
        snapshot=subscriptions.snapshot_name(tenant, body),
        only_from=Actor(type="trigger", id=name) if trigger.source.cron else None,
    )

    async def work(tx: Transaction) -> None:
        schedule = None
        if trigger.source.cron:
            schedule = await prepare(services, tx, tenant, trigger, subscription.snapshot)
        await directory.put(db, tx, caller, trigger)
        await subscriptions.put(db, tx, tenant, subscription, body)
        if schedule:
            await schedules.save(db, tx, schedule)
            tx.topics.add(schedules.TOPIC)

    await db.transact(work)
    return trigger


async def remove(services: Services, caller: Caller, name: str) -> Trigger:
    caller.require("admin")
    db, tenant = services.db, caller.tenant
    trigger = await operations.read(services, caller, Trigger, name)

    async def work(tx: Transaction) -> None:
        await directory.remove(db, tx, caller, Trigger, name)
        await subscriptions.remove(db, tx, tenant, Subscriber(kind="trigger", id=name))

    await db.transact(work)
    return trigger


async def ticks(services: Services, caller: Caller, name: str, after: datetime | None, count: int) -> Ticks:
    trigger = await operations.read(services, caller, Trigger, name)
    return Ticks(items=list(islice(trigger.source.ticks(after or clock.now()), count)))


log = logging.getLogger(__name__)

CATCH_UP = timedelta(hours=1)
"""Ticks that an outage has made later than this are recorded as missed, and start no run."""
_RETRY = timedelta(seconds=2)
_SCHEDULES_AT_ONCE = 16
_TICKS_AT_ONCE = 20


async def prepare(services: Services, tx: Transaction, tenant: str, trigger: Trigger, snapshot: str) -> Schedule:
    """The schedule of a trigger that is about to be published. If its times are unchanged, no due tick is lost."""
    position = clock.now()
    if earlier := await schedules.get(services.db, tx, tenant, trigger.id):
        before = (await services.snapshots.read(Trigger, earlier.snapshot)).source
        if (before.cron, before.timezone) == (trigger.source.cron, trigger.source.timezone):
            position = await _position(services, tx, earlier)
    return Schedule(
        tenant=tenant,
        subscriber=Subscriber(kind="trigger", id=trigger.id),
        snapshot=snapshot,
        ticked_until=position,
        due=trigger.source.next_tick(position),
        from_temporal=False,
    )


async def tick_or_wait(services: Services) -> None:
    """Advance the schedules that are due. If none is, wait until one is due or a trigger is published."""
    with services.db.changes.listen(schedules.TOPIC) as published:
        earliest, now = await schedules.earliest(services.db, _SCHEDULES_AT_ONCE), clock.now()
        waits = [((schedule.due or now) - now).total_seconds() for schedule in earliest]
        if due := [schedule for schedule, wait in zip(earliest, waits, strict=True) if wait <= 0]:
            await asyncio.gather(*(_advance(services, schedule) for schedule in due))
        else:
            await published.wait(min([SWEEP_SECONDS, *waits]))


async def _advance(services: Services, seen: Schedule) -> None:
    tenant, name = seen.tenant, seen.subscriber.id

    async def work(tx: Transaction) -> None:
        # Another worker may have advanced it, or an admin replaced it, since it was seen.
        if await schedules.get(services.db, tx, tenant, name) == seen:
            await _write_due_ticks(services, tx, seen)

    try:
        await writer.in_turn(services, tenant, [tick_path(name)], work)
    except Exception as error:
        # One schedule that fails must not stay at the head of the queue.
        log_failure(log, f"the schedule of the trigger {tenant}/{name} failed", error)
        await schedules.postpone(services.db, seen, clock.now() + 5 * _RETRY)
    else:
        if seen.ticked_until is None:
            services.spawn(_delete_temporal_schedule(services, tenant, name))


async def _write_due_ticks(services: Services, tx: Transaction, schedule: Schedule) -> None:
    db, now = services.db, clock.now()
    trigger = await services.snapshots.read(Trigger, schedule.snapshot)
    source, path = trigger.source, tick_path(trigger.id)
    position = await _position(services, tx, schedule)
    starting = await schedules.has_pending_start(db, tx, schedule, paths.namespace(path))
    # Release 0.1.0 always let runs overlap, and its triggers go on doing so until they are published again.
    may_overlap = source.overlap == "allow" or schedule.from_temporal
    if starting and may_overlap:
        # While runs cannot be started, further ticks would pile up without the bound that CATCH_UP sets.
        await schedules.save(db, tx, schedule.model_copy(update={"ticked_until": position, "due": now + _RETRY}))
        return

    writes = []
    if (first := source.next_tick(position)) <= now - CATCH_UP:
        position = now - CATCH_UP
        missed = {"from": format_timestamp(first), "until": format_timestamp(position)}
        writes.append(Write(tick_path(trigger.id, "missed"), missed))
        log.warning("the trigger %s/%s missed its ticks from %s until %s", schedule.tenant, trigger.id, first, position)
    open_run = None if may_overlap else await schedules.open_run(db, tx, schedule, trigger.plan)
    busy = starting or open_run is not None
    for at in islice(takewhile(lambda at: at <= now, source.ticks(position)), _TICKS_AT_ONCE):
        if busy:
            skipped = {"scheduledAt": format_timestamp(at), "runId": open_run}
            writes.append(Write(tick_path(trigger.id, "skipped"), skipped))
        else:
            writes.append(_tick(services, schedule.tenant, trigger.id, at))
        position, busy = at, not may_overlap
    due = max(source.next_tick(position), now)
    await schedules.save(db, tx, schedule.model_copy(update={"ticked_until": position, "due": due}))
    if writes:
        await writer.stage(services, tx, schedule.tenant, Actor(type="trigger", id=trigger.id), writes)


def _tick(services: Services, tenant: str, trigger_id: str, at: datetime) -> Write:
    # The key is the id that a Temporal Schedule gives its workflow for this time, which is the key that release 0.1.0
    # writes with. So the two never both write a tick, even while workers of both releases run.
    time = format_timestamp(at)
    key = f"{_temporal_id(services, tenant, trigger_id)}-{time}"
    return Write(tick_path(trigger_id), {"scheduledAt": time}, idempotency_key=key)


async def _position(services: Services, tx: Transaction, schedule: Schedule) -> datetime:
    """A schedule that release 0.1.0 left goes on from its last tick, or from when it was published."""
    if schedule.ticked_until:
        return schedule.ticked_until
    position = await schedules.published_at(services.db, tx, schedule) or clock.now()
    last = await state.entry(services.db, schedule.tenant, tick_path(schedule.subscriber.id))
    if last and last.actor == Actor(type="trigger", id=schedule.subscriber.id):
        return max(position, parse_timestamp(last.value["scheduledAt"]))
    return position


async def take_temporal_tick(services: Services, call: TickCall) -> None:
    """Deal with a tick that a Temporal Schedule of release 0.1.0 began, and see that it begins no more."""
    schedule = await schedules.get(services.db, None, call.tenant, call.trigger_id)
    if schedule and schedule.from_temporal:
        source = (await services.snapshots.read(Trigger, schedule.snapshot)).source
        if source.next_tick(call.scheduled_at - timedelta(seconds=1)) == call.scheduled_at:
            write = _tick(services, call.tenant, call.trigger_id, call.scheduled_at)
            await writer.write(services, call.tenant, Actor(type="trigger", id=call.trigger_id), [write])
    await _delete_temporal_schedule(services, call.tenant, call.trigger_id)


async def _delete_temporal_schedule(services: Services, tenant: str, trigger_id: str) -> None:
    """If this fails, the schedule's next tick tries again."""
    try:
        await services.temporal.get_schedule_handle(_temporal_id(services, tenant, trigger_id)).delete()
    except RPCError as error:
        if not is_missing(error):
            log_failure(log, f"the Temporal Schedule of the trigger {tenant}/{trigger_id} was not deleted", error)


def _temporal_id(services: Services, tenant: str, trigger_id: str) -> str:
    return f"trigger:{services.settings.task_queue}:{tenant}:{trigger_id}"
