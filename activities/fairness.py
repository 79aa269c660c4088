"""Has each activity wait for its tenant's turn."""

from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from loopplan.infra.fairness import SMALL_TASK, FairShare
from loopplan.model.messages import Commit

_SECONDS_PER_EFFORT = 15e-6


class FairShareInterceptor(Interceptor):
    def __init__(self, share: FairShare) -> None:
        self._share = share

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _InTurn(next, self._share)


class _InTurn(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, share: FairShare) -> None:
        super().__init__(next)
        self._share = share

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        # A workflow cannot be held back while it computes, but it must wait for its commit before it computes more.
        if input.args and isinstance(commit := input.args[0], Commit):
            async with self._share.turn(commit.tenant, "commit", SMALL_TASK + commit.effort * _SECONDS_PER_EFFORT):
                return await super().execute_activity(input)
        if tenant := activity.info().priority.fairness_key:
            await self._share.wait_turn(tenant)
        return await super().execute_activity(input)
