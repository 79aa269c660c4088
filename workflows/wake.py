"""The state layer's workflows: a wake, and one tick of a trigger's schedule."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ApplicationError

from loopplan.model import state
from loopplan.model.jobs import HEARTBEAT_TIMEOUT, LONGEST_JOB
from loopplan.model.state import Tick, TickCall, WakeCall, WakeResult

# Only a lost worker or a store that is down makes these activities raise, and repeating them asks no model again.
_RESUME = RetryPolicy(maximum_interval=timedelta(seconds=10))
_SCHEDULED_AT = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@workflow.defn(name=state.WAKE_WORKFLOW)
class WakeWorkflow:
    @workflow.run
    async def run(self, call: WakeCall) -> WakeResult:
        while True:
            result: WakeResult = await workflow.execute_activity(
                state.WAKE,
                call,
                result_type=WakeResult,
                start_to_close_timeout=LONGEST_JOB,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RESUME,
            )
            if result.error:
                raise ApplicationError(result.error.message, type=result.error.code, non_retryable=True)
            if result.again_after is None:
                return result
            await workflow.sleep(result.again_after, summary="waiting for the agent or its model")
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(call)


@workflow.defn(name=state.TICK_WORKFLOW)
class ScheduleTick:
    """Only the Temporal Schedules that release 0.1.0 made start this workflow."""

    @workflow.run
    async def run(self, tick: Tick) -> None:
        info = workflow.info()
        at = info.typed_search_attributes.get(_SCHEDULED_AT) or info.workflow_start_time
        call = TickCall(tenant=tick.tenant, trigger_id=tick.trigger_id, key=info.workflow_id, scheduled_at=at)
        await workflow.execute_activity(
            state.TICK, call, start_to_close_timeout=timedelta(seconds=30), retry_policy=_RESUME
        )
