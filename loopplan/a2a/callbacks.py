"""The jobs `ask_a2a` and `abandon_a2a`: an A2A agent as the responder of a callback."""

from loopplan.a2a import following
from loopplan.a2a.records import Errand, Progress, Question
from loopplan.agents.envelope import BadOutput, find_object
from loopplan.agents.slots import Later
from loopplan.delivery import attempts
from loopplan.delivery.failures import Undelivered
from loopplan.errors import Refused
from loopplan.language.fields import Fields
from loopplan.platform import Platform
from loopplan.runs.asks import CallbackAsk
from loopplan.runs.jobs import FENCED, Job, JobResult
from loopplan.runs.reading import inbox_item
from loopplan.runs.records import StepRecord, message_id
from loopplan.runs.verdict import checked_output
from loopplan.shapes import Failure, JsonObject
from loopplan.store import remote_tasks, steps


async def ask(platform: Platform, job: Job) -> JobResult:
    """Raises Crowded if the round has to wait."""
    if (step := await steps.if_waiting(platform.db, job.run_id, job.step_id)) is None:
        return FENCED
    assert isinstance(step.ask, CallbackAsk)
    try:
        if task := await remote_tasks.look_at(platform.db, step.client_message_id):
            progress = await following.go_on(platform, task)
        else:
            progress = await _begin(platform, job, step)
    except Undelivered as error:
        await remote_tasks.abandon(platform.db, step.client_message_id)
        return await attempts.record_failure(platform, job, step, error)
    if isinstance(progress, Later):
        return JobResult(again_after=progress.seconds)
    if progress.state != "completed":
        return JobResult(error=progress.failure())
    try:
        return JobResult(output=checked_output(step.ask.output, _output(step.ask.output, progress)))
    except Refused as refusal:
        return JobResult(error=Failure.of(refusal))


async def abandon(platform: Platform, job: Job) -> JobResult:
    await remote_tasks.abandon(platform.db, message_id(job.run_id, job.step_id))
    return JobResult()


async def _begin(platform: Platform, job: Job, step: StepRecord) -> Progress | Later:
    agent, item = await attempts.responder_of(platform, step), inbox_item(platform.settings, step)
    place = {"run_id": step.run_id, "step_id": step.step_id, "node_id": step.node_id}
    errand = Errand(key=step.client_message_id, tenant=step.tenant, agent_id=agent.id, **place)
    question = Question(step.client_message_id, item.text, item.model_dump(mode="json", exclude={"token", "text"}))

    async def wanted() -> bool:
        return await steps.if_waiting(platform.db, job.run_id, job.step_id) is not None

    async def taken(first: Progress) -> None:
        told = f"the agent took it as the task {first.task_id[:256]}" if first.task_id else "the agent answered"
        await attempts.record(platform, job, step, "succeeded", told)

    return await following.begin(platform, errand, agent, question, wanted, taken)


def _output(fields: Fields, progress: Progress) -> JsonObject:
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
            raise Refused(422, "callback.output_invalid", f"the task has no data part, and {error}") from None
        found = {}
    return {name: progress.text} if takes_text and name not in found else found
