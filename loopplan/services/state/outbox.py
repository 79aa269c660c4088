"""The wake outbox starts each event's wakes, in `seq` order within each namespace.

Whoever drains a lane begins at its oldest pending wake and waits for each start, and a repeated start does nothing. So
the order holds however many processes drain at once, and a lease only spares workers from doing the same work. That
is why a `sync` write can drain without one, and never waits for a dead worker's lease to run out.
"""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from loopplan.base.locks import Locks
from loopplan.infra.fairness import fair_queueing
from loopplan.infra.outages import log_failure
from loopplan.infra.platform import Drains
from loopplan.model.state import WAKE_WORKFLOW, Wake, WakeCall
from loopplan.services.container import Services
from loopplan.services.state import results
from loopplan.store import wakes
from loopplan.store.database import StoreError

log = logging.getLogger(__name__)

LEASE = timedelta(seconds=5)
START_SECONDS = 4.0
_LANES_AT_ONCE = 16
_BATCH = 50
_LANES_A_PAGE = 1000


class WakeOutbox:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._db = services.db
        self._holder = secrets.token_hex(8)
        self._locks = Locks()
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_LANES_AT_ONCE))
        """For each tenant, so that none waits behind another's backlog."""
        self._drains = Drains(services, "wake outbox", self._drain_batch)
        self._unmarked: set[tuple[str, int]] = set()
        self._last_start = 0.0

    async def dispatch(self, tenant: str, through: Mapping[str, int]) -> Collection[str]:
        """Drain each namespace up to a `seq`, and name those that were. The workers take over the others."""
        slots, drained = asyncio.Semaphore(_LANES_AT_ONCE), set()

        async def drain(namespace: str) -> None:
            lane = wakes.lane_of(tenant, namespace)
            try:
                async with slots, self._locks.take([lane]):
                    while await self._start_some(lane, through[namespace]):
                        pass
                drained.add(namespace)
            except Exception as error:
                log_failure(log, "the wakes of a write are left to the workers", error)

        drains = [asyncio.create_task(drain(namespace)) for namespace in through]
        try:
            # A backlog may take its time while starts go through, but an outage is not waited out.
            while (await asyncio.wait(drains, timeout=START_SECONDS))[1]:
                if time.monotonic() - self._last_start > START_SECONDS:
                    break
        finally:
            for task in drains:
                task.cancel()
        return drained

    async def sweep(self) -> None:
        """Set a drain going on every lane that has pending wakes. None waits for another."""
        after = ""
        while lanes := await wakes.waiting_lanes(self._db, after, _LANES_A_PAGE):
            for lane in lanes:
                self._drains.request(lane)
            if len(lanes) < _LANES_A_PAGE:
                return
            after = lanes[-1]

    async def _drain_batch(self, lane: str) -> bool:
        # The slot is given up after each batch, so a long lane does not keep a short one waiting.
        async with self._slots[lane.partition("/")[0]]:
            if not await wakes.take_lease(self._db, lane, self._holder, LEASE):
                return False
            if await self._start_some(lane):
                return True
            await wakes.release_lease(self._db, lane, self._holder)
        # Another worker may have been told of a write just now, and have left it to this lease.
        return bool(await self._unstarted(lane, None))

    async def _unstarted(self, lane: str, through: int | None) -> list[Wake]:
        # A copy, so that fewer than a batch always means that there are no more.
        unmarked = set(self._unmarked)
        found = await wakes.pending(self._db, lane, _BATCH + len(unmarked), through)
        return [wake for wake in found if (wake.id, wake.attempt) not in unmarked]

    async def _start_some(self, lane: str, through: int | None = None) -> bool:
        """Start a lane's oldest wakes, for half a lease at most, and say whether there may be more."""
        found = await self._unstarted(lane, through)
        started, until = [], time.monotonic() + LEASE.total_seconds() / 2
        try:
            for wake in found:
                if time.monotonic() > until:
                    return True
                async with (
                    self._services.fair_share.turn(wake.tenant, "wake outbox"),
                    asyncio.timeout(START_SECONDS),
                ):
                    await self._start(wake)
                started.append(wake)
                self._last_start = time.monotonic()
        finally:
            if marks := [wake for wake in started if wake.mode != "trigger"]:
                self._unmarked.update((wake.id, wake.attempt) for wake in marks)
                self._services.spawn(self._mark(marks))
        return len(found) >= _BATCH

    async def _start(self, wake: Wake) -> None:
        if wake.mode == "trigger":
            return await results.fire_trigger(self._services, wake)
        with suppress(WorkflowAlreadyStartedError):
            await self._services.temporal.start_workflow(
                WAKE_WORKFLOW,
                WakeCall(wake_id=wake.id, attempt=wake.attempt),
                id=wake.workflow_id,
                task_queue=self._services.settings.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                priority=fair_queueing(wake.tenant),
                static_summary=f"{wake.subscriber.id} wakes ({wake.mode})",
            )
        return None

    async def _mark(self, started: Sequence[Wake]) -> None:
        """Nobody waits for this: a wake that is left pending is only started again."""
        try:
            with suppress(StoreError):
                await wakes.mark_started(self._db, started)
        finally:
            self._unmarked.difference_update((wake.id, wake.attempt) for wake in started)
