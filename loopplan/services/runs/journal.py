"""Writes to a run's record. Writes that arrive while a transaction is in flight share the next one."""

from collections import defaultdict
from collections.abc import Sequence

from loopplan.base import limits
from loopplan.base.batcher import Batcher
from loopplan.base.shapes import Failure
from loopplan.infra.fairness import SMALL_TASK
from loopplan.model.messages import Commit, Event, Lookup, Receipt
from loopplan.model.step_requests import ChildRunRequest
from loopplan.services.container import Services
from loopplan.services.runs.resolver import resolve
from loopplan.store import commits, runs
from loopplan.store.commits import LookedUp, Note

_EVENTS_PER_GROUP = 2000
_SECONDS_PER_EFFORT = 15e-6


class Journal:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._together = Batcher(self._store, _EVENTS_PER_GROUP, lambda write: len(write.events) + 10)

    async def note(self, run_id: str, key: str, *events: Event) -> None:
        """Add to a run's audit trail, also after its end. A key that the run has had before adds nothing."""
        await self.commit(Note(run_id, key, events))

    async def commit_in_turn(self, commit: Commit) -> Receipt:
        """A run cannot be held back while it computes, but it must wait for its commit before it computes more."""
        seconds = SMALL_TASK + commit.effort * _SECONDS_PER_EFFORT
        async with self._services.fair_share.turn(commit.tenant, "commit", seconds):
            return await self.commit(commit)

    async def commit(self, write: Commit | Note) -> Receipt:
        # One write that cannot be stored must not hold up the runs that shared its transaction.
        return await self._together(write) or (await self._store_all([write]))[0]

    async def _store(self, writes: list[Commit | Note]) -> Sequence[Receipt | None]:
        try:
            return await self._store_all(writes)
        except Exception:
            if len(writes) == 1:
                raise
            return [None] * len(writes)

    async def _store_all(self, writes: list[Commit | Note]) -> list[Receipt]:
        looked_up = await self._look_up(writes)
        receipts = await commits.store(self._services.db, looked_up)
        for write in looked_up:
            for step in write.steps if isinstance(write, LookedUp) else ():
                self._services.attempts.expect(step)
        return receipts

    async def _look_up(self, writes: list[Commit | Note]) -> list[LookedUp | Note]:
        by_tenant: dict[str, list[Commit]] = defaultdict(list)
        for write in writes:
            if isinstance(write, Commit):
                by_tenant[write.tenant].append(write)
        found = {tenant: iter(await resolve(self._services, tenant, some)) for tenant, some in by_tenant.items()}
        resolved = [next(found[write.tenant]) if isinstance(write, Commit) else write for write in writes]
        for looked_up in resolved:
            if isinstance(looked_up, LookedUp):
                await self._limit_children(looked_up)
        return resolved

    async def _limit_children(self, write: LookedUp) -> None:
        """Each run limits its own open steps, but plans that call plans multiply them."""
        if calls := [opened.step_id for opened in write.commit.opened if isinstance(opened.request, ChildRunRequest)]:
            room = max(limits.OPEN_CHILD_RUNS - await runs.open_in_family(self._services.db, write.run_id), 0)
            message = f"the run would have more than the limit of {limits.OPEN_CHILD_RUNS:,} runs open below it"
            write.lookups.update(
                dict.fromkeys(calls[room:], Lookup(error=Failure(code="limit.open_runs", message=message)))
            )
