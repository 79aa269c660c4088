"""Times each activity, and tells the log which run and step it is about."""

import logging
from functools import partial
from time import perf_counter
from typing import Any

from prometheus_client import Histogram
from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from loopplan.base import logs

log = logging.getLogger(__name__)


class ActivityTelemetry(Interceptor):
    def __init__(self, timer: Histogram) -> None:
        self._timer = timer

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Observed(next, self._timer)


class _Observed(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, timer: Histogram) -> None:
        super().__init__(next)
        self._timer = timer

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, began, outcome = activity.info(), perf_counter(), "interrupted"
        logs.SUBJECT.set(partial(_subject, info, next(iter(input.args), None)))
        try:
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
        "runId": getattr(argument, "run_id", None),
        "stepId": getattr(argument, "step_id", None),
    }
