"""The steps of a plan that a model answers: `run_agent`, `call_model`, and a callback whose responder is a facade."""

from loopplan.agents import prompts
from loopplan.agents.envelope import find_object, read_fields, read_text
from loopplan.agents.runtime import Run
from loopplan.agents.slots import RetryAfter
from loopplan.base import jsontext
from loopplan.base.shapes import Failure, JsonObject
from loopplan.language.fields import json_schema
from loopplan.model import paths
from loopplan.model.agents import Budget
from loopplan.model.jobs import FENCED, Job, JobResult
from loopplan.model.messages import Event
from loopplan.model.runs import StepRecord, step_digest
from loopplan.model.step_requests import AgentRequest, CallbackRequest, ModelRequest
from loopplan.services.container import Services
from loopplan.services.facades.assignments import FacadeTask, run_facade
from loopplan.services.facades.at_most_once import PausedRun, Wanted, Work, run_once
from loopplan.store import runs, steps
from loopplan.store.agent_runs import Answer, Progress
from loopplan.store.leases import Claim


async def answer_step(services: Services, job: Job) -> JobResult:
    async def wanted() -> bool:
        return await steps.if_waiting(services.db, job.run_id, job.step_id) is not None

    if (step := await steps.if_waiting(services.db, job.run_id, job.step_id)) is None:
        return FENCED
    match step.ask:
        case ModelRequest():
            result = await _call_model(services, step, step.ask, wanted)
        case AgentRequest() | CallbackRequest():
            result = await _ask_facade(services, step, step.ask, wanted)
        case _:
            return JobResult(error=Failure(code="internal", message=f"no model answers a {step.ask.kind} step"))
    if isinstance(result, PausedRun):
        await _note_wait(services, step, result.progress)
    if isinstance(result, RetryAfter):
        return JobResult(again_after=result.seconds)
    return JobResult(output=result.output, error=result.error)


async def _note_wait(services: Services, step: StepRecord, progress: Progress) -> None:
    event = Event(
        type="step.retrying",
        step_id=step.step_id,
        node_id=step.node_id,
        code=progress.error.code,
        message=f"{progress.error.message}; the next attempt is at {progress.retry_at:%Y-%m-%dT%H:%M:%SZ}",
        attempt=progress.failures,
    )
    key = jsontext.digest([step.step_id, progress.retry_at.isoformat()])[:32]
    await services.journal.note(step.run_id, key, event)


def _key(step: StepRecord) -> str:
    return f"step:{step_digest(step.run_id, step.step_id)}"


async def _ask_facade(
    services: Services, step: StepRecord, ask: AgentRequest | CallbackRequest, wanted: Wanted
) -> Answer | RetryAfter:
    if isinstance(ask, AgentRequest):
        agent_id, work, task_id = ask.agent, step.input, ask.task_id
    else:
        agent_id, work, task_id = ask.responder, {"text": ask.text, "input": step.input}, None
    try:
        task_id = step.run_id if task_id is None else paths.check_segment(task_id)
    except ValueError as error:
        return Answer(error=Failure(code="state.path_invalid", message=f"taskId: {error}"))
    assignment = FacadeTask(
        key=_key(step),
        tenant=step.tenant,
        agent_id=agent_id,
        input=work,
        task_id=task_id,
        data_fields=ask.output,
        structured=isinstance(ask, CallbackRequest) or bool(ask.output),
        for_step=True,
        may_act=lambda: runs.hand_out(services.db, step.run_id),
    )
    result = await run_facade(services, assignment, wanted)
    if isinstance(result, RetryAfter) or result.output is None or not assignment.structured:
        return result
    envelope = result.output
    if envelope["status"] != "ok":
        message = " ".join([envelope["summary"], *envelope.get("follow_up", [])])[:10_000]
        return Answer(error=Failure(code=f"agent.{envelope['status']}", message=message))
    text = {"text": envelope.get("text") or envelope["summary"]} if isinstance(ask, AgentRequest) else {}
    return Answer(output=text | envelope["data"])


async def _call_model(services: Services, step: StepRecord, ask: ModelRequest, wanted: Wanted) -> Answer | RetryAfter:
    async def prepare() -> Work:
        model, question = await services.models.get(ask.model), prompts.user(ask.prompt)
        # The node has no budget to set, so the deadline leaves room for a model that reasons at length.
        budget = Budget(max_steps=1, deadline_ms=300_000)
        if not (fields := ask.output):
            return Work(model, Run([question], budget, read=read_text))

        def read(text: str) -> JsonObject:
            return {"text": text} | read_fields(fields, find_object(text))

        schema = json_schema(fields)
        messages = [prompts.system(prompts.answer_in_json(schema)), question]
        return Work(model, Run(messages, budget, schema=schema, read=read))

    return await run_once(services, Claim(step.tenant, None, _key(step), background=True), prepare, wanted)
