"""Runs the runtime at most once for a key, however often the activity around it is repeated.

The order is: lease, `started` mark, calls, answer. A repeat that finds no mark runs, and one that finds an answer
returns it. The lease is on the key, so a repeat can find a bare mark only once the mark's maker has gone. If that maker
had a call in flight, the run fails. If not, the repeat goes on from the progress that `checkpoints.py` has stored.

A failure that cost nothing pauses the run, and so does a tool call that needs approval. The mark and the lease are
given up, and the workflow waits for a timer or for people. The next attempt takes the mark over and goes on with that
call, so no paid call and no tool call is repeated. A step that a resume opens again goes on in the same way.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity

from loopplan.agents.calls import CallMeter, ChatModel, UnbilledError
from loopplan.agents.runtime import AgentRuntime, Run, RunSuspended
from loopplan.agents.slots import Lease, RetryAfter
from loopplan.base import clock, tracing
from loopplan.base.errors import ApiError
from loopplan.base.retries import DEFAULT_RETRY, RetryPolicy
from loopplan.base.shapes import Failure
from loopplan.infra.outages import persistently
from loopplan.model.tool_approvals import GatedCall
from loopplan.services.container import Services
from loopplan.services.facades.checkpoints import Checkpoints
from loopplan.services.facades.gates import Gates
from loopplan.services.facades.tools import Memory
from loopplan.store import agent_runs
from loopplan.store.agent_runs import Answer, Mark, Progress
from loopplan.store.leases import Claim

Wanted = Callable[[], Awaitable[bool]]
"""Whether anyone still waits for the answer."""

LONGEST_WAIT_SECONDS = 600
"""The most that the default policy waits for one call, and the longest wait that a provider may ask for."""
INTERRUPTED = Failure(
    code=agent_runs.INTERRUPTED,
    message="the run was interrupted after the model was called; the call may have been billed, so it is not repeated",
)
_CANCELLED = Answer(error=Failure(code="agent.cancelled", message="nothing waits for this run any more"))
_ASK_AGAIN = RetryAfter(0.5)


async def always() -> bool:
    return True


@dataclass(frozen=True, slots=True)
class Work:
    model: ChatModel
    meter: CallMeter
    run: Run
    memory: Memory | None = None
    may_act: Wanted = always
    """Asked before each call of an outside tool. It records that the work can no longer be taken back."""
    gates: Gates | None = None


@dataclass(frozen=True, slots=True)
class PausedRun(RetryAfter):
    """The run waits because of a failure that cost nothing."""

    progress: Progress


@dataclass(frozen=True, slots=True)
class AwaitsApproval:
    calls: list[GatedCall]


Outcome = Answer | RetryAfter | AwaitsApproval


async def run_once(
    services: Services,
    claim: Claim,
    prepare: Callable[[], Awaitable[Work]],
    wanted: Wanted,
    retry: RetryPolicy,
    opening: int = 1,
) -> Outcome:
    """The key is the claim's subject. Raises only StoreError, after which asking again is safe."""
    earlier = await agent_runs.get(services.db, claim.tenant, claim.subject)
    if earlier and not _is_resumed(earlier, opening):
        if earlier.answer:
            return earlier.answer
        if earlier.paused and (seconds := _seconds_left(earlier.paused)) > 0:
            return RetryAfter(seconds)
    work: Work | ApiError | None = None
    # While a call is in flight there is only its answer to collect, and a refusal now would throw a paid answer away.
    if not earlier or not earlier.in_flight or _is_resumed(earlier, opening):
        try:
            work = await prepare()
        except ApiError as refusal:
            if not earlier and not isinstance(refusal, UnbilledError):
                return Answer(error=Failure.of(refusal))
            work = refusal
    lease = await services.slots.wait_for(claim)
    if isinstance(lease, RetryAfter):
        return lease
    running = services.spawn(_under_lease(services, claim, lease, work, wanted, retry, opening))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        if _only_lost_by_temporal():
            # The call is being paid for, so it goes on, and the activity's next attempt collects the answer.
            services.spawn(_stop_unless(wanted, running))
        else:
            running.cancel()
        raise


def _is_resumed(mark: Mark, opening: int) -> bool:
    """Whether an earlier opening of the step has left the run unfinished, or failed."""
    return mark.opening < opening and not (mark.answer and mark.answer.is_a_success)


