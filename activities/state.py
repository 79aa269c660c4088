"""The state layer's activities, and the worker's share of its outbox and its schedules."""

from collections.abc import Callable
from typing import Any

from temporalio import activity

from loopplan.model import state
from loopplan.model.state import TickCall, WakeCall, WakeResult
from loopplan.services.container import Services
from loopplan.services.state import triggers
from loopplan.services.state.waits import WaitOutbox
from loopplan.services.wakes import CHECK_EVERY, carry_out, close_abandoned
from loopplan.store import wakes
from loopplan.store.changes import SWEEP_SECONDS


def start(services: Services) -> list[Callable[..., Any]]:
    WaitOutbox(services).start()
    services.repeat(services.wake_outbox.sweep, SWEEP_SECONDS, wakes.OUTBOX_TOPIC)
    services.repeat(lambda: close_abandoned(services), CHECK_EVERY.total_seconds() / 2)
    services.repeat(lambda: triggers.tick_or_wait(services), 0)

    @activity.defn(name=state.WAKE)
    async def wake(call: WakeCall) -> WakeResult:
        return await carry_out(services, call)

    @activity.defn(name=state.TICK)
    async def tick(call: TickCall) -> None:
        await triggers.take_temporal_tick(services, call)

    return [wake, tick]
