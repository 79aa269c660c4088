"""Finds the runs whose record says `running` while their workflow says something else, and ends them with a cause.

No workflow code runs when a workflow is terminated, when Temporal loses its data, or when one of the two databases is
restored from a backup. So the workers go round the open runs, a few at a time, and compare each with its workflow.
"""

from contextlib import suppress
from datetime import datetime, timedelta

from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError

from loopplan.base import clock
from loopplan.infra.outages import is_missing
from loopplan.model.messages import COMMITS_QUERY, DIVERGED, RUN_WORKFLOW, Event, RunError, RunResult
from loopplan.services.container import Services
from loopplan.services.runs.start import EXECUTION_MEMO, RPC_TIMEOUT
from loopplan.store import run_ends, runs

ALIVE = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_TERMINATED = RunResult(
    status="cancelled", error=RunError(code="run.terminated", message="its workflow was terminated in Temporal")
)
_LOST = RunResult(
    status="cancelled", error=RunError(code="run.terminated", message="Temporal no longer has its workflow")
)
_DIVERGED = RunResult(status="failed", error=DIVERGED)
_EVERY_SECONDS = 10
_RUNS_A_ROUND = 20
_VISIBILITY_LAG = timedelta(minutes=5)
_LEFT_ALONE = timedelta(seconds=10)
_ATTEMPTS_UNTIL_STALLED = 4


class Reconciler:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._swept: datetime | None = None
        self._after = ""

    def start(self) -> None:
        self._services.repeat(self._close_terminated, _EVERY_SECONDS)
        self._services.repeat(self._check_some, _EVERY_SECONDS)

    async def _close_terminated(self) -> None:
        """Temporal can list these, so they need not wait for their turn."""
        began, queue = clock.now(), self._services.settings.task_queue
        query = f"WorkflowType = '{RUN_WORKFLOW}' AND ExecutionStatus = 'Terminated' AND TaskQueue = '{queue}'"
        if self._swept:
            query += f" AND CloseTime > '{(self._swept - _VISIBILITY_LAG).isoformat()}'"
        found = {flow.id async for flow in self._services.temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT)}
        for run_id in await runs.still_running(self._services.db, found) if found else ():
            await close_if_lost(self._services, run_id)
        self._swept = began

    async def _check_some(self) -> None:
        """Data is lost for many runs at once, so a round goes on for as long as it finds some."""
        while True:
            some = await runs.open_runs(self._services.db, self._after, clock.now() - _LEFT_ALONE, _RUNS_A_ROUND)
            self._after = some[-1].order if len(some) == _RUNS_A_ROUND else ""
            if not any([await self._check(run) for run in some]) or not self._after:
                return

    async def _check(self, run: runs.OpenRun) -> bool:
        """Whether something was wrong."""
        services = self._services
        if run.due:
            return False
        described = await describe(services, run.run_id)
        is_alive = (
            described is not None and described.status in ALIVE and await execution_of(described) == run.execution
        )
        if (described is None and not run.commits) or (run.awaits_launch and not is_alive):
            await runs.start_again(services.db, run.run_id)
            return True
        if described is None or described.status not in ALIVE:
            return await _close(services, run.run_id, run.execution, described)
        if described.raw_description.pending_workflow_task.attempt >= _ATTEMPTS_UNTIL_STALLED:
            message = "no worker can go on with this run; the workers' logs and the Temporal UI have the cause"
            await services.journal.note(
                run.run_id, f"stalled {run.commits}", Event(type="run.stalled", message=message)
            )
        elif is_alive and _is_at_rest(described) and described.history_length != run.checked_history_length:
            # A query may replay the history, so it is made only once for each length that the history has.
            with suppress(RPCError, WorkflowQueryFailedError):
                return await self._compare_commits(run, described.history_length)
        return False

    async def _compare_commits(self, run: runs.OpenRun, history_length: int) -> bool:
        db, handle = self._services.db, self._services.temporal.get_workflow_handle(run.run_id)
        if (commits := await handle.query(COMMITS_QUERY, rpc_timeout=RPC_TIMEOUT)) is None:
            return False
        if commits < run.commits:
            return (await run_ends.close(db, run.run_id, _DIVERGED, execution=run.execution))[0]
        if await close_if_behind(self._services, run.run_id, commits):
            return True
        await runs.note_checked(db, run.run_id, history_length)
        return False


def _is_at_rest(described: WorkflowExecutionDescription) -> bool:
    """A busy run must not be queried. If a result arrives while the query waits for a worker, the SDK feeds it to the
    workflow under the clock of the task before, and what the workflow then decides about its timers does not replay.
    """
    raw = described.raw_description
    return not (raw.pending_activities or raw.HasField("pending_workflow_task"))


async def close_if_behind(services: Services, run_id: str, commits: int) -> bool:
    """End a run whose record has fewer commits than its workflow has stored."""
    run = await runs.get(services.db, run_id)
    return bool(run and run.commits < commits and (await run_ends.close(services.db, run_id, _DIVERGED))[0])


async def close_if_lost(services: Services, run_id: str) -> None:
    # The record is read first. If the run is resumed after that, the old execution is no longer there to be closed.
    run = await runs.get(services.db, run_id)
    # Until a resume's workflow has begun, its id leads to the earlier one. An undo's id is its own, and is used once.
    if run and (run.status == "undoing" or (run.status == "running" and not run.awaits_launch)):
        described = await describe(services, run.workflow_id)
        if (described.status not in ALIVE) if described else not run.awaits_launch:
            await _close(services, run_id, run.execution, described)


async def execution_of(described: WorkflowExecutionDescription) -> int:
    execution: int = await described.memo_value(EXECUTION_MEMO, 1)
    return execution


async def describe(services: Services, run_id: str) -> WorkflowExecutionDescription | None:
    try:
        return await services.temporal.get_workflow_handle(run_id).describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if not is_missing(error):
            raise
        return None


async def _close(services: Services, run_id: str, execution: int, ended: WorkflowExecutionDescription | None) -> bool:
    """A workflow that ends by itself has closed its record first, and then this changes nothing."""
    ending = (
        _LOST if ended is None else _TERMINATED if ended.status == WorkflowExecutionStatus.TERMINATED else _DIVERGED
    )
    return (await run_ends.close(services.db, run_id, ending, execution=execution))[0]
