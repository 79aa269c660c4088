"""Publishing and removing triggers, and listing their ticks."""

from datetime import datetime
from itertools import islice

from loopplan import clock
from loopplan.directory import operations
from loopplan.directory.access import Caller
from loopplan.platform import Platform
from loopplan.shapes import Actor, Model
from loopplan.state import plan_delivery, schedules
from loopplan.state.records import Subscriber, Subscription
from loopplan.state.triggers import Trigger, tick_path
from loopplan.store import directory, subscriptions
from loopplan.store.database import Transaction
from loopplan.store.schedules import TOPIC, save


class Ticks(Model):
    items: list[datetime]


async def put(platform: Platform, caller: Caller, name: str, written: Trigger) -> Trigger:
    db, tenant = platform.db, caller.tenant
    trigger = operations.admitted(caller, name, written)
    await plan_delivery.check(platform, tenant, trigger, trigger.plan, "trigger.invalid")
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
            schedule = await schedules.prepare(platform, tx, tenant, trigger, subscription.snapshot)
        await directory.put(db, tx, tenant, trigger)
        await subscriptions.put(db, tx, tenant, subscription, body)
        if schedule:
            await save(db, tx, schedule)
            tx.topics.add(TOPIC)

    await db.transact(work)
    return trigger


async def remove(platform: Platform, caller: Caller, name: str) -> Trigger:
    caller.require("admin")
    db, tenant = platform.db, caller.tenant
    trigger = await operations.read(platform, caller, Trigger, name)

    async def work(tx: Transaction) -> None:
        await directory.remove(db, tx, tenant, Trigger, name)
        await subscriptions.remove(db, tx, tenant, Subscriber(kind="trigger", id=name))

    await db.transact(work)
    return trigger


async def ticks(platform: Platform, caller: Caller, name: str, after: datetime | None, count: int) -> Ticks:
    trigger = await operations.read(platform, caller, Trigger, name)
    return Ticks(items=list(islice(trigger.source.ticks(after or clock.now()), count)))