async def _under_lease(
    services: Services,
    claim: Claim,
    lease: Lease,
    work: Work | ApiError | None,
    wanted: Wanted,
    retry: RetryPolicy,
    opening: int,
) -> Outcome:
    db, tenant, key = services.db, claim.tenant, claim.subject
    try:
        if not await wanted():
            return _CANCELLED
        mark = await persistently(lambda: agent_runs.mark(db, tenant, key, lease.id, opening))
        if _is_resumed(mark, opening):
            resumed = (mark.progress or Progress()).resumed()
            mark = await persistently(lambda: agent_runs.reopen(db, tenant, key, lease.id, opening, resumed))
        if mark.answer or mark.opening > opening:
            return mark.answer or _CANCELLED
        result: Answer | Progress | None
        if mark.holder != lease.id:
            result = Answer(error=_interruption(mark))
        elif work:
            result = await _attempt(services, claim, work, mark, wanted, retry)
        else:
            result = None  # The earlier holder stopped between two calls while this attempt waited for the lease.
        if result is None:
            if mark.progress and not work:
                waiting = mark.progress
                await persistently(lambda: agent_runs.pause(db, tenant, key, lease.id, waiting))
            calls = work.gates.to_ask if isinstance(work, Work) and work.gates else []
            return AwaitsApproval(calls) if calls else _ASK_AGAIN
        if isinstance(result, Progress):
            await persistently(lambda: agent_runs.pause(db, tenant, key, lease.id, result))
            return PausedRun(_seconds_left(result), result)
        memory = work.memory if isinstance(work, Work) and not result.error else None
        task, notes = (memory.task_id, memory.written) if memory else ("", {})
        stored = await persistently(lambda: agent_runs.settle(db, tenant, key, mark.holder, result, task, notes))
        return stored or _ASK_AGAIN
    finally:
        # Nobody needs to wait for this: whoever wants the same key next finds the answer first.
        services.slots.release(lease)


def _interruption(mark: Mark) -> Failure:
    if running := next((call for call in mark.tool_calls if call.outcome == "running"), None):
        message = f'the run was interrupted after the tool "{running.tool}" was called, which may or may not have acted'
        return Failure(code=INTERRUPTED.code, message=message)
    return INTERRUPTED


async def _attempt(
    services: Services, claim: Claim, work: Work | ApiError, mark: Mark, wanted: Wanted, retry: RetryPolicy
) -> Answer | Progress | None:
    """None if the run has stopped between two calls, with its progress stored."""
    before = mark.progress
    if isinstance(work, ApiError):
        return _after_failure(work, before, before or Progress(), retry)

    async def may_act() -> bool:
        return await wanted() and await work.may_act()

    run, notes = work.run, work.memory.written if work.memory else {}
    run.resumable = True
    run.supervisor = checkpoints = Checkpoints(services.db, claim, mark, run, notes, work.gates, may_act)
    record, replies = services.metrics.recorder(claim.tenant), run.replies()
    try:
        await tracing.as_agent(claim.agent, AgentRuntime(work.model, record, work.meter).run)(run)
    except RunSuspended:
        return None
    except UnbilledError as error:
        result = _after_failure(error, before if run.replies() == replies else None, checkpoints.progress(), retry)
        if isinstance(result, Answer):
            record(run, "failure", run.seconds)
        return result
    except ApiError as refusal:
        return Answer(error=Failure.of(refusal))
    return Answer(output=run.output)


def _after_failure(error: ApiError, before: Progress | None, now: Progress, retry: RetryPolicy) -> Answer | Progress:
    """The progress to store if the run is to try again, or else its final error."""
    failures, waited = (before.failures + 1, before.waited_seconds) if before else (1, 0.0)
    if not isinstance(error, UnbilledError):
        return Answer(error=Failure.of(error))
    pause = retry.pause(failures, secrets.token_hex(4), error.asked_seconds)
    if pause is None or (retry is DEFAULT_RETRY and waited >= LONGEST_WAIT_SECONDS):
        return Answer(error=Failure(code=error.code, message=f"{error.message}; it was tried {failures} times"))
    if error.asked_seconds > LONGEST_WAIT_SECONDS:
        message = f"{error.message}; it asked for a wait of {error.asked_seconds:.0f} s, which is too long"
        return Answer(error=Failure(code=error.code, message=message))
    wait = {"failures": failures, "waited_seconds": waited + pause, "retry_at": clock.now() + timedelta(seconds=pause)}
    return now.model_copy(update=wait | {"error": Failure.of(error)})


def _seconds_left(progress: Progress) -> float:
    return max(0, (progress.retry_at - clock.now()).total_seconds()) if progress.retry_at else 0


def _only_lost_by_temporal() -> bool:
    """As when heartbeats did not get through: nobody asked for the activity to stop."""
    details = activity.cancellation_details() if activity.in_activity() else None
    return details is not None and not details.cancel_requested


async def _stop_unless(wanted: Wanted, running: asyncio.Task[Outcome]) -> None:
    if not await persistently(wanted):
        running.cancel()
