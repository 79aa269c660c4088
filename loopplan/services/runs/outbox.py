"""The run outbox starts runs' workflows, cancels them, and reports their ends. Every worker takes part."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from temporalio.service import RPCError

from loopplan.infra.outages import is_missing, log_failure
from loopplan.infra.platform import Drains
from loopplan.model.messages import Callback, ReportedError
from loopplan.model.runs import Parent, RunRecord
from loopplan.services.container import Services
from loopplan.services.runs import answers
from loopplan.services.runs.start import RPC_TIMEOUT, launch
from loopplan.store import runs, steps

log = logging.getLogger(__name__)

OnEnd = Callable[[Services, RunRecord], Awaitable[None]]
_AT_ONCE = 16
_LEASE = timedelta(seconds=8)


class RunOutbox:
    def __init__(self, services: Services, on_end: Sequence[OnEnd]) -> None:
        """`on_end` is called at least once for a run that has a `reply_to` or a parent, or was cancelled."""
        self._services, self._on_end = services, on_end
        self._drains = Drains(services, "run outbox", self._drain_batch)

    def start(self) -> None:
        self._services.repeat(self._sweep, 2, runs.DUE_TOPIC)

    async def _sweep(self) -> None:
        for tenant in await runs.tenants_with_due(self._services.db):
            self._drains.request(tenant)

    async def _drain_batch(self, tenant: str) -> bool:
        lease, due = await runs.lease_due(self._services.db, tenant, _AT_ONCE, _LEASE)
        if due:
            done = await asyncio.gather(*map(self._try, due))
            await runs.settle_due(self._services.db, lease, [run_id for run_id in done if run_id])
        return bool(due)

    async def _try(self, run: RunRecord) -> str | None:
        try:
            async with self._services.fair_share.turn(run.tenant, "run outbox"):
                await self._serve(run)
        except Exception as error:
            log_failure(log, f"run {run.run_id} stays in the outbox", error)
            return None
        return run.run_id

    async def _serve(self, run: RunRecord) -> None:
        if run.status == "running":
            await launch(self._services, run)
            return await self._services.backpressure.after_launch(run)
        if run.closed_outside:
            await self._cancel_workflow(run.run_id)
        if run.parent:
            await self._report(run, run.parent)
        for call in self._on_end:
            await call(self._services, run)
        return None

    async def _cancel_workflow(self, run_id: str) -> None:
        try:
            await self._services.temporal.get_workflow_handle(run_id).cancel(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if not is_missing(error):
                raise

    async def _report(self, run: RunRecord, parent: Parent) -> None:
        if step := await steps.if_waiting(self._services.db, parent.run_id, parent.step_id):
            error = ReportedError(code=run.error.code, message=run.error.message[:10_000]) if run.error else None
            await answers.send(self._services, step, Callback(output=run.output, error=error, idempotency_key="end"))
