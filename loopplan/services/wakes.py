"""What a wake does: check the request, then deliver it as the contract says."""

from datetime import timedelta
from functools import partial

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from loopplan.agents.slots import RetryAfter
from loopplan.base import clock, tracing
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure
from loopplan.infra.outages import is_missing
from loopplan.model.agents import StateContract
from loopplan.model.jobs import INTERNAL
from loopplan.model.state import StateEvent, Wake, WakeCall, WakeResult
from loopplan.services.a2a.work import ask_supplier
from loopplan.services.container import Services
from loopplan.services.facades.at_most_once import always
from loopplan.services.facades.tasks import FacadeTask, run_facade
from loopplan.services.state import replacement, results
from loopplan.store import remote_tasks, wakes
from loopplan.store.agent_runs import Answer

CHECK_EVERY = timedelta(seconds=30)


async def carry_out(services: Services, call: WakeCall) -> WakeResult:
    wake = await wakes.get(services.db, call.wake_id)
    if wake is None or wake.attempt != call.attempt:
        return WakeResult()
    if wake.open and wake.run_id is None:
        contract = await services.snapshots.read(StateContract, wake.snapshot)
        with tracing.wake(wake.trace, wake.tenant, wake.subscriber, wake.event_id) as span:
            try:
                ended = await _deliver(services, wake, contract, await results.event_of(services, wake))
            except ApiError as refusal:
                ended = await results.refuse(services, wake, refusal)
            if isinstance(ended, Wake) and ended.error:
                span.fail(ended.error.code)
        if isinstance(ended, RetryAfter):
            return WakeResult(again_after=ended.seconds)
        wake = ended
    # The error's own message may quote the request, which is not for Temporal's history.
    error = wake.error and Failure(code=wake.error.code, message="the wake's error entry has the cause")
    return WakeResult(error=error, run_id=wake.run_id)


async def _deliver(services: Services, wake: Wake, contract: StateContract, event: StateEvent) -> Wake | RetryAfter:
    agent_id = wake.subscriber.id
    if problems := contract.input.problems(event.value):
        raise ApiError(422, "wake.input_invalid", f"the request does not fit the contract's input schema: {problems}")
    path = results.output_path(contract, agent_id, event.path, event.event_id)
    if wake.mode == "plan":
        return await results.deliver_to_plan(services, wake, contract.delivery, event, path)
    if wake.mode == "intake-only":
        summary = "The request is registered, for a person to pick up."
        envelope = {"status": "intake", "summary": summary, "data": {"requestPath": event.path}}
        return await results.succeed(services, wake, path, envelope)
    if wake.mode == "supplier-attached":
        if event.from_dialogue and not await wakes.hand_out(services.db, wake):
            return wake
        supplied = await ask_supplier(services, wake, contract, event)
        return supplied if isinstance(supplied, RetryAfter) else await results.succeed(services, wake, path, supplied)
    assignment = FacadeTask(
        key=wake.workflow_id,
        tenant=wake.tenant,
        agent_id=agent_id,
        input=event.value,
        task_id=results.path_values(contract, agent_id, event.path, event.event_id).get("taskId"),
        envelope_schema=contract.output.json_schema,
        may_act=partial(wakes.hand_out, services.db, wake),
    )
    wanted = partial(replacement.is_open, services, wake) if event.from_dialogue else always
    answer = await run_facade(services, assignment, wanted)
    if isinstance(answer, RetryAfter):
        return answer
    assert isinstance(answer, Answer)
    if answer.error:
        return await results.fail(services, wake, answer.error)
    return await results.succeed(services, wake, path, answer.output or {})


async def close_abandoned(services: Services) -> None:
    """Fail the wakes whose workflow was terminated or cancelled, so that they are listed and can be redriven."""
    before = clock.now() - CHECK_EVERY
    while wake := await wakes.take_unchecked(services.db, before):
        try:
            status = (await services.temporal.get_workflow_handle(wake.workflow_id).describe()).status
        except RPCError as error:
            if not is_missing(error):
                raise
            status = None
        running = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
        # A completed workflow has ended its wake or handed it to a run, even if that was after the read above.
        if status not in (*running, WorkflowExecutionStatus.COMPLETED):
            # A wake's workflow fails before its wake has ended only if its activity has met a bug.
            ended = Failure(code="wake.terminated", message="it was ended in Temporal, or Temporal has lost it")
            await results.fail(services, wake, INTERNAL if status == WorkflowExecutionStatus.FAILED else ended)
            await remote_tasks.abandon(services.db, wake.workflow_id)
