"""The activities that start a run's jobs and wait for their results. `services/runs/attempts.py` makes the attempts."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import timedelta
from importlib import import_module
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from loopplan.base import jsontext, limits
from loopplan.connectors.bulkhead import Throttled
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model import messages
from loopplan.model.jobs import FinishedJob, Job, JobKind, JobResult
from loopplan.services import deliveries
from loopplan.services.a2a import work
from loopplan.services.a2a.tasks import Canceller
from loopplan.services.container import Services
from loopplan.services.runs.attempts import Attempt, Effect, RunningJob

_GATHER_SECONDS = 0.05
"""How long a result waits for others, so that the workflow gets them together."""
_RESULT_BYTES = 2 * limits.MIB
_PERFORM = {name: import_module(f"activities.steps.{name}").perform for name in EFFECT_TYPES}


async def _perform_step(attempt: Attempt) -> JobResult:
    result: JobResult = await _PERFORM[attempt.job.kind](attempt, attempt.step.request)
    return result


EFFECTS: dict[JobKind, Effect] = {
    "deliver": deliveries.deliver,
    "nudge": deliveries.deliver,
    "ask_a2a": work.ask,
    "abandon_a2a": work.abandon,
    **dict.fromkeys(EFFECT_TYPES, _perform_step),
}


def _start_job(services: Services, job: Job) -> RunningJob:
    return services.attempts.start(job, EFFECTS[job.kind])


def results_of(running: Iterable[RunningJob]) -> list[FinishedJob]:
    ready = (one for one in running if one.result.done() and not _has_failed(one))
    return [FinishedJob(job=one.job, result=one.result.result()) for one in ready]


async def _run_jobs(services: Services, jobs: list[Job]) -> list[FinishedJob]:
    """The results of at least one of the jobs. The others go on, and the workflow asks for them again."""
    running = [_start_job(services, job) for job in jobs]
    await asyncio.wait([one.result for one in running], return_when=asyncio.FIRST_COMPLETED)
    while True:
        if unfinished := [one.result for one in running if not one.result.done()]:
            await asyncio.wait(unfinished, timeout=_GATHER_SECONDS)
        if finished := results_of(running):
            return _within_size(finished)
        errors = [_error_of(one) for one in running if _has_failed(one)]
        pause = min((error.seconds for error in errors if isinstance(error, Throttled)), default=1)
        if len(errors) == len(running):
            raise next((error for error in errors if not isinstance(error, Throttled)), _come_back_after(pause))
        unfinished = [one.result for one in running if not one.result.done()]
        if not (await asyncio.wait(unfinished, timeout=pause, return_when=asyncio.FIRST_COMPLETED))[0]:
            running = [_start_job(services, one.job) if _has_failed(one) else one for one in running]


def _has_failed(running: RunningJob) -> bool:
    return running.result.done() and (running.result.cancelled() or running.result.exception() is not None)


def _error_of(running: RunningJob) -> BaseException:
    """An attempt that was dropped before it began can simply be started again."""
    return (None if running.result.cancelled() else running.result.exception()) or Throttled(1)


def _come_back_after(seconds: float) -> ApplicationError:
    """Temporal's own retry frees the activity's slot, and costs the run neither an attempt nor any history."""
    message = "waiting for the receiver to answer earlier requests"
    delay = timedelta(seconds=seconds)
    return ApplicationError(message, next_retry_delay=delay, category=ApplicationErrorCategory.BENIGN)


def _within_size(finished: list[FinishedJob]) -> list[FinishedJob]:
    size = 0
    for count, one in enumerate(finished):
        if size > _RESULT_BYTES:
            return finished[:count]
        size += jsontext.size(one)
    return finished


def start(services: Services) -> list[Callable[..., Any]]:
    Canceller(services).start()

    @activity.defn(name=messages.RUN_JOBS)
    async def run_jobs(jobs: list[Job]) -> list[FinishedJob]:
        return await _run_jobs(services, jobs)

    def for_older_engines(kind: JobKind) -> Callable[..., Any]:
        @activity.defn(name=kind)
        async def run_job(job: Job) -> JobResult:
            return (await _run_jobs(services, [job]))[0].result

        return run_job

    return [run_jobs, *map(for_older_engines, EFFECTS)]
