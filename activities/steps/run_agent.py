"""`run_agent`, and also a callback whose responder is a facade."""

from functools import partial

from loopplan.agents.slots import RetryAfter
from loopplan.base.shapes import Failure
from loopplan.language.steps.run_agent import AgentRequest
from loopplan.model import paths
from loopplan.model.jobs import JobResult
from loopplan.model.runs import StepRecord
from loopplan.model.step_requests import CallbackRequest
from loopplan.services.container import Services
from loopplan.services.facades.tasks import FacadeTask, call_key, is_waiting, job_result, run_facade
from loopplan.store import runs
from loopplan.store.agent_runs import Answer


async def perform(services: Services, step: StepRecord, request: AgentRequest | CallbackRequest) -> JobResult:
    return await job_result(services, step, await _ask_facade(services, step, request))


async def _ask_facade(
    services: Services, step: StepRecord, request: AgentRequest | CallbackRequest
) -> Answer | RetryAfter:
    if isinstance(request, AgentRequest):
        agent_id, work, task_id = request.agent, step.input, request.task_id
    else:
        agent_id, work, task_id = request.responder, {"text": request.text, "input": step.input}, None
    try:
        task_id = step.run_id if task_id is None else paths.check_segment(task_id)
    except ValueError as error:
        return Answer(error=Failure(code="state.path_invalid", message=f"taskId: {error}"))
    task = FacadeTask(
        key=call_key(step),
        tenant=step.tenant,
        agent_id=agent_id,
        input=work,
        task_id=task_id,
        data_fields=request.output,
        structured=isinstance(request, CallbackRequest) or bool(request.output),
        for_step=True,
        may_act=lambda: runs.hand_out(services.db, step.run_id),
    )
    result = await run_facade(services, task, partial(is_waiting, services, step))
    if isinstance(result, RetryAfter) or result.output is None or not task.structured:
        return result
    envelope = result.output
    if envelope["status"] != "ok":
        message = " ".join([envelope["summary"], *envelope.get("follow_up", [])])[:10_000]
        return Answer(error=Failure(code=f"agent.{envelope['status']}", message=message))
    text = {"text": envelope.get("text") or envelope["summary"]} if isinstance(request, AgentRequest) else {}
    return Answer(output=text | envelope["data"])
