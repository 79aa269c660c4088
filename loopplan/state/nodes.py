"""The work of a plan's `write_state` and `read_state` steps."""

from typing import Any

from loopplan.errors import Refused
from loopplan.language.fields import Field, Nonconforming, conform_fields
from loopplan.language.typing_rules import record
from loopplan.platform import Platform
from loopplan.runs.asks import ReadAsk, WriteAsk
from loopplan.runs.jobs import FENCED, Job, JobResult
from loopplan.runs.records import StepRecord
from loopplan.shapes import Actor, Failure, JsonObject
from loopplan.state import paths, writing
from loopplan.state.writing import Write
from loopplan.store import state, steps


async def carry_out(platform: Platform, job: Job) -> JobResult:
    if (step := await steps.if_waiting(platform.db, job.run_id, job.step_id)) is None:
        return FENCED
    try:
        match step.ask:
            case WriteAsk():
                return JobResult(output=await _write(platform, step, step.ask))
            case ReadAsk():
                return JobResult(output=await _read(platform, step, step.ask))
    except Refused as refusal:
        return JobResult(error=Failure.of(refusal))
    raise TypeError(f"a step of the kind {step.ask.kind} does not use the state layer")


async def _write(platform: Platform, step: StepRecord, ask: WriteAsk) -> JsonObject:
    write = Write(ask.path, ask.value, idempotency_key=step.step_id)
    depth = 0 if step.trigger_depth is None else step.trigger_depth + 1
    [receipt] = await writing.write(platform, step.tenant, Actor(type="run", id=step.run_id), [write], depth=depth)
    return {"eventId": receipt.event_id, "version": receipt.version}


async def _read(platform: Platform, step: StepRecord, ask: ReadAsk) -> JsonObject:
    path = paths.valid(ask.path)
    entry = await state.entry(platform.db, step.tenant, path)
    if entry is None:
        raise Refused(404, "state.not_found", f"there is no entry at {path}")
    try:
        return conform_fields(ask.output, _declared(record(ask.output), entry.value))
    except Nonconforming as error:
        raise Refused(422, "state.value_invalid", f"the entry at {path} does not fit `output`: {error}") from None


def _declared(field: Field, value: Any) -> Any:
    """An entry has many readers, so each takes the fields that it declares and lets the others be."""
    if field.properties is not None and isinstance(value, dict):
        return {name: _declared(inner, value[name]) for name, inner in field.properties.items() if name in value}
    if field.items is not None and isinstance(value, list):
        return [_declared(field.items, item) for item in value]
    return value
