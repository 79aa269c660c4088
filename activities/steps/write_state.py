"""`write_state`. The step's id is the idempotency key, so a repeat writes nothing."""

from loopplan.base.shapes import Actor
from loopplan.language.steps.write_state import StateWriteRequest
from loopplan.model.jobs import JobResult
from loopplan.services.runs.attempts import Attempt
from loopplan.services.state import writer
from loopplan.services.state.writer import Write


async def perform(attempt: Attempt, request: StateWriteRequest) -> JobResult:
    services, step = attempt.services, attempt.step
    await attempt.begin()
    write = Write(request.path, request.value, idempotency_key=step.subject)
    depth = 0 if step.trigger_depth is None else step.trigger_depth + 1
    [receipt] = await writer.write(services, step.tenant, Actor(type="run", id=step.run_id), [write], depth=depth)
    return JobResult(output={"eventId": receipt.event_id, "version": receipt.version})
