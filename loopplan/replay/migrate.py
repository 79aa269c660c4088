"""Moves a running run to another version of its plan.

The API checks the move with a dry run, and signals it. The workflow takes the signal in its turn among the answers, and
has `prepare` work the move out again from the records as they then are. The workflow's next commit stores it.
"""

import secrets
from typing import Literal

from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import StrictModel
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model.access import Caller
from loopplan.model.messages import MIGRATE, Event, MigrateSignal, Migration, RunStart
from loopplan.model.past_steps import PastStep
from loopplan.model.runs import LateRefusal, MigrationOutcome, RunRecord
from loopplan.model.verdict import hash_token
from loopplan.replay.dry_run import DryRun, dry_run, require_records
from loopplan.replay.launch import start_from
from loopplan.replay.resume import Continued, Version, check_with_children, on_version, redone_by
from loopplan.services.access import visible_run
from loopplan.services.container import Services
from loopplan.services.runs import answers, tokens
from loopplan.store import past_steps, runs
from workflows.checkpoint import MigrationRequest
from workflows.kernel.migration import carry_over
from workflows.kernel.state import RunState


class MigrateRequest(StrictModel):
    version: Version
    dry_run: bool = False
    force: bool = False


class Migrated(Continued):
    outcome: Literal["applied", "replayed", "pending"] | None = None
    """None for a dry run."""


async def migrate(services: Services, caller: Caller, run_id: str, request: MigrateRequest) -> Migrated:
    await visible_run(services, caller, run_id)
    caller.require("admin")
    if not (run := await runs.get(services.db, run_id)):
        raise not_found("run", run_id)
    _check_running(run)
    require_records(run)
    dry, kept = await _work_out(services, run, request.version, request.force)
    migrated = Migrated(
        run_id=run_id, status=run.status, reused=[*dry.reused, *sorted(kept)], redone=redone_by(dry, kept)
    )
    if request.dry_run:
        return migrated
    outcome = "replayed" if run.version == request.version else await _send_and_wait(services, caller, run, request)
    return migrated.model_copy(update={"outcome": outcome})


def _check_running(run: RunRecord) -> None:
    if run.status != "running":
        raise ApiError(409, "run.finished", f"only a running run can be migrated, and this one is {run.status}")


async def _work_out(
    services: Services, run: RunRecord, version: int, force: bool, old: RunState | None = None
) -> tuple[DryRun, frozenset[str]]:
    """The dry run on the new version, and the open steps that stay open."""
    past = await past_steps.load(services.db, run.run_id, execution=run.execution)
    for job in old.jobs.values() if old else ():
        if job.kind in EFFECT_TYPES and job.step_id in past:
            _assume_begun(past[job.step_id])
    dry = await dry_run(
        services, await on_version(services, run.model_copy(update={"is_forced": force}), version), past
    )
    kept = frozenset(dry.kept())
    await _check_no_child_must_undo(services, dry, kept)
    await check_with_children(services, dry, kept)
    return dry, kept


async def _check_no_child_must_undo(services: Services, dry: DryRun, kept: frozenset[str]) -> None:
    """A child whose call has changed is cancelled and resumed at once, and it cannot be resumed while it is undoing."""
    for step_id, (child_id, _) in dry.children().items():
        child = None if step_id in kept else await runs.get(services.db, child_id)
        if child and child.is_open and child.has_undo:
            message = (
                f'the call in "{step_id}" has changed, and its child run has steps to undo first: '
                "wait for that run to end, or cancel this one and resume it on the new version"
            )
            raise ApiError(409, "run.busy", message)


def _assume_begun(step: PastStep) -> None:
    """A job that a worker has been given may begin at any moment, until the migration has fenced its step."""
    is_read = getattr(step.request, "method", None) in ("GET", "HEAD")
    if step.kind in ("http_request", "call_tool") and step.effect == "none" and not is_read:
        step.effect = "in_doubt"


