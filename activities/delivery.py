"""The activities that reach people and agents outside."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.heartbeat import heartbeating
from loopplan.a2a import callbacks
from loopplan.a2a.cancelling import Canceller
from loopplan.delivery import attempts
from loopplan.delivery.settings import delivery_settings
from loopplan.delivery.shares import Crowded
from loopplan.platform import Platform
from loopplan.runs.jobs import Job, JobKind, JobResult

_Work = Callable[[Platform, Job], Awaitable[JobResult]]
_JOBS: dict[JobKind, _Work] = {
    "deliver": attempts.attempt,
    "nudge": attempts.attempt,
    "ask_a2a": callbacks.ask,
    "abandon_a2a": callbacks.abandon,
}


def start(platform: Platform) -> list[Callable[..., Any]]:
    # Read now, so that a wrong setting stops the worker and does not fail its deliveries.
    platform.part(delivery_settings)
    Canceller(platform).start()

    def named(name: str, work: _Work) -> Callable[..., Any]:
        @activity.defn(name=name)
        async def do(job: Job) -> JobResult:
            try:
                async with heartbeating():
                    return await work(platform, job)
            except Crowded as crowded:
                # Temporal's own retry frees the slot, and costs the run neither an attempt nor any history.
                raise ApplicationError(
                    "waiting for the receiver to answer earlier requests",
                    next_retry_delay=timedelta(seconds=crowded.seconds),
                    category=ApplicationErrorCategory.BENIGN,
                ) from None

        return do

    return [named(name, work) for name, work in _JOBS.items()]
