"""Does what is owed to runs: starts them, cancels their workflows, and reports their ends. Every worker takes part."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta

from temporalio.service import RPCError

from loopplan import clock
from loopplan.platform import Platform
from loopplan.runs import answering, stopping
from loopplan.runs.messages import RUN_WORKFLOW, Callback, ReportedError
from loopplan.runs.records import Parent, RunRecord
from loopplan.runs.starting import RPC_TIMEOUT, launch
from loopplan.store import runs, steps
from loopplan.temporal_errors import is_missing

log = logging.getLogger(__name__)

OnEnd = Callable[[Platform, RunRecord], Awaitable[None]]
_AT_ONCE = 32
_LEASE = timedelta(seconds=8)
_VISIBILITY_LAG = timedelta(minutes=5)


class Outbox:
    def __init__(self, platform: Platform, on_end: Sequence[OnEnd]) -> None:
        """`on_end` is called at least once for a run that has a `reply_to` or a parent, or was cancelled."""
        self._platform, self._on_end = platform, on_end
        self._swept: datetime | None = None

    def start(self) -> None:
        self._platform.repeat(self._drain, 2, runs.DUE_TOPIC)
        self._platform.repeat(self._sweep_terminated, 10)

    async def _drain(self) -> None:
        while True:
            lease, due = await runs.lease_due(self._platform.db, _AT_ONCE, _LEASE)
            if not due:
                return
            done = await asyncio.gather(*map(self._try, due))
            await runs.settle_due(self._platform.db, lease, [run_id for run_id in done if run_id])

    async def _try(self, run: RunRecord) -> str | None:
        try:
            await self._serve(run)
        except Exception as error:
            log.warning("run %s stays in the outbox: %r", run.run_id, error)
            return None
        return run.run_id

    async def _serve(self, run: RunRecord) -> None:
        if run.status == "running":
            return await launch(self._platform, run)
        if run.closed_outside:
            await self._cancel_workflow(run.run_id)
        if run.parent:
            await self._report(run, run.parent)
        for call in self._on_end:
            await call(self._platform, run)
        return None

    async def _cancel_workflow(self, run_id: str) -> None:
        try:
            await self._platform.temporal.get_workflow_handle(run_id).cancel(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if not is_missing(error):
                raise

    async def _report(self, run: RunRecord, parent: Parent) -> None:
        if step := await steps.if_waiting(self._platform.db, parent.run_id, parent.step_id):
            error = ReportedError(code=run.error.code, message=run.error.message[:10_000]) if run.error else None
            await answering.send(self._platform, step, Callback(output=run.output, error=error, idempotency_key="end"))

    async def _sweep_terminated(self) -> None:
        began, queue = clock.now(), self._platform.settings.task_queue
        query = f"WorkflowType = '{RUN_WORKFLOW}' AND ExecutionStatus = 'Terminated' AND TaskQueue = '{queue}'"
        if self._swept:
            query += f" AND CloseTime > '{(self._swept - _VISIBILITY_LAG).isoformat()}'"
        found = {flow.id async for flow in self._platform.temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT)}
        for run_id in await runs.still_running(self._platform.db, found) if found else ():
            await stopping.close_if_lost(self._platform, run_id)
        self._swept = began
