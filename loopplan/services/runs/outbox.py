"""The run outbox starts runs' workflows, cancels them, and reports their ends. Every worker takes part."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from temporalio.service import RPCError

from loopplan.infra.outages import is_missing, log_failure
from loopplan.infra.platform import Drains
from loopplan.model.messages import Callback, ReportedError
from loopplan.model.runs import Parent, RunRecord, StepOpening
from loopplan.services.container import Services
from loopplan.services.runs import answers, reconcile
from loopplan.services.runs.start import RPC_TIMEOUT, launch
from loopplan.store import runs, steps
from loopplan.store.run_ends import UNDO_STOPPED

log = logging.getLogger(__name__)

OnEnd = Callable[[Services, RunRecord], Awaitable[None]]
Relaunch = Callable[[Services, RunRecord], Awaitable[bool]]
"""Starts the workflow of a run's later execution. False if it is too early for that."""

_UNDO_CHECKED_EVERY_SECONDS = 20
_AT_ONCE = 16
_LEASE = timedelta(seconds=8)


class RunOutbox:
    def __init__(self, services: Services, relaunch: Relaunch, on_end: Sequence[OnEnd]) -> None:
        """`on_end` is called at least once for a run that has a `reply_to` or a parent, or was cancelled."""
        self._services, self._relaunch, self._on_end = services, relaunch, on_end
        self._drains = Drains(services, "run outbox", self._drain_batch)

    def start(self) -> None:
        self._services.repeat(self._sweep, 2, runs.DUE_TOPIC)

    async def _sweep(self) -> None:
        for tenant in await runs.tenants_with_due(self._services.db):
            self._drains.request(tenant)

    async def _drain_batch(self, tenant: str) -> bool:
        lease, due = await runs.lease_due(self._services.db, tenant, _AT_ONCE, _LEASE)
        if due:
            done = await asyncio.gather(*(self._try(run, lease) for run in due))
            await runs.settle_due(self._services.db, lease, [run_id for run_id in done if run_id])
        return bool(due)

    async def _try(self, run: RunRecord, lease: str) -> str | None:
        try:
            async with self._services.fair_share.turn(run.tenant, "run outbox"):
                if run.status == "undoing":
                    await runs.postpone(self._services.db, lease, run.run_id, await self._tend_undo(run))
                else:
                    await self._serve(run)
        except Exception as error:
            log_failure(log, f"run {run.run_id} stays in the outbox", error)
            return None
        return run.run_id

    async def _tend_undo(self, run: RunRecord) -> float:
        """Gives the seconds after which the run should be looked at again."""
        await reconcile.close_if_lost(self._services, run.run_id)
        if not run.awaits_launch:
            return _UNDO_CHECKED_EVERY_SECONDS
        if run.closed_outside:
            await self._cancel_workflow(run)
        return _UNDO_CHECKED_EVERY_SECONDS if await self._relaunch(self._services, run) else 0.2

    async def _serve(self, run: RunRecord) -> None:
        if run.status == "running" and run.awaits_launch:
            await self._relaunch(self._services, run)
            return None
        if run.status == "running":
            await launch(self._services, run)
            return await self._services.backpressure.after_launch(run)
        if run.closed_outside:
            await self._cancel_workflow(run)
        if run.parent:
            await self._report(run, run.parent)
        for call in self._on_end:
            await call(self._services, run)
        return None

    async def _cancel_workflow(self, run: RunRecord) -> None:
        """The run may have been resumed since this record was read, and that later workflow must be left alone."""
        described = await reconcile.describe(self._services, run.run_id)
        if described is None or await reconcile.execution_of(described) > run.execution:
            return
        first = described.raw_description.workflow_execution_info.first_run_id
        try:
            handle = self._services.temporal.get_workflow_handle(run.run_id, first_execution_run_id=first)
            await handle.cancel(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if not is_missing(error):
                raise

    async def _report(self, run: RunRecord, parent: Parent) -> None:
        target = run.reports_to or StepOpening(step_id=parent.step_id)
        step = await steps.if_waiting(self._services.db, parent.run_id, target.step_id)
        # The parent may have been resumed since, and then waits for a later execution of this run.
        if not step or step.opening != target.opening:
            return
        failure = run.error
        if step.request.kind == "undo_plan" and not (failure and (failure.not_undone or failure.code == UNDO_STOPPED)):
            failure = None
        error = ReportedError(code=failure.code, message=failure.message[:10_000]) if failure else None
        output = None if error else run.output or {}
        await answers.send(self._services, step, Callback(output=output, error=error, idempotency_key="end"))
