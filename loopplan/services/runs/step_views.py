"""A run's steps as an operator reads them: what each was given, asked for and got."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from loopplan.base import jsontext
from loopplan.base.shapes import Failure, JsonObject, Model, Page
from loopplan.language.times import format_timestamp
from loopplan.model.access import Caller
from loopplan.model.jobs import NOTICE_JOBS
from loopplan.model.runs import StepRecord, agent_run_key
from loopplan.model.tool_calls import ToolCallRecord
from loopplan.model.usage import Usage
from loopplan.services.access import access_of, visible_run
from loopplan.services.container import Services
from loopplan.store import agent_runs, step_lists, steps, usage
from loopplan.store.step_lists import EndedAttempt, StepFilter, StepStatus


class AttemptView(Model):
    kind: str
    number: int
    opening: int
    """A resume opens a step again, and its attempts then count from one."""
    started_at: datetime
    ended_at: datetime | None
    error: Failure | None


class StepView(Model):
    step_id: str
    node_id: str
    kind: str
    status: StepStatus
    port: str | None
    item: Any
    input: JsonObject
    request: JsonObject | None
    """A connection's secrets are added only as a request is sent, so they are not in it."""
    output: JsonObject | None
    error: Failure | None
    """Why it failed or was fenced, or why its latest attempt failed."""
    attempts: int
    attempt_log: list[AttemptView]
    tool_calls: list[ToolCallRecord]
    """Of an agent's step, in order."""
    revision: int
    undone: bool
    child_run_id: str | None
    usage: Usage | None
    """Over all its openings, and with its child run's. Null if it called no model."""
    started_at: datetime
    ended_at: datetime | None


async def list_steps(
    services: Services, caller: Caller, run_id: str, only: StepFilter, cursor: str | None, limit: int
) -> Page[StepView]:
    """Someone who was only asked to decide in the run gets their own steps, and none of their attempts."""
    (_, level), access = await visible_run(services, caller, run_id), await access_of(services, caller)
    found = await step_lists.page(
        services.db, run_id, only, lambda step: level == "full" or access.is_own(step), cursor, limit
    )
    if level != "full":
        return Page(
            items=[_view(step.model_copy(update={"item": None, "retry": None}), []) for step in found.items],
            next=found.next,
        )
    attempts = await step_lists.attempts_of(services.db, run_id, {step.step_id for step in found.items})
    used = await usage.of_steps(services.db, run_id, [step.step_id for step in found.items])
    tool_calls = await _tool_calls(services, caller.tenant, run_id, found.items)
    items = [
        _view(step, attempts.get(step.step_id, []), used.get(step.step_id), tool_calls.get(step.step_id, ()))
        for step in found.items
    ]
    return Page(items=items, next=found.next)


async def _tool_calls(
    services: Services, tenant: str, run_id: str, listed: Sequence[StepRecord]
) -> dict[str, list[ToolCallRecord]]:
    """By the step's id. An agent notes a decision only when it goes on, so until then it is read from the approval."""
    of_agents = (step for step in listed if step.request.kind in ("run_agent", "callback"))
    owners = {agent_run_key(run_id, step.step_id, step.revision): step for step in of_agents}
    found = await agent_runs.tool_calls(services.db, tenant, owners)
    asked = [call.approval_step_id or "" for calls in found.values() for call in calls if call.outcome == "waiting"]
    approvals = await steps.some(services.db, run_id, asked)

    def current(call: ToolCallRecord, step: StepRecord) -> ToolCallRecord:
        call = call.with_decision(approvals.get(call.approval_step_id or ""))
        return call if step.status == "waiting" else call.after_its_step()

    return {owners[key].step_id: [current(call, owners[key]) for call in calls] for key, calls in found.items()}


def _view(
    step: StepRecord, attempts: list[EndedAttempt], used: Usage | None = None, tool_calls: Sequence[ToolCallRecord] = ()
) -> StepView:
    calls = [one for one in attempts if one.job.kind not in NOTICE_JOBS]
    last = calls[-1].result if calls and calls[-1].job.opening == step.opening and not step.error else None
    output = jsontext.loads(step.output) if step.output else last and last.output
    if step.seats and output and step.closed_at:
        output["decidedAt"] = format_timestamp(step.closed_at)
    return StepView(
        **{name: getattr(step, name) for name in ("step_id", "node_id", "port", "input", "revision", "undone")},
        kind=step.request.kind,
        status=step.status if step.status != "settled" else "failed" if step.port == "failed" else "completed",
        item=step.item and jsontext.loads(step.item),
        request=None if step.request.kind == "none" else step.request.model_dump(mode="json", exclude={"kind"}),
        output=output,
        error=step.error or step.withdrawal or (step.retry.error if step.retry else None),
        # An agent that stops to wait for people has not tried and failed.
        attempts=len(calls or attempts) - sum(bool(one.result and one.result.gated_calls) for one in calls[:-1]),
        attempt_log=list(map(_attempt_view, attempts)),
        child_run_id=step.child_run_id,
        usage=used,
        tool_calls=tool_calls,
        started_at=step.created_at,
        ended_at=step.closed_at,
    )


def _attempt_view(attempt: EndedAttempt) -> AttemptView:
    job, error = attempt.job, attempt.result.error if attempt.result else None
    return AttemptView(
        kind=job.kind,
        number=job.attempt,
        opening=job.opening,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        error=error,
    )
