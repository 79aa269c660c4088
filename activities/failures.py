"""What becomes of an exception that leaves an activity.

An outage of MongoDB or Temporal is left to Temporal, which retries the activity without limit. Anything else is a bug
of ours. It is tried a few times, in case it was a fluke, and then reported to the workflow as final, so that the step
or the run fails with `internal` and does not wait for ever.
"""

import asyncio
import logging
from typing import Any

from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from loopplan.base.retries import BUG_RETRY
from loopplan.infra.outages import is_outage
from loopplan.model.jobs import INTERNAL

log = logging.getLogger(__name__)


class BugsAreFinal(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Guarded(next)


class _Guarded(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        # The tries are counted here, because Temporal's own count includes those that an outage took.
        attempt = 0
        while True:
            attempt += 1
            try:
                return await super().execute_activity(input)
            except Exception as error:
                if isinstance(error, ApplicationError) or is_outage(error):
                    raise
                if (pause := BUG_RETRY.pause(attempt, "")) is None:
                    log.exception("an activity failed three times, and is given up")
                    raise ApplicationError(INTERNAL.message, type=INTERNAL.code, non_retryable=True) from None
            await asyncio.sleep(pause)
