"""The jobs `ask_a2a` and `abandon_a2a`: an A2A agent as the responder of a callback."""

from loopplan.agents.envelope import BadOutput, find_object
from loopplan.agents.slots import RetryAfter
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure, JsonObject
from loopplan.connectors.failures import DeliveryFailed
from loopplan.language.fields import Fields
from loopplan.model.a2a import Question, TaskOwner, TaskProgress
from loopplan.model.jobs import FENCED, Job, JobResult
from loopplan.model.runs import StepRecord, message_id
from loopplan.model.step_requests import CallbackRequest
from loopplan.model.verdict import checked_output
from loopplan.services.a2a import tasks
from loopplan.services.container import Services
from loopplan.services.delivery import attempts
from loopplan.services.runs.queries import inbox_item
from loopplan.store import remote_tasks, steps


async def ask(services: Services, job: Job) -> JobResult:
    """Raises Throttled if the round has to wait."""
    if (step := await steps.if_waiting(services.db, job.run_id, job.step_id)) is None:
        return FENCED
    assert isinstance(step.request, CallbackRequest)
    try:
        if task := await remote_tasks.look_at(services.db, step.client_message_id):
            progress = await tasks.go_on(services, task)
        else:
            progress = await _begin(services, job, step)
    except DeliveryFailed as error:
        await remote_tasks.abandon(services.db, step.client_message_id)
        return await attempts.record_failure(services, job, step, error)
    if isinstance(progress, RetryAfter):
        return JobResult(again_after=progress.seconds)
    if progress.state != "completed":
        return JobResult(error=progress.failure())
    try:
        return JobResult(output=checked_output(step.request.output, _output(step.request.output, progress)))
    except ApiError as refusal:
        return JobResult(error=Failure.of(refusal))


async def abandon(services: Services, job: Job) -> JobResult:
    await remote_tasks.abandon(services.db, message_id(job.run_id, job.step_id))
    return JobResult()


async def _begin(services: Services, job: Job, step: StepRecord) -> TaskProgress | RetryAfter:
    agent, item = await attempts.responder_of(services, step), inbox_item(services.settings, step)
    place = {"run_id": step.run_id, "step_id": step.step_id, "node_id": step.node_id}
    owner = TaskOwner(key=step.client_message_id, tenant=step.tenant, agent_id=agent.id, **place)
    question = Question(step.client_message_id, item.text, item.model_dump(mode="json", exclude={"token", "text"}))

    async def wanted() -> bool:
        return await steps.if_waiting(services.db, job.run_id, job.step_id) is not None

    async def taken(first: TaskProgress) -> None:
        told = f"the agent took it as the task {first.task_id[:256]}" if first.task_id else "the agent answered"
        await attempts.record(services, job, step, "succeeded", told)

    return await tasks.begin(services, owner, agent, question, wanted, taken)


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