async def _send_and_wait(services: Services, caller: Caller, run: RunRecord, request: MigrateRequest) -> str:
    db, request_id = services.db, secrets.token_hex(8)
    signal = MigrateSignal(
        request_id=request_id,
        from_version=run.version,
        version=request.version,
        force=request.force,
        by=caller.actor,
        token="unsigned",
    )
    signal = signal.model_copy(update={"token": tokens.token_of_migration(services.settings, run.run_id, signal)})

    async def read() -> RunRecord:
        return await runs.get(db, run.run_id) or run

    def is_answered(now: RunRecord) -> bool:
        return now.last_migration is not None and now.last_migration.request_id == signal.request_id

    topic, seconds = runs.events_topic(run.run_id), answers.PENDING_AFTER_SECONDS
    # A signal needs a workflow, and the outbox may have yet to start it.
    now = await db.changes.until(
        topic, read, lambda now: not now.is_open or (now.commits and not now.awaits_launch), seconds
    )
    _check_running(now)
    if now.awaits_launch or not now.commits:
        raise ApiError(503, "overloaded", "no worker has begun this run yet", retry_after=1)
    await answers.send_signal(services, run.run_id, MIGRATE, signal)
    now = await db.changes.until(topic, read, lambda now: is_answered(now) or now.status != "running", seconds)
    if now.version == request.version:
        return "applied" if is_answered(now) else "replayed"
    if is_answered(now) and now.last_migration and (refusal := now.last_migration.refusal):
        raise ApiError(refusal.status, refusal.code, refusal.message)
    _check_running(now)
    return "pending"


async def prepare(services: Services, request: MigrationRequest) -> RunStart | None:
    """The workflow's activity. It stores nothing but a refusal, so it is safe to repeat."""
    signal, old, run = request.signal, request.state, await runs.get(services.db, request.run.id)
    if not run or run.status != "running" or run.execution != request.run.execution:
        return None
    if hash_token(signal.token) != hash_token(tokens.token_of_migration(services.settings, run.run_id, signal)):
        forged = Event(type="signal.refused", code="forbidden", message="the token does not belong to this migration")
        await services.journal.note(run.run_id, f"migration {hash_token(signal.request_id)}", forged)
        return None
    try:
        if run.version != signal.from_version:
            raise ApiError(409, "run.version_changed", f"the run has meanwhile been moved to version {run.version}")
        # The API could not tell, if the run had stored nothing yet.
        require_records(run)
        dry, kept = await _work_out(services, run, signal.version, signal.force, old)
    except ApiError as error:
        if error.status >= 500:
            raise
        await _refuse(services, run, signal, error)
        return None
    callee_versions = _callee_versions(dry, kept)
    new = dry.state_to_begin_from(kept | old.frames.keys())
    carry_over(old, new, dry.kernel.plan, kept)
    message = f"from version {run.version} to {signal.version}" + (", with force" if signal.force else "")
    new.batch.events.insert(0, Event(type="run.migrated", actor=signal.by, message=message))
    new.batch.migration = Migration(
        request_id=signal.request_id,
        version=signal.version,
        input=dry.run.input,
        has_undo=dry.run.has_undo,
        is_forced=signal.force,
        callee_versions=callee_versions,
    )
    return start_from(dry, new)


def _callee_versions(dry: DryRun, kept: frozenset[str]) -> dict[str, int]:
    calls = ((step_id, request) for step_id, (_, request) in dry.children().items() if step_id in kept)
    return {step_id: request.version for step_id, request in calls if request != dry.past[step_id].request}


async def _refuse(services: Services, run: RunRecord, signal: MigrateSignal, error: ApiError) -> None:
    refusal = LateRefusal(request_id=signal.request_id, status=error.status, code=error.code, message=error.message)
    await runs.note_migration(services.db, run.run_id, MigrationOutcome(request_id=signal.request_id, refusal=refusal))
    event = Event(type="signal.refused", actor=signal.by, code=error.code, message=error.message)
    await services.journal.note(run.run_id, f"migration {signal.request_id}", event)
