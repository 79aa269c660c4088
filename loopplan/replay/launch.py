"""Starts the workflow of a run's later execution: a resume, or the undoing of its steps."""

from contextlib import suppress

from temporalio.service import RPCError

from loopplan.language.plan import Plan
from loopplan.model.messages import ENGINE, Cause, RunResult, RunStart
from loopplan.model.past_steps import PastStep
from loopplan.model.runs import RunRecord
from loopplan.replay.dry_run import DryRun, dry_run
from loopplan.services.a2a.tasks import abandon_tasks
from loopplan.services.container import Services
from loopplan.services.runs import reconcile
from loopplan.services.runs.start import RPC_TIMEOUT, start_workflow
from loopplan.store import resumes, runs
from workflows.checkpoint import Checkpoint
from workflows.kernel.state import Batch, RunState, Undoing


async def relaunch(services: Services, run: RunRecord) -> bool:
    """For the outbox. False if a call that may have to be undone is still in flight."""
    if run.status == "running":
        await launch_resumed(services, await dry_run(services, run))
        return True
    await abandon_tasks(services, run)
    dry = await dry_run(services, run, as_it_was=True)
    await _note_children_that_succeeded(services, dry)
    if not (undoing := _undoing(dry)):
        return False
    state = RunState({}, 0, begun=True, commits=run.commits, undoing=undoing, batch=Batch(effort=1))
    await start_workflow(services, run, start_from(dry, state))
    return True


def start_from(dry: DryRun, state: RunState) -> RunStart:
    carried = Checkpoint(state=state).model_dump_json()
    return RunStart(run=dry.run.facts(), input=dry.run.input, plan=dry.compiled, engine=ENGINE, carried=carried)


async def launch_resumed(services: Services, dry: DryRun) -> None:
    """The API and the outbox may both come here for one execution, and only one workflow must start."""
    run = dry.run
    described = await reconcile.describe(services, run.run_id)
    if described and described.status in reconcile.ALIVE:
        if await reconcile.execution_of(described) >= run.execution:
            return
        # The earlier execution can store nothing more, and is at most retrying a notification.
        with suppress(RPCError):
            handle = services.temporal.get_workflow_handle(run.run_id, run_id=described.run_id)
            await handle.terminate(reason="the run has been resumed", rpc_timeout=RPC_TIMEOUT)
    now = await runs.get(services.db, run.run_id)
    if now and now.awaits_launch and now.execution == run.execution:
        # The resume may have come before the outbox had dealt with the run's end.
        await abandon_tasks(services, run)
        await resumes.forget_failures(services.db, run.run_id, [one.step_id for one in dry.unopened])
        await start_workflow(services, run, start_from(dry, dry.state_to_begin_from()))


async def _note_children_that_succeeded(services: Services, dry: DryRun) -> None:
    """A child may have succeeded just as its parent ended, and then its step has an effect to undo and no result."""
    assert dry.undo_log is not None
    for step_id in dry.undo_log.unfinished():
        if (step := dry.past.get(step_id)) and step.child and dry.kernel.plan.undo_of(step.node_id):
            child = await runs.get(services.db, step.child)
            step.late_output = (child.output or {}) if child and child.status == "succeeded" else step.late_output


def _undoing(dry: DryRun) -> Undoing | None:
    run, past, log, not_undone = dry.run, dry.past, dry.undo_log, []
    assert log is not None and run.ends_as is not None
    for step in (past[step_id] for step_id in log.unfinished() if step_id in past):
        if step.is_in_flight:
            return None
        if step.late_output is not None:
            log.completed_late(step.step_id, step.late_output)
        elif step.effect in ("in_doubt", "repeatable"):
            not_undone.append(_cause(step, "undo.in_doubt", "it is not known whether it took effect"))
    for step in past.values():
        if not log.has_reached(step.step_id) and _is_owed_an_undo(dry.kernel.plan, step):
            not_undone.append(_cause(step, "undo.not_reached", "the run had not come to it again"))
    queue = log.queue(
        lambda one: past[one].child if one in past else None, lambda one: one in past and past[one].is_undone
    )
    return Undoing(RunResult(status=run.ends_as, error=run.error, reply=run.reply), queue, failures=not_undone)


def _is_owed_an_undo(plan: Plan, step: PastStep) -> bool:
    has_completed = step.result is not None and step.result.port == "completed"
    if step.is_undone or step.node_id not in plan.nodes or not (has_completed or step.effect != "none"):
        return False
    callee = plan.callees.get(step.node_id)
    return bool(plan.undo_of(step.node_id) or (callee and callee.has_undo))


def _cause(step: PastStep, code: str, message: str) -> Cause:
    return Cause(node_id=step.node_id, step_id=step.step_id, code=code, message=message)
