"""Work for an outside A2A agent: a callback step that it responds to, or a wake in the mode `supplier-attached`."""

from contextlib import suppress
from typing import get_args

from loopplan.agents.envelope import BadOutput, Status, find_object, read_envelope
from loopplan.agents.slots import RetryAfter
from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.connectors.bulkhead import Throttled
from loopplan.connectors.failures import DeliveryFailed
from loopplan.language.fields import Fields
from loopplan.model.a2a import Question, TaskOwner, TaskProgress
from loopplan.model.agents import Skill, StateContract
from loopplan.model.jobs import JobResult
from loopplan.model.runs import StepRecord
from loopplan.model.state import StateEvent, Wake
from loopplan.model.step_requests import CallbackRequest
from loopplan.model.verdict import checked_output
from loopplan.services import deliveries
from loopplan.services.a2a import tasks
from loopplan.services.container import Services
from loopplan.services.facades.tasks import active_agent
from loopplan.services.runs.attempts import Attempt
from loopplan.services.runs.inbox import inbox_item
from loopplan.store import directory, remote_tasks, wakes


def _task_key(step: StepRecord) -> str:
    return f"msg_{step.work_key}"


async def ask(attempt: Attempt) -> JobResult:
    """The effect of the job `ask_a2a`. The agent's task has a record of its own, so a round is safe to repeat."""
    services, step = attempt.services, attempt.step
    await attempt.begin()
    assert isinstance(step.request, CallbackRequest)
    try:
        if task := await remote_tasks.look_at(services.db, _task_key(step)):
            progress = await tasks.go_on(services, task)
        else:
            progress = await _begin(attempt)
    except DeliveryFailed as error:
        await remote_tasks.abandon(services.db, _task_key(step))
        await deliveries.record(attempt, "failed", error.message, error.code)
        raise
    if isinstance(progress, RetryAfter):
        return JobResult(again_after=progress.seconds)
    if progress.state != "completed":
        return JobResult(error=progress.failure())
    return JobResult(output=checked_output(step.request.output, _output(step.request.output, progress)))


async def abandon(attempt: Attempt) -> JobResult:
    attempt.wanted = lambda _: True
    await remote_tasks.abandon(attempt.services.db, _task_key(attempt.step))
    return JobResult()


async def _begin(attempt: Attempt) -> TaskProgress | RetryAfter:
    services, step = attempt.services, attempt.step
    agent, item = await deliveries.responder_of(services, step), inbox_item(services.settings, step)
    place = {"run_id": step.run_id, "step_id": step.step_id, "node_id": step.node_id}
    owner = TaskOwner(key=_task_key(step), tenant=step.tenant, agent_id=agent.id, **place)
    question = Question(step.client_message_id, item.text, item.model_dump(mode="json", exclude={"token", "text"}))

    async def taken(first: TaskProgress) -> None:
        told = f"the agent took it as the task {first.task_id[:256]}" if first.task_id else "the agent answered"
        await deliveries.record(attempt, "succeeded", told)

    return await tasks.begin(services, owner, agent, question, attempt.is_wanted, taken)


def _output(fields: Fields, progress: TaskProgress) -> JsonObject:
    """A data part, else JSON in the text. Many agents have only text, which will do for a lone string field."""
    if not fields:
        return {}
    if progress.data is not None:
        return progress.data
    [name, *others] = fields
    takes_text = not others and fields[name].type == "string" and progress.text
    try:
        found = find_object(progress.text)
    except BadOutput as error:
        if not takes_text:
            raise ApiError(422, "callback.output_invalid", f"the task has no data part, and {error}") from None
        found = {}
    return {name: progress.text} if takes_text and name not in found else found


_LONGEST_SUMMARY = 200


async def ask_supplier(
    services: Services, wake: Wake, contract: StateContract, event: StateEvent
) -> JsonObject | RetryAfter:
    """The envelope, once the agent's task has ended. Raises ApiError for any failure."""
    try:
        return await _round(services, wake, contract, event)
    except Throttled as throttled:
        return RetryAfter(throttled.seconds)
    except ApiError:
        await remote_tasks.abandon(services.db, wake.workflow_id)
        raise


async def _round(services: Services, wake: Wake, contract: StateContract, event: StateEvent) -> JsonObject | RetryAfter:
    db, key = services.db, wake.workflow_id

    async def wanted() -> bool:
        now = await wakes.get(db, wake.id)
        return now is not None and now.open and now.attempt == wake.attempt

    agent = await active_agent(services, wake.tenant, wake.subscriber.id)
    skill = await directory.get(db, wake.tenant, Skill, agent.skill_ids[0]) if agent.skill_ids else None
    data_schema = skill.output_schema if skill else None
    if task := await remote_tasks.look_at(db, key):
        progress = await tasks.go_on(services, task)
    else:
        about = {"eventId": event.event_id, "path": event.path, "outputSchema": data_schema}
        question = Question(key, jsontext.dumps(event.value), event.value, about)
        owner = TaskOwner(key=key, tenant=wake.tenant, agent_id=agent.id)
        progress = await tasks.begin(services, owner, agent, question, wanted)
    if isinstance(progress, RetryAfter):
        return progress
    try:
        return read_envelope(jsontext.dumps(_as_envelope(progress)), data_schema, contract.output.json_schema)
    except BadOutput as error:
        raise ApiError(502, "agent.output_invalid", str(error)) from None


def _as_envelope(progress: TaskProgress) -> JsonObject:
    """An agent may give an envelope itself. Anything else that it gives is put into one."""
    if progress.state == "input_required":
        question = progress.failure().message
        return {"status": "needs_input", "summary": question[:_LONGEST_SUMMARY], "follow_up": [question]}
    if progress.state != "completed":
        failure = progress.failure()
        raise ApiError(502, failure.code, failure.message)
    data, text = progress.data, progress.text
    if data is None:
        with suppress(BadOutput):
            data = find_object(text)
    if data and "summary" in data and data.get("status") in get_args(Status):
        return data
    summary = (progress.remark or text)[:_LONGEST_SUMMARY] or "The agent completed its task."
    return {"status": "ok", "summary": summary, "data": data or {}, "text": text or None}
