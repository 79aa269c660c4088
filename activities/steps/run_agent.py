"""`run_agent`, and also a callback whose responder is a facade."""

from loopplan.base.shapes import Failure
from loopplan.language.steps.base import policy_or_default
from loopplan.language.steps.run_agent import AgentRequest
from loopplan.model import paths
from loopplan.model.jobs import JobResult
from loopplan.model.step_requests import CallbackRequest
from loopplan.services.facades.at_most_once import Outcome
from loopplan.services.facades.tasks import FacadeTask, call_key, job_result, run_facade
from loopplan.services.runs.attempts import Attempt
from loopplan.store import runs
from loopplan.store.agent_runs import Answer


async def perform(attempt: Attempt, request: AgentRequest | CallbackRequest) -> JobResult:
    # The agent's calls have a mark of their own, made once it has a slot, so that waiting for one is safe to repeat.
    await attempt.begin()
    return job_result(await _ask_facade(attempt, request))


async def _ask_facade(attempt: Attempt, request: AgentRequest | CallbackRequest) -> Outcome:
    services, step = attempt.services, attempt.step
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
        run_id=step.run_id,
        plan=step.plan,
        step_id=step.step_id,
        retry=policy_or_default(request.retry if isinstance(request, AgentRequest) else None),
        may_act=lambda: runs.hand_out(services.db, step.run_id),
        step=step,
    )
    result = await run_facade(services, task, attempt.is_wanted)
    if not isinstance(result, Answer) or result.output is None or not task.structured:
        return result
    envelope = result.output
    if envelope["status"] != "ok":
        message = " ".join([envelope["summary"], *envelope.get("follow_up", [])])[:10_000]
        return Answer(error=Failure(code=f"agent.{envelope['status']}", message=message))
    text = {"text": envelope.get("text") or envelope["summary"]} if isinstance(request, AgentRequest) else {}
    return Answer(output=text | envelope["data"])
