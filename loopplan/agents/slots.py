"""The limits on runs at a time, for an agent and for a tenant, over all processes together."""

import asyncio
import logging
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass
from typing import Literal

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


_PASSED_ON_FOR_SECONDS = 1
"""How long a lease may go from one quick call to the next, before other processes and agents get their chance."""

_Line = tuple[str, str | None]
"""A tenant or a pool, and an agent."""


@dataclass(frozen=True, slots=True)
class Lease:
    id: str
    claim: Claim
    taken_at: float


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
        self._lines: dict[_Line, deque[tuple[Claim, asyncio.Future[Lease | RetryAfter]]]] = {}
        self._waiting: Counter[tuple[_Line, str]] = Counter()
        """By line and run."""
        self._next_return: dict[_Line, float] = {}
        platform.repeat(self._renew, self._seconds / 4)

    async def take(self, claim: Claim) -> Lease | Literal["full", "subject_held"]:
        """The lease is kept alive until it is given back, or this process dies."""
        lease = Lease(secrets.token_hex(8), claim, time.monotonic())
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
        if not self._pass_on(lease):
            self._held.discard(lease)
            await asyncio.shield(self._platform.spawn(self._give_back(lease)))

    def release(self, lease: Lease) -> None:
        """Give the lease back without waiting for that."""
        if not self._pass_on(lease):
            self._platform.spawn(self.give_back(lease))

    def _pass_on(self, lease: Lease) -> bool:
        """Hand a lease straight to the next in its line, which saves several round trips for each call."""
        claim = lease.claim
        if claim.subject or time.monotonic() - lease.taken_at > _PASSED_ON_FOR_SECONDS:
            return False
        queue = self._lines.get((claim.tenant, claim.agent), deque())
        while queue and queue[0][1].done():
            queue.popleft()
        if not queue or queue[0][0].subject or queue[0][0].limit != claim.limit:
            return False
        queue.popleft()[1].set_result(lease)
        return True

    async def wait_for(self, claim: Claim) -> Lease | RetryAfter:
        """Queue for a slot, for a while."""
        line = claim.tenant, claim.agent
        waiter = line, claim.run_id or claim.subject
        if self._is_crowded(line, waiter in self._waiting):
            return self._later(line)
        if line not in self._lines:
            self._lines[line] = deque()
            self._platform.spawn(self._serve(line))
        turn: asyncio.Future[Lease | RetryAfter] = asyncio.get_running_loop().create_future()
        self._lines[line].append((claim, turn))
        self._waiting[waiter] += 1
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await turn
        except (TimeoutError, asyncio.CancelledError) as error:
            if not turn.cancelled() and not turn.exception() and isinstance(unused := turn.result(), Lease):
                self.release(unused)
            if isinstance(error, TimeoutError):
                return self._later(line)
            raise
        finally:
            self._waiting -= Counter([waiter])

    async def _serve(self, line: _Line) -> None:
        """MongoDB is asked only for the first in a line, and only when a slot has been given back."""
        queue = self._lines[line]
        try:
            while queue:
                claim, turn = queue[0]
                if turn.done():
                    queue.popleft()
                    continue
                with self._db.changes.listen(leases.topic(claim.tenant)) as freed:
                    outcome = await self.take(claim)
                    if outcome == "full":
                        await freed.wait(_EXPIRY_CHECK_SECONDS)
                    elif not turn.done():
                        turn.set_result(outcome if isinstance(outcome, Lease) else RetryAfter(_EXPIRY_CHECK_SECONDS))
                    elif isinstance(outcome, Lease):
                        self.release(outcome)
        except StoreError as error:
            for _, turn in queue:
                if not turn.done():
                    turn.set_exception(error)
        finally:
            del self._lines[line]

    def _is_crowded(self, line: _Line, run_is_waiting: bool) -> bool:
        if self._waiting.total() >= _MOST_WAITERS:
            return True
        runs_in_line = sum(other == line for other, _ in self._waiting)
        return not run_is_waiting and (runs_in_line >= _MOST_RUNS_IN_A_LINE or len(self._waiting) >= _MOST_RUNS)

    def _later(self, line: _Line) -> RetryAfter:
        """Stagger the retries, so that a long backlog costs no more each second than a short one."""
        now = time.monotonic()
        self._next_return[line] = max(now + 1, self._next_return.get(line, 0) + _SECONDS_BETWEEN_RETURNS)
        return RetryAfter(round(self._next_return[line] - now, 3))

    async def _give_back(self, lease: Lease) -> None:
        try:
            await leases.give_back(self._db, lease.claim.tenant, lease.id)
        except StoreError as error:
            log.warning("a lease could not be given back and will expire: %s", type(error).__name__)

    async def _renew(self) -> None:
        by_tenant: dict[str, list[str]] = {}
        for lease in self._held:
            by_tenant.setdefault(lease.claim.tenant, []).append(lease.id)
        await asyncio.gather(*(leases.renew(self._db, name, ids, self._seconds) for name, ids in by_tenant.items()))
