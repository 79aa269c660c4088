"""Keeps one tenant's work from holding up another's, in a process that they share."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from temporalio.common import Priority

from loopplan.base.lru_cache import LruCache

Work = Literal["commit", "run outbox", "wake outbox"]

SMALL_TASK = 0.005
"""About the seconds of CPU that one request, start, commit or job takes, in all processes together."""
_SHARE = 0.5
_QUIET_IN_FLIGHT = 2
_BURST_SECONDS = 0.25
_STAYS_ACTIVE_SECONDS = 4.0
_LONGEST_WAIT_SECONDS = 4.0
_TENANTS_REMEMBERED = 10_000
_SLICE_SECONDS = 0.005


@dataclass(slots=True)
class _Account:
    paid_until: float = 0
    """The time by which the tenant's share will have covered all the work that it has been let do."""
    in_flight: int = 0
    locks: defaultdict[Work, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """One for each kind of work, because a start may wait for its run's first commit."""

    @property
    def is_busy(self) -> bool:
        return self.in_flight > _QUIET_IN_FLIGHT or self.paid_until > time.monotonic() - _SLICE_SECONDS


class FairShare:
    """Limits on each tenant's work, which hold only while a tenant that keeps within them needs the process.

    So a tenant that is alone, or among others as busy as itself, runs at full speed. One with a backlog slows down
    whenever a quiet neighbour turns up, and the neighbour finds the process and the databases nearly idle.
    """

    def __init__(self) -> None:
        self._accounts = LruCache[str, _Account](_TENANTS_REMEMBERED)
        self._quiet = LruCache[str, float](2)
        """When the last two tenants that were within their limits were seen."""

    async def wait_turn(self, tenant: str, seconds: float = SMALL_TASK) -> None:
        """Limits the rate. Call it before work that will take about so many seconds of CPU."""
        now, account = time.monotonic(), self._account(tenant)
        if not account.is_busy:
            self._quiet.keep(tenant, now)
        turn = max(account.paid_until, now - _BURST_SECONDS / _SHARE)
        # Work that delayed nobody is not charged to the tenant later.
        turn = min(turn, now + (_LONGEST_WAIT_SECONDS if self._is_needed_by_others(tenant) else 0))
        account.paid_until = turn + seconds / _SHARE
        while (left := turn - time.monotonic()) > 0 and self._is_needed_by_others(tenant):
            await asyncio.sleep(min(left, _STAYS_ACTIVE_SECONDS))

    @asynccontextmanager
    async def turn(self, tenant: str, work: Work, seconds: float = SMALL_TASK) -> AsyncIterator[None]:
        """For work that waits for nothing but our own databases. A busy tenant then does one piece at a time.

        Unlike the rate, which is an estimate, that limit adapts to how fast the databases really are.
        """
        account, has_lock = self._account(tenant), False
        account.in_flight += 1
        try:
            deadline = asyncio.get_running_loop().time() + _LONGEST_WAIT_SECONDS
            await self.wait_turn(tenant, seconds)
            if self._is_needed_by_others(tenant) and account.is_busy:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        has_lock = await account.locks[work].acquire()
            yield
        finally:
            account.in_flight -= 1
            if has_lock:
                account.locks[work].release()

    def has_backlog(self, tenant: str) -> bool:
        account = self._account(tenant)
        return account.in_flight > _QUIET_IN_FLIGHT or (account.is_busy and self._is_needed_by_others(tenant))

    def _account(self, tenant: str) -> _Account:
        return self._accounts.keep(tenant, self._accounts.get(tenant) or _Account())

    def _is_needed_by_others(self, tenant: str) -> bool:
        since = time.monotonic() - _STAYS_ACTIVE_SECONDS
        return any(other != tenant and seen > since for other, seen in self._quiet.items())


def fair_queueing(tenant: str) -> Priority:
    """For a workflow and its activities, so that Temporal takes tasks from each tenant in turn."""
    # Temporal takes at most 64 bytes for a key.
    return Priority(fairness_key=tenant.encode()[:64].decode(errors="ignore"))


class Pacer:
    """For a long computation on the event loop: lets other work in, for about as long as it has itself taken."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    async def pause_if_due(self) -> None:
        if (taken := time.monotonic() - self._since) > _SLICE_SECONDS:
            await asyncio.sleep(taken)
            self._since = time.monotonic()
