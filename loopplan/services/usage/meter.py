"""The one place where a model call is held to its budgets and recorded. The agent runtime makes no call without it."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from loopplan.agents.calls import ModelCall, Reply, UnbilledError
from loopplan.agents.providers import Provider
from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.infra.outages import is_outage, persistently
from loopplan.model.usage import ModelCallRecord, Spender, check_budget
from loopplan.services.container import Services
from loopplan.services.usage.budgets import Coverage
from loopplan.store import usage
from loopplan.store.usage import CallWrite

_GRACE_SECONDS = 60
"""How long after its deadline a call's ending may still be stored."""
_DELAY_FOR_EACH_OTHER_CALL, _LONGEST_DELAY = 0.015, 0.25


class UsageMeter:
    """Serves one run of the agent runtime."""

    def __init__(
        self,
        services: Services,
        model: Provider,
        spender: Spender,
        *,
        waits: bool = True,
        free_slot: Callable[[], None] = lambda: None,
    ) -> None:
        """Unless `waits` is false, the run ends only once its calls are stored, so no result is ahead of its usage."""
        self._services, self._model, self._spender = services, model, spender
        self._waits, self._free_slot = waits, free_slot
        self._coverage = Coverage()
        self._is_admitted = False
        self._stored: asyncio.Event | None = None

    async def admit(self) -> None:
        """Raises BudgetRefusal. A caller may ask ahead of the runtime, and the answer then holds for the next call."""
        if not self._is_admitted and (run_id := self._spender.run_id):
            # An outage must not end an agent's run between two calls, which would lose those that are paid for.
            await persistently(lambda: self._check_budgets(run_id), only_outages=True)
        self._is_admitted = True

    async def _check_budgets(self, run_id: str) -> None:
        try:
            self._coverage = await self._services.budgets.covering(self._spender.tenant, run_id)
        except ApiError as error:
            raise (UnbilledError(error.code, error.message) if is_outage(error) else error) from None
        unpriced = None if self._model.prices.are_known else self._model.name
        for run, budget in self._coverage.budgets:
            if self._stored:
                await self._stored.wait()
            check_budget(budget, run.plan, await usage.of_run(self._services.db, run.run_id), unpriced)

    @contextmanager
    def recording(self, call: ModelCall, reply: Reply, seconds_left: float) -> Iterator[None]:
        ledger, call_id = self._services.ledger, secrets.token_hex(12)
        started_at, began = clock.now(), time.monotonic()

        def note(outcome: str, duration_ms: int | None, due: datetime) -> None:
            tokens, spender = reply.tokens(call), self._spender
            record = ModelCallRecord(
                model=self._model.name,
                agent=spender.agent,
                run_id=spender.run_id,
                step_id=spender.step_id,
                started_at=started_at,
                duration_ms=duration_ms,
                outcome=outcome,
                prompt_tokens=tokens.prompt,
                completion_tokens=tokens.completion,
                cost_usd=self._model.prices.cost(tokens),
                estimated=tokens.estimated,
            )
            self._stored = ledger.note(CallWrite(call_id, spender, self._coverage.lineage, record, due))

        # The start is recorded in case this process dies. A busy one delays that, so a quick call takes only one write.
        delay = min(ledger.calls_in_flight * _DELAY_FOR_EACH_OTHER_CALL, _LONGEST_DELAY)
        given_up_at = started_at + timedelta(seconds=seconds_left + _GRACE_SECONDS)
        start = asyncio.get_running_loop().call_later(delay, note, "running", None, given_up_at)
        ledger.calls_in_flight += 1
        self._is_admitted, outcome = False, "cancelled"
        try:
            yield
            outcome = "truncated" if reply.truncated else "completed"
        except Exception as error:
            outcome = error.code if isinstance(error, ApiError) else "internal"
            raise
        finally:
            start.cancel()
            ledger.calls_in_flight -= 1
            note(outcome, round((time.monotonic() - began) * 1000), started_at)

    async def finish(self) -> None:
        # Under a budget, the call that gets the slot next must see what this one has cost.
        if not self._coverage.budgets:
            self._free_slot()
        if self._waits and self._stored:
            await self._stored.wait()
