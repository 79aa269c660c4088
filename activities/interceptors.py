"""What happens around every activity: it waits for its tenant's turn, a bug in it becomes final, and it is timed.

An outage of MongoDB or Temporal is left to Temporal, which retries the activity without limit. Any other exception is a
bug of ours. The activity is tried a few times, in case it was a fluke, and the failure is then reported to the workflow
as final, so that the step or the run fails with `internal` and does not wait for ever.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from loopplan.base import logs
from loopplan.infra.outages import Bug, retry_bugs
from loopplan.model.jobs import INTERNAL
from loopplan.model.messages import COMMIT, RUN_STRETCH, RUN_WORKFLOW
from loopplan.services.container import Services

log = logging.getLogger(__name__)


class AroundActivities(Interceptor):
    def __init__(self, services: Services) -> None:
        self._services = services

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Around(next, self._services)


class _Around(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, services: Services) -> None:
        super().__init__(next)
        self._share, self._timer = services.fair_share, services.instruments.activities

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        # A commit takes its turn itself, by how much work it holds.
        if (tenant := info.priority.fairness_key) and info.activity_type not in (COMMIT, RUN_STRETCH):
            await self._share.wait_turn(tenant)
        try:
            return await retry_bugs(partial(self._timed, input), expected=(ApplicationError,))
        except Bug:
            raise ApplicationError(INTERNAL.message, type=INTERNAL.code, non_retryable=True) from None

    async def _timed(self, input: ExecuteActivityInput) -> Any:
        info, began, outcome = activity.info(), perf_counter(), "interrupted"
        logs.SUBJECT.set(partial(_subject, info, next(iter(input.args), None)))
        try:
            async with _heartbeating():
                result = await super().execute_activity(input)
            outcome = "completed"
            return result
        except Exception:
            outcome = "failed"
            raise
        finally:
            seconds = perf_counter() - began
            self._timer.labels(info.activity_type, outcome).observe(seconds)
            log.info("%s in %.1f ms", outcome, seconds * 1000)


def _subject(info: activity.Info, argument: object) -> dict[str, object]:
    return {
        "activity": info.activity_type,
        "attempt": info.attempt,
        "workflowId": info.workflow_id,
        "runId": info.workflow_id if info.workflow_type == RUN_WORKFLOW else getattr(argument, "run_id", None),
        "stepId": getattr(argument, "step_id", None),
    }


@asynccontextmanager
async def _heartbeating() -> AsyncIterator[None]:
    """The heartbeat is also how a cancellation reaches an activity."""

    async def beat() -> None:
        while not activity.info().is_local:
            await asyncio.sleep(1)
            activity.heartbeat()

    task = asyncio.create_task(beat())
    try:
        yield
    except asyncio.CancelledError:
        # The SDK logs a traceback for an activity whose workflow has ended, which is no fault.
        if (details := activity.cancellation_details()) and details.not_found:
            raise ApplicationError("nothing waits for this attempt", category=ApplicationErrorCategory.BENIGN) from None
        raise
    finally:
        task.cancel()
