"""The activities that keep a run's record."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Any

from temporalio import activity

from activities.heartbeat import heartbeating
from loopplan.a2a.cancelling import abandon_tasks
from loopplan.platform import Platform
from loopplan.runs import answering, messages
from loopplan.runs.journal import Journal
from loopplan.runs.messages import CloseRun, Commit, Receipt, SignalRange, Strays
from loopplan.runs.outbox import Outbox
from loopplan.runs.reconcile import Reconciler, close_if_behind
from loopplan.runs.signal_times import read_signal_times
from loopplan.state import plan_delivery
from loopplan.store import closing


def start(platform: Platform) -> list[Callable[..., Any]]:
    Outbox(platform, on_end=[plan_delivery.report, abandon_tasks]).start()
    Reconciler(platform).start()
    journal = platform.part(Journal)

    @activity.defn(name=messages.COMMIT)
    async def commit(commit: Commit) -> Receipt:
        async with heartbeating():
            return await journal.commit(commit)

    @activity.defn(name=messages.RECORD_STRAYS)
    async def record_strays(strays: Strays) -> None:
        async with heartbeating():
            await asyncio.gather(*(answering.record_stray(platform, strays.run_id, one) for one in strays.signals))
            # An answer to a step that only the record still shows as open would otherwise be pending for ever.
            await close_if_behind(platform, strays.run_id, strays.commits)

    @activity.defn(name=messages.SIGNAL_TIMES)
    async def signal_times(wanted: SignalRange) -> list[datetime]:
        async with heartbeating():
            return await read_signal_times(platform.temporal, wanted)

    @activity.defn(name=messages.CLOSE_RUN)
    async def close_run(request: CloseRun) -> bool:
        async with heartbeating():
            _, status = await closing.close(platform.db, request.run_id, request.ending)
        return status in (request.ending.status, None)

    return [commit, record_strays, signal_times, close_run]
