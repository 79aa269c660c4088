"""The work of a plan's `write_state` and `read_state` steps."""

from typing import Any

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor, Failure, JsonObject
from loopplan.language.fields import Field, Nonconforming, conform_fields
from loopplan.language.typing_rules import record
from loopplan.model import paths
from loopplan.model.jobs import FENCED, Job, JobResult
from loopplan.model.runs import StepRecord
from loopplan.model.step_requests import StateReadRequest, StateWriteRequest
from loopplan.services.container import Services
from loopplan.services.state import writer
from loopplan.services.state.writer import Write
from loopplan.store import state, steps


async def carry_out(services: Services, job: Job) -> JobResult:
    if (step := await steps.if_waiting(services.db, job.run_id, job.step_id)) is None:
        return FENCED
    try:
        match step.ask:
            case StateWriteRequest():
                return JobResult(output=await _write(services, step, step.ask))
            case StateReadRequest():
                return JobResult(output=await _read(services, step, step.ask))
    except ApiError as refusal:
        return JobResult(error=Failure.of(refusal))
    raise TypeError(f"a step of the kind {step.ask.kind} does not use the state layer")


async def _write(services: Services, step: StepRecord, ask: StateWriteRequest) -> JsonObject:
    write = Write(ask.path, ask.value, idempotency_key=step.step_id)
    depth = 0 if step.trigger_depth is None else step.trigger_depth + 1
    [receipt] = await writer.write(services, step.tenant, Actor(type="run", id=step.run_id), [write], depth=depth)
    return {"eventId": receipt.event_id, "version": receipt.version}


async def _read(services: Services, step: StepRecord, ask: StateReadRequest) -> JsonObject:
    path = paths.valid(ask.path)
    entry = await state.entry(services.db, step.tenant, path)
    if entry is None:
        raise ApiError(404, "state.not_found", f"there is no entry at {path}")
    try:
        return conform_fields(ask.output, _declared(record(ask.output), entry.value))
    except Nonconforming as error:
        raise ApiError(422, "state.value_invalid", f"the entry at {path} does not fit `output`: {error}") from None


def _declared(field: Field, value: Any) -> Any:
    """An entry has many readers, so each takes the fields that it declares and lets the others be."""
    if field.properties is not None and isinstance(value, dict):
        return {name: _declared(inner, value[name]) for name, inner in field.properties.items() if name in value}
    if field.items is not None and isinstance(value, list):
        return [_declared(field.items, item) for item in value]
    return value
