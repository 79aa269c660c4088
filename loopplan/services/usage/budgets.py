"""Finds the budgets that cover a run: its own, and that of every run above it."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from loopplan.base.lru_cache import LruCache
from loopplan.language.document import PlanBudget
from loopplan.services.container import Services
from loopplan.store import usage
from loopplan.store.usage import RunVersion

_TRUSTED_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Coverage:
    lineage: Sequence[str] = ()
    budgets: Sequence[tuple[RunVersion, PlanBudget]] = ()


class Budgets:
    """A run's version can change, so a budget is read for each call. Only the lack of any is remembered, briefly."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._without = LruCache[str, tuple[float, Coverage]](1024)

    async def covering(self, tenant: str, run_id: str) -> Coverage:
        db, now = self._services.db, time.monotonic()
        if (known := self._without.get(run_id)) and now - known[0] < _TRUSTED_SECONDS:
            return known[1]
        if not (own := await usage.version_of(db, run_id)):
            return Coverage()
        above = await asyncio.gather(*(usage.version_of(db, name) for name in own.lineage[::2]))
        budgets = [
            (run, budget)
            for run in (own, *above)
            if run and (budget := (await self._services.plans.get(tenant, run.plan, run.version)).plan.budget)
        ]
        coverage = Coverage(own.lineage, budgets)
        if not budgets:
            self._without.keep(run_id, (now, coverage))
        return coverage
