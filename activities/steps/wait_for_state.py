"""`wait_for_state`. The job takes the entry if it is there. Otherwise a later write ends the step, by a signal."""

from loopplan.language.steps.wait_for_state import StateWaitRequest
from loopplan.model import paths
from loopplan.model.jobs import JobResult
from loopplan.services.runs.attempts import Attempt
from loopplan.services.state import waits


async def perform(attempt: Attempt, request: StateWaitRequest) -> JobResult:
    output = await waits.begin(attempt.services, attempt.step, paths.valid(request.path))
    return JobResult(output=output, keeps_waiting=output is None)
