"""Publishing and removing triggers, and listing their ticks."""

from datetime import datetime
from itertools import islice

from loopplan.base import clock
from loopplan.base.shapes import Actor, Model
from loopplan.model.access import Caller
from loopplan.model.state import Subscriber, Subscription
from loopplan.model.triggers import Trigger, tick_path
from loopplan.services.container import Services
from loopplan.services.directory import operations
from loopplan.services.state import plan_delivery, schedules
from loopplan.store import directory, subscriptions
from loopplan.store.database import Transaction
from loopplan.store.schedules import TOPIC, save


class Ticks(Model):
    items: list[datetime]


async def put(services: Services, caller: Caller, name: str, written: Trigger) -> Trigger:
    db, tenant = services.db, caller.tenant
    trigger = operations.admitted(caller, name, written)
    await plan_delivery.check(services, tenant, trigger, trigger.plan, "trigger.invalid")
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
            schedule = await schedules.prepare(services, tx, tenant, trigger, subscription.snapshot)
        await directory.put(db, tx, tenant, trigger)
        await subscriptions.put(db, tx, tenant, subscription, body)
        if schedule:
            await save(db, tx, schedule)
            tx.topics.add(TOPIC)

    await db.transact(work)
    return trigger


async def remove(services: Services, caller: Caller, name: str) -> Trigger:
    caller.require("admin")
    db, tenant = services.db, caller.tenant
    trigger = await operations.read(services, caller, Trigger, name)

    async def work(tx: Transaction) -> None:
        await directory.remove(db, tx, tenant, Trigger, name)
        await subscriptions.remove(db, tx, tenant, Subscriber(kind="trigger", id=name))

    await db.transact(work)
    return trigger


async def ticks(services: Services, caller: Caller, name: str, after: datetime | None, count: int) -> Ticks:
    trigger = await operations.read(services, caller, Trigger, name)
    return Ticks(items=list(islice(trigger.source.ticks(after or clock.now()), count)))
