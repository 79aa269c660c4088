"""The limits on runs at a time, for an agent and for a tenant, over all processes together."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from dataclasses import dataclass
from typing import Literal
from weakref import WeakValueDictionary

from loopplan.agents.settings import AgentSettings
from loopplan.infra.platform import Platform
from loopplan.store import leases
from loopplan.store.database import StoreError
from loopplan.store.leases import Claim, Limits

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 15
_EXPIRY_CHECK_SECONDS = 2
# The waiters of one run share one of the worker's activity slots. Past these limits, they wait on timers in Temporal.
_MOST_WAITERS, _MOST_RUNS, _MOST_RUNS_IN_A_LINE = 2000, 256, 64
_SECONDS_BETWEEN_RETURNS = 0.05


@dataclass(frozen=True, slots=True)
class Lease:
    id: str
    tenant: str


@dataclass(frozen=True, slots=True)
class RetryAfter:
    """The work is not finished and holds no slot: ask again after so many seconds."""

    seconds: float


class Slots:
    def __init__(self, platform: Platform, settings: AgentSettings) -> None:
        self._platform, self._db = platform, platform.db
        self._limits = Limits(settings.agent_concurrency, settings.tenant_concurrency)
        self._seconds = settings.agent_lease_seconds
        self._held: set[Lease] = set()
        self._lines: WeakValueDictionary[tuple[str, str | None], asyncio.Lock] = WeakValueDictionary()
        self._waiting: Counter[tuple[tuple[str, str | None], str]] = Counter()
        """By line and run."""
        self._next_return: dict[tuple[str, str | None], float] = {}
        platform.repeat(self._renew, self._seconds / 4)

    async def take(self, claim: Claim) -> Lease | Literal["full", "subject_held"]:
        """The lease is kept alive until it is given back, or this process dies."""
        lease = Lease(secrets.token_hex(8), claim.tenant)
        limits = Limits(claim.limit, claim.limit) if claim.limit else self._limits
        taking = self._platform.spawn(leases.take(self._db, lease.id, claim, limits, self._seconds))
        try:
            outcome = await asyncio.shield(taking)
        except asyncio.CancelledError:
            taking.add_done_callback(lambda _: self._platform.spawn(self._give_back(lease)))
            raise
        if outcome != "taken":
            return outcome
        self._held.add(lease)
        return lease

    async def give_back(self, lease: Lease) -> None:
        """Goes through even if the caller is being cancelled."""
        self._held.discard(lease)
        await asyncio.shield(self._platform.spawn(self._give_back(lease)))

    async def wait_for(self, claim: Claim) -> Lease | RetryAfter:
        """Queue for a slot. Only the first in an agent's line asks MongoDB, and only when a slot was given back."""
        line = (claim.tenant, claim.agent)
        waiter = line, claim.run_id or claim.subject
        if self._is_crowded(line, waiter in self._waiting):
            return self._later(line)
        self._waiting[waiter] += 1
        try:
            async with asyncio.timeout(PATIENCE_SECONDS), self._lines.setdefault(line, asyncio.Lock()):
                while True:
                    with self._db.changes.listen(leases.topic(claim.tenant)) as freed:
                        outcome = await self.take(claim)
                        if outcome != "full":
                            return outcome if isinstance(outcome, Lease) else RetryAfter(_EXPIRY_CHECK_SECONDS)
                        await freed.wait(_EXPIRY_CHECK_SECONDS)
        except TimeoutError:
            return self._later(line)
        finally:
            self._waiting -= Counter([waiter])

    def _is_crowded(self, line: tuple[str, str | None], run_is_waiting: bool) -> bool:
        runs_in_line = sum(other == line for other, _ in self._waiting)
        no_room_for_a_run = runs_in_line >= _MOST_RUNS_IN_A_LINE or len(self._waiting) >= _MOST_RUNS
        return self._waiting.total() >= _MOST_WAITERS or (no_room_for_a_run and not run_is_waiting)

    def _later(self, line: tuple[str, str | None]) -> RetryAfter:
        """Stagger the retries, so that a long backlog costs no more each second than a short one."""
        now = time.monotonic()
        self._next_return[line] = max(now + 1, self._next_return.get(line, 0) + _SECONDS_BETWEEN_RETURNS)
        return RetryAfter(round(self._next_return[line] - now, 3))

    async def _give_back(self, lease: Lease) -> None:
        try:
            await leases.give_back(self._db, lease.tenant, lease.id)
        except StoreError as error:
            log.warning("a lease could not be given back and will expire: %s", type(error).__name__)

    async def _renew(self) -> None:
        by_tenant: dict[str, list[str]] = {}
        for lease in self._held:
            by_tenant.setdefault(lease.tenant, []).append(lease.id)
        await asyncio.gather(*(leases.renew(self._db, name, ids, self._seconds) for name, ids in by_tenant.items()))
