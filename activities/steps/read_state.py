"""`read_state`"""

from typing import Any

from loopplan.base.errors import ApiError
from loopplan.language.fields import Field, Nonconforming, conform_fields
from loopplan.language.steps.read_state import StateReadRequest
from loopplan.language.typing_rules import record
from loopplan.model import paths
from loopplan.model.jobs import JobResult
from loopplan.model.runs import StepRecord
from loopplan.services.container import Services
from loopplan.store import state


async def perform(services: Services, step: StepRecord, request: StateReadRequest) -> JobResult:
    path = paths.valid(request.path)
    entry = await state.entry(services.db, step.tenant, path)
    if entry is None:
        raise ApiError(404, "state.not_found", f"there is no entry at {path}")
    try:
        return JobResult(output=conform_fields(request.output, _declared(record(request.output), entry.value)))
    except Nonconforming as error:
        raise ApiError(422, "state.value_invalid", f"the entry at {path} does not fit `output`: {error}") from None


def _declared(field: Field, value: Any) -> Any:
    """An entry has many readers, so each takes the fields that it declares and lets the others be."""
    if field.properties is not None and isinstance(value, dict):
        return {name: _declared(inner, value[name]) for name, inner in field.properties.items() if name in value}
    if field.items is not None and isinstance(value, list):
        return [_declared(field.items, item) for item in value]
    return value
