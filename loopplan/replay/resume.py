"""Continues a run that has failed or was cancelled, under its own id, and repeats nothing that it had completed."""

import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

from pydantic import Field
from temporalio.service import RPCError

from loopplan.base import clock
from loopplan.base.errors import ApiError, forbidden, not_found
from loopplan.base.shapes import Model, StrictModel
from loopplan.model.access import Caller
from loopplan.model.messages import Status
from loopplan.model.runs import RunRecord
from loopplan.replay.dry_run import DryRun, dry_run, require_records, undos_in_doubt
from loopplan.replay.launch import launch_resumed
from loopplan.services.access import duplicate
from loopplan.services.container import Services
from loopplan.services.recovery.cancel import own_run
from loopplan.services.runs.start import LEFT_TO_THE_STARTER, checked_input, claim_of
from loopplan.services.state.replacement import resume_guard
from loopplan.store import resumes, runs
from loopplan.store.database import StoreError
from workflows.kernel.unsafe_effects import force_required

log = logging.getLogger(__name__)
Version = Annotated[int, Field(ge=1, lt=2**31)]


class ResumeRequest(StrictModel):
    version: Version | None = None
    """By default the run's own."""
    dry_run: bool = False
    force: bool = False


class Continued(Model):
    """What a resume or a migration keeps, and what it does anew, as far as that can be known beforehand."""

    run_id: str
    status: Status
    reused: list[str]
    redone: list[str]


async def resume(services: Services, caller: Caller, run_id: str, request: ResumeRequest) -> Continued:
    await own_run(services, caller, run_id)
    if not (run := await runs.get(services.db, run_id)):
        raise not_found("run", run_id)
    await _check_resumable(services, caller, run, request)
    changes = {"status": "running", "execution": run.execution + 1, "awaits_launch": True, "is_forced": request.force}
    dry = await dry_run(services, await on_version(services, run.model_copy(update=changes), request.version))
    await check_with_children(services, dry)
    if not await _has_work(services, dry):
        message = "the run would end as it did, with no step to try again: a rejection or a deadline is an answer"
        raise ApiError(409, "run.nothing_to_resume", message)
    continued = Continued(run_id=run_id, status=run.status, reused=dry.reused, redone=redone_by(dry))
    if request.dry_run:
        return continued
    await _reopen(services, caller, dry.run)
    try:
        await launch_resumed(services, dry)
    except (RPCError, StoreError) as error:
        log.warning("run %s is left to the outbox: %s", run_id, error)
    return continued.model_copy(update={"status": "running"})


async def on_version(services: Services, run: RunRecord, version: int | None) -> RunRecord:
    plan = (await services.plans.get(run.tenant, run.plan, version or run.version)).plan
    changes = {"version": version or run.version, "input": checked_input(plan, run.input), "has_undo": plan.has_undo}
    return run.model_copy(update=changes)


def redone_by(dry: DryRun, kept: frozenset[str] = frozenset()) -> list[str]:
    """The steps that would be opened first, and those further on that are already known to need doing again."""
    known = (step.step_id for step in dry.past.values() if step.is_undone or step.is_blamed)
    later = (step_id for step_id in known if step_id.rpartition(".")[2] in dry.kernel.plan.nodes)
    return [step_id for step_id in dict.fromkeys([*dry.deferred, *later]) if step_id not in kept]


async def check_with_children(services: Services, dry: DryRun, kept: frozenset[str] = frozenset()) -> None:
    """Refuse what needs force, here or in a child run that would be resumed."""
    needing_force: list[str] = []

    async def look_into(dry: DryRun, above: str, kept: frozenset[str]) -> None:
        unsafe = [*await undos_in_doubt(services, dry.run), *dry.needing_force()]
        needing_force.extend(above + step_id for step_id in unsafe if step_id not in kept)
        async for step_id, below in _children(services, dry, kept):
            await look_into(below, f"{above}{step_id}/", frozenset())

    await look_into(dry, "", kept)
    if needing_force:
        failure = force_required(needing_force).failure
        raise ApiError(409, failure.code, failure.message, {"steps": needing_force[:1000]})


async def _has_work(services: Services, dry: DryRun) -> bool:
    """Undone steps do not count, because doing them again would only lead to the same end and another undo."""
    if any(step.is_undone for step in dry.past.values()):
        past = {step_id: replace(step, is_undone=False) for step_id, step in dry.past.items()}
        dry = await dry_run(services, dry.run.model_copy(update={"is_forced": True}), past)
    if ending := dry.kernel.state.ending:
        return ending.status == "succeeded"
    failed_children = {step_id for step_id in dry.children() if dry.past[step_id].is_blamed}
    if dry.deferred.keys() - failed_children:
        return True
    async for _, below in _children(services, dry):
        if await _has_work(services, below):
            return True
    return False


async def _children(
    services: Services, dry: DryRun, kept: frozenset[str] = frozenset()
) -> AsyncIterator[tuple[str, DryRun]]:
    """The dry run of each child that would be resumed, with the id of the step that calls it."""
    for step_id, (child_id, request) in dry.children().items():
        if step_id not in kept and (child := await runs.get(services.db, child_id)):
            require_records(child)
            changes = {"version": request.version, "input": request.input, "is_forced": dry.run.is_forced}
            changes["execution"] = child.execution + 1
            yield step_id, await dry_run(services, child.model_copy(update=changes))


async def _check_resumable(services: Services, caller: Caller, run: RunRecord, request: ResumeRequest) -> None:
    if run.status not in ("failed", "cancelled"):
        raise _not_resumable(
            f"only a run that has failed or was cancelled can be resumed, and this one is {run.status}"
        )
    if run.parent:
        raise _not_resumable(f"this is a child run: resume {run.parent.run_id} instead")
    require_records(run)
    if caller.role != "admin":
        current = (await services.plans.get(run.tenant, run.plan)).record
        reasons = {
            "name a version": request.version is not None,
            "use `force`": request.force,
            "resume a run that was cancelled": run.status == "cancelled",
            "resume a run whose version is no longer current": run.version != current.version or current.retired_at,
        }
        if reason := next((reason for reason, applies in reasons.items() if applies), None):
            raise forbidden(f"only an admin may {reason}")
    if await runs.was_rerun(services.db, run.run_id):
        raise _not_resumable("the run has been rerun, so that later run has taken its place")
    for other in await runs.attempts_at(services.db, run.run_id):
        if other.is_open or other.status == "succeeded":
            raise await duplicate(services, caller, other, "is another attempt at the same thing")


async def _reopen(services: Services, caller: Caller, run: RunRecord) -> None:
    db = services.db
    first = min(await runs.attempts_at(db, run.run_id), key=lambda other: other.started_at)
    claim = claim_of(run.tenant, run.plan, run.key, first.run_id)
    due = clock.now() + LEFT_TO_THE_STARTER
    if (is_reopened := await resumes.reopen(db, run, caller.actor, due, claim, resume_guard(services))) is None:
        raise _not_resumable("the run has just been resumed by another request")
    if not is_reopened:
        holder = await runs.by_claim(db, claim or "")
        raise await duplicate(services, caller, holder or run, "is another attempt at the same thing")


def _not_resumable(message: str) -> ApiError:
    return ApiError(409, "run.not_resumable", message)
