"""The activities that reach people and agents outside."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.heartbeat import heartbeating
from loopplan.connectors.bulkhead import Throttled
from loopplan.model.jobs import Job, JobKind, JobResult
from loopplan.services.a2a import callbacks
from loopplan.services.a2a.cancel import Canceller
from loopplan.services.container import Services
from loopplan.services.delivery import attempts

_Work = Callable[[Services, Job], Awaitable[JobResult]]
_JOBS: dict[JobKind, _Work] = {
    "deliver": attempts.attempt,
    "nudge": attempts.attempt,
    "ask_a2a": callbacks.ask,
    "abandon_a2a": callbacks.abandon,
}


def start(services: Services) -> list[Callable[..., Any]]:
    Canceller(services).start()

    def named(name: str, work: _Work) -> Callable[..., Any]:
        @activity.defn(name=name)
        async def do(job: Job) -> JobResult:
            try:
                async with heartbeating():
                    return await work(services, job)
            except Throttled as throttled:
                # Temporal's own retry frees the slot, and costs the run neither an attempt nor any history.
                raise ApplicationError(
                    "waiting for the receiver to answer earlier requests",
                    next_retry_delay=timedelta(seconds=throttled.seconds),
                    category=ApplicationErrorCategory.BENIGN,
                ) from None

        return do

    return [named(name, work) for name, work in _JOBS.items()]
