"""What the steps that a model answers have in common."""

from loopplan.agents.slots import RetryAfter
from loopplan.base import jsontext
from loopplan.model.jobs import JobResult
from loopplan.model.messages import Event
from loopplan.model.runs import StepRecord, step_digest
from loopplan.services.container import Services
from loopplan.services.facades.at_most_once import PausedRun
from loopplan.store import steps
from loopplan.store.agent_runs import Answer, Progress


async def is_waiting(services: Services, step: StepRecord) -> bool:
    return await steps.if_waiting(services.db, step.run_id, step.step_id) is not None


async def job_result(services: Services, step: StepRecord, result: Answer | RetryAfter) -> JobResult:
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


def call_key(step: StepRecord) -> str:
    """The key under which the step's model call is made at most once."""
    return f"step:{step_digest(step.run_id, step.step_id)}"
