"""Cancelling and rerunning."""

from typing import Annotated

from pydantic import Field

from loopplan.base.errors import ApiError, forbidden
from loopplan.base.shapes import StrictModel
from loopplan.model.access import Caller
from loopplan.model.messages import Event, RunError, RunResult
from loopplan.model.runs import RunRecord
from loopplan.services.access import access_of, duplicate, visible_run
from loopplan.services.container import Services
from loopplan.services.runs.queries import RunView, read_run
from loopplan.services.runs.start import Origin, RunRequest, start
from loopplan.services.state import replacement
from loopplan.store import run_ends, runs


class RerunRequest(StrictModel):
    force: bool = False
    version: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The current one, unless an admin names another."""


async def cancel(services: Services, caller: Caller, run_id: str) -> RunView:
    """The record closes at once, so no step can be answered from here on. The outbox then tells the workflow."""
    await own_run(services, caller, run_id)
    ending = RunResult(
        status="cancelled", error=RunError(code="run.cancelled", message=f"cancelled by {caller.actor.id}")
    )
    closed, status = await run_ends.close(services.db, run_id, ending, caller.actor)
    if not closed:
        raise ApiError(
            409,
            "run.finished",
            "the run is already undoing its steps"
            if status == "undoing"
            else f"the run has already ended: it is {status}",
        )
    return await read_run(services, caller, run_id)


async def rerun(services: Services, caller: Caller, run_id: str, request: RerunRequest) -> RunRecord:
    await own_run(services, caller, run_id)
    run = await runs.get(services.db, run_id)
    if not run or run.status not in ("failed", "cancelled"):
        raise ApiError(409, "run.not_rerunnable", "only a run that has failed or was cancelled can be run again")
    if run.parent:
        raise ApiError(409, "run.not_rerunnable", f"this is a child run: run {run.parent.run_id} again instead")
    attempts = await runs.attempts_at(services.db, run_id)
    if standing := next((other for other in attempts if other.is_open or other.status == "succeeded"), None):
        raise await duplicate(services, caller, standing, "is another attempt at the same thing")
    if not request.force and await runs.has_handed_out_work(services.db, run_id):
        message = (
            "an agent or another system may have acted in this run, or in another attempt at it: "
            "look first, then rerun with `force`"
        )
        raise ApiError(409, "run.force_required", message)
    origin = Origin(
        run.tenant,
        # The starter stays the same, or a rerun by an admin would let a requester approve their own request.
        run.started_by,
        caller=caller,
        via=run.started_via,
        trigger_depth=run.trigger_depth,
        reply_to=run.reply_to,
        rerun_of=run_id,
        first_attempt=min(attempts, key=lambda other: other.started_at).run_id,
    )
    again = RunRequest(plan=run.plan, version=request.version, input=run.input, key=run.key)
    new = await start(services, origin, again, replacement.rerun_guard(services))
    event = Event(type="run.rerun", actor=caller.actor, credential=caller.credential, message=new.run_id)
    await services.journal.note(run_id, f"rerun {new.run_id}", event)
    return new


async def own_run(services: Services, caller: Caller, run_id: str) -> None:
    run, _ = await visible_run(services, caller, run_id)
    if not (await access_of(services, caller)).controls(run):
        raise forbidden("only the run's starter or an admin may do this")
