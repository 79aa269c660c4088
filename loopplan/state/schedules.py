"""The Temporal Schedule behind a cron source, and what each of its ticks does."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
)
from temporalio.service import RPCError, RPCStatusCode

from loopplan.errors import Refused
from loopplan.language.times import format_timestamp
from loopplan.platform import Platform
from loopplan.shapes import Actor
from loopplan.state import writing
from loopplan.state.messages import TICK_WORKFLOW, Tick, TickCall
from loopplan.state.triggers import Trigger, tick_path
from loopplan.state.writing import Write
from loopplan.store import directory
from loopplan.temporal_errors import is_missing

CATCH_UP = timedelta(hours=1)
"""Ticks that an outage of Temporal's made later than this are dropped."""


async def put(platform: Platform, tenant: str, trigger: Trigger) -> None:
    name = _name(platform, tenant, trigger.id)
    schedule = Schedule(
        action=ScheduleActionStartWorkflow(
            TICK_WORKFLOW,
            Tick(tenant=tenant, trigger_id=trigger.id),
            id=name,
            task_queue=platform.settings.task_queue,
            static_summary=f"{trigger.id} starts {trigger.plan}",
        ),
        spec=ScheduleSpec(cron_expressions=[trigger.source.cron or ""], time_zone_name=trigger.source.timezone),
        # A tick only writes an event. Whether runs may overlap is for the trigger's business key to say.
        policy=SchedulePolicy(overlap=ScheduleOverlapPolicy.ALLOW_ALL, catchup_window=CATCH_UP),
    )
    async with _asking_temporal():
        try:
            await platform.temporal.create_schedule(name, schedule)
        except ScheduleAlreadyRunningError:
            await platform.temporal.get_schedule_handle(name).update(lambda _: ScheduleUpdate(schedule))


async def remove(platform: Platform, tenant: str, trigger_id: str) -> None:
    async with _asking_temporal():
        try:
            await platform.temporal.get_schedule_handle(_name(platform, tenant, trigger_id)).delete()
        except RPCError as error:
            if not is_missing(error):
                raise


async def tick(platform: Platform, call: TickCall) -> None:
    trigger = await directory.get(platform.db, call.tenant, Trigger, call.trigger_id)
    if trigger and trigger.source.cron:
        value = {"scheduledAt": format_timestamp(call.scheduled_at)}
        write = Write(tick_path(trigger.id), value, idempotency_key=call.key)
        await writing.write(platform, call.tenant, Actor(type="trigger", id=trigger.id), [write])


def _name(platform: Platform, tenant: str, trigger_id: str) -> str:
    # The task queue tells apart deployments that share a Temporal namespace.
    return f"trigger:{platform.settings.task_queue}:{tenant}:{trigger_id}"


@asynccontextmanager
async def _asking_temporal() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(15):
            yield
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        raise Refused(422, "trigger.invalid", f"source.cron: {error.message}") from None
    except TimeoutError:
        raise Refused(503, "temporal.unavailable", "Temporal is out of reach; try again", retry_after=1) from None
