"""`read_state`"""

from loopplan.base.errors import ApiError
from loopplan.language.steps.read_state import StateReadRequest
from loopplan.model import paths
from loopplan.model.jobs import JobResult
from loopplan.model.verdict import declared_fields
from loopplan.services.runs.attempts import Attempt
from loopplan.store import state


async def perform(attempt: Attempt, request: StateReadRequest) -> JobResult:
    path = paths.valid(request.path)
    entry = await state.entry(attempt.services.db, attempt.step.tenant, path)
    if entry is None:
        raise ApiError(404, "state.not_found", f"there is no entry at {path}")
    return JobResult(output=declared_fields(request.output, entry.value, "state.value_invalid", f"the entry at {path}"))
