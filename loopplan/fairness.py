"""Keeps one tenant's work from holding up another's, in a process that they share."""

import asyncio
import time
from dataclasses import dataclass

from temporalio.common import Priority

from loopplan.platform import Platform
from loopplan.recent import Recent

SMALL_TASK = 0.005
"""About the seconds of CPU that one request, start, commit or job takes, in all processes together."""
_SHARE = 0.5
_BURST_SECONDS = 0.25
_STAYS_ACTIVE_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 4.0
_TENANTS_REMEMBERED = 10_000
_BACKLOG_PRIORITY = 4
"""Temporal's default is 3, and a lower number goes first."""
_SLICE_SECONDS = 0.005


@dataclass(slots=True)
class _Account:
    paid_until: float = 0
    """The time by which the tenant's share will have covered all the work that it has been let do."""


class FairShare:
    """A rate limit for each tenant, which holds only while a tenant that keeps within its own needs the process.

    So a tenant that is alone, or among others as busy as itself, runs at full speed. One with a backlog slows down to
    half a core whenever a quiet neighbour turns up, and the neighbour finds the process nearly idle.
    """

    def __init__(self, _platform: Platform) -> None:
        self._accounts = Recent[str, _Account](_TENANTS_REMEMBERED)
        self._quiet = Recent[str, float](2)
        """When the last two tenants that were within their share were seen."""

    async def wait_turn(self, tenant: str, seconds: float = SMALL_TASK) -> None:
        """Call before work that will take about so many seconds of CPU."""
        now, account = time.monotonic(), self._accounts.keep(tenant, self._accounts.get(tenant) or _Account())
        turn = max(account.paid_until, now - _BURST_SECONDS / _SHARE)
        if turn < now - _SLICE_SECONDS:
            self._quiet.keep(tenant, now)
        # Work that held nobody up is not owed for later.
        turn = min(turn, now + (_LONGEST_WAIT_SECONDS if self._is_needed_by_others(tenant) else 0))
        account.paid_until = turn + seconds / _SHARE
        while (left := turn - time.monotonic()) > 0 and self._is_needed_by_others(tenant):
            await asyncio.sleep(min(left, _STAYS_ACTIVE_SECONDS))

    def priority(self, tenant: str) -> Priority:
        """For a workflow that starts now, so that Temporal's queue does not put a neighbour behind a backlog either."""
        account = self._accounts.get(tenant)
        is_busy = account is not None and account.paid_until > time.monotonic()
        # Temporal takes at most 64 bytes for a key.
        return Priority(_BACKLOG_PRIORITY if is_busy else None, tenant.encode()[:64].decode(errors="ignore"))

    def _is_needed_by_others(self, tenant: str) -> bool:
        since = time.monotonic() - _STAYS_ACTIVE_SECONDS
        return any(other != tenant and seen > since for other, seen in self._quiet.items())


class Pacer:
    """For a long computation on the event loop: lets other work in, for about as long as it has itself taken."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    async def pause_if_due(self) -> None:
        if (taken := time.monotonic() - self._since) > _SLICE_SECONDS:
            await asyncio.sleep(taken)
            self._since = time.monotonic()
