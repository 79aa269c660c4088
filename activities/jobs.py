"""The activities that do a run's jobs: every delivery, and every step that has an effect."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from importlib import import_module
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure
from loopplan.connectors.bulkhead import Throttled
from loopplan.infra.outages import is_outage
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model.jobs import FENCED, Job, JobKind, JobResult
from loopplan.services import deliveries
from loopplan.services.a2a import work
from loopplan.services.a2a.tasks import Canceller
from loopplan.services.container import Services
from loopplan.store import steps

_Work = Callable[[Services, Job], Awaitable[JobResult]]
_PERFORM = {name: import_module(f"activities.steps.{name}").perform for name in EFFECT_TYPES}


async def _perform_effect(services: Services, job: Job) -> JobResult:
    if (step := await steps.if_waiting(services.db, job.run_id, job.step_id)) is None:
        return FENCED
    try:
        result: JobResult = await _PERFORM[job.kind](services, step, step.request)
    except ApiError as error:
        if is_outage(error):
            raise
        return JobResult(error=Failure.of(error))
    return result


_JOBS: dict[JobKind, _Work] = {
    "deliver": deliveries.attempt,
    "nudge": deliveries.attempt,
    "ask_a2a": work.ask,
    "abandon_a2a": work.abandon,
    **dict.fromkeys(EFFECT_TYPES, _perform_effect),
}


def start(services: Services) -> list[Callable[..., Any]]:
    Canceller(services).start()

    def named(name: str, perform: _Work) -> Callable[..., Any]:
        @activity.defn(name=name)
        async def do(job: Job) -> JobResult:
            try:
                return await perform(services, job)
            except Throttled as throttled:
                # Temporal's own retry frees the slot, and costs the run neither an attempt nor any history.
                raise ApplicationError(
                    "waiting for the receiver to answer earlier requests",
                    next_retry_delay=timedelta(seconds=throttled.seconds),
                    category=ApplicationErrorCategory.BENIGN,
                ) from None

        return do

    return [named(name, perform) for name, perform in _JOBS.items()]
