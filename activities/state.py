"""The state layer's activities, and the worker's share of its outbox and its schedules."""

from collections.abc import Callable
from typing import Any

from temporalio import activity

from activities.heartbeat import heartbeating
from loopplan.platform import Platform
from loopplan.runs.jobs import Job, JobResult
from loopplan.state import messages, nodes, schedules, waking
from loopplan.state.matching import Matcher
from loopplan.state.messages import TickCall, WakeCall, WakeResult
from loopplan.state.outbox import Outbox
from loopplan.store import wakes
from loopplan.store.changes import SWEEP_SECONDS


def start(platform: Platform) -> list[Callable[..., Any]]:
    # Made now, so that a wrong setting stops the worker and does not fail its wakes.
    platform.part(Matcher)
    platform.repeat(platform.part(Outbox).sweep, SWEEP_SECONDS, wakes.OUTBOX_TOPIC)
    platform.repeat(lambda: waking.close_abandoned(platform), waking.CHECK_EVERY.total_seconds() / 2)
    platform.repeat(lambda: schedules.tick_or_wait(platform), 0)

    @activity.defn(name=messages.WAKE)
    async def wake(call: WakeCall) -> WakeResult:
        async with heartbeating():
            return await waking.carry_out(platform, call)

    @activity.defn(name=messages.TICK)
    async def tick(call: TickCall) -> None:
        await schedules.take_temporal_tick(platform, call)

    @activity.defn
    async def write_state(job: Job) -> JobResult:
        async with heartbeating():
            return await nodes.carry_out(platform, job)

    @activity.defn
    async def read_state(job: Job) -> JobResult:
        return await nodes.carry_out(platform, job)

    return [wake, tick, write_state, read_state]
