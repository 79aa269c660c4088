"""Runs the runtime at most once for a key, however often the activity around it is repeated.

The order is: lease, `started` mark, model, answer. A repeat that finds no mark runs, and one that finds an answer
returns it. The lease is on the key, so a repeat can find a bare mark only once the mark's maker has gone.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from temporalio import activity

from loopplan.agents.calls import ChatModel
from loopplan.agents.figures import Figures
from loopplan.agents.runtime import AgentRuntime, Run
from loopplan.agents.slots import Later, Lease, Slots
from loopplan.agents.tools import Memory
from loopplan.errors import Refused
from loopplan.platform import Platform
from loopplan.shapes import Failure
from loopplan.store import agent_runs
from loopplan.store.agent_runs import Answer
from loopplan.store.database import StoreError
from loopplan.store.leases import Claim

__all__ = ["Answer", "Later", "Wanted", "Work", "always", "run_once"]

T = TypeVar("T")
log = logging.getLogger(__name__)

Wanted = Callable[[], Awaitable[bool]]
"""Whether anyone still waits for the answer."""

_INTERRUPTED = Failure(
    code="agent.interrupted",
    message="the run was interrupted after the model was called; the call may have been billed, so it is not repeated",
)


@dataclass(frozen=True, slots=True)
class Work:
    model: ChatModel
    run: Run
    memory: Memory | None = None


async def always() -> bool:
    return True


async def run_once(
    platform: Platform, claim: Claim, prepare: Callable[[], Awaitable[Work]], wanted: Wanted
) -> Answer | Later:
    """The key is the claim's subject. Raises only StoreError, after which asking again is safe."""
    if (earlier := await agent_runs.get(platform.db, claim.tenant, claim.subject)) and earlier.answer:
        return earlier.answer
    try:
        # After a mark there is only its answer to collect, and a refusal now would throw a paid answer away.
        work = None if earlier else await prepare()
    except Refused as refusal:
        return Answer(error=Failure.of(refusal))
    lease = await platform.part(Slots).wait_for(claim)
    if isinstance(lease, Later):
        return lease
    running = platform.spawn(_under_lease(platform, claim, lease, work, wanted))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        if _only_lost_by_temporal():
            # The call is being paid for, so it goes on, and the activity's next attempt collects the answer.
            platform.spawn(_stop_unless(wanted, running))
        else:
            running.cancel()
        raise


async def _under_lease(platform: Platform, claim: Claim, lease: Lease, work: Work | None, wanted: Wanted) -> Answer:
    db, tenant, key = platform.db, claim.tenant, claim.subject
    try:
        if not await wanted():
            return Answer(error=Failure(code="agent.cancelled", message="nothing waits for this run any more"))
        mark = await _persistently(lambda: agent_runs.mark(db, tenant, key, lease.id))
        if mark.answer:
            return mark.answer
        answer = await _ask(platform, tenant, work) if work and mark.holder == lease.id else Answer(error=_INTERRUPTED)
        memory = work.memory if work and not answer.error else None
        task, notes = (memory.task_id, memory.written) if memory else ("", {})
        return await _persistently(lambda: agent_runs.settle(db, tenant, key, answer, task, notes))
    finally:
        # Nobody needs to wait for this: whoever wants the same key next finds the answer first.
        platform.spawn(platform.part(Slots).give_back(lease))


async def _ask(platform: Platform, tenant: str, work: Work) -> Answer:
    try:
        await AgentRuntime(work.model, platform.part(Figures).recorder(tenant)).run(work.run)
    except Refused as refusal:
        return Answer(error=Failure.of(refusal))
    return Answer(output=work.run.output)


async def _persistently(write: Callable[[], Awaitable[T]]) -> T:
    """Giving up here would lose a paid answer, or leave a mark for a call that was never made."""
    while True:
        try:
            return await write()
        except StoreError as error:
            log.warning("storing an agent's run failed and will be tried again: %s", type(error).__name__)
            await asyncio.sleep(0.5)


def _only_lost_by_temporal() -> bool:
    """As when heartbeats did not get through: nobody asked for the activity to stop."""
    details = activity.cancellation_details() if activity.in_activity() else None
    return details is not None and not details.cancel_requested


async def _stop_unless(wanted: Wanted, running: asyncio.Task[Answer]) -> None:
    if not await _persistently(wanted):
        running.cancel()
