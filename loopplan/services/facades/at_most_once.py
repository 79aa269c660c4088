"""Runs the runtime at most once for a key, however often the activity around it is repeated.

The order is: lease, `started` mark, model, answer. A repeat that finds no mark runs, and one that finds an answer
returns it. The lease is on the key, so a repeat can find a bare mark only once the mark's maker has gone.

A failure that cost nothing pauses the run. Its progress is stored with the mark, the mark and the lease are given up,
and the workflow waits on a timer. The next attempt takes the mark over and goes on with the call that failed, so no
paid call and no tool call is repeated.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from temporalio import activity

from loopplan.agents.calls import CallMeter, ChatModel, UnbilledError
from loopplan.agents.runtime import AgentRuntime, Run, Tool
from loopplan.agents.slots import Lease, RetryAfter
from loopplan.base import clock, jsontext, limits, tracing
from loopplan.base.errors import ApiError
from loopplan.base.retries import DEFAULT_RETRY, RetryPolicy
from loopplan.base.shapes import Failure, JsonObject
from loopplan.infra.outages import persistently
from loopplan.model.usage import BudgetRefusal
from loopplan.services.container import Services
from loopplan.services.facades.tools import Memory
from loopplan.store import agent_runs
from loopplan.store.agent_runs import Answer, Progress
from loopplan.store.leases import Claim

Wanted = Callable[[], Awaitable[bool]]
"""Whether anyone still waits for the answer."""

LONGEST_WAIT_SECONDS = 600
"""The most that the default policy waits for one call, and the longest wait that a provider may ask for."""
INTERRUPTED = Failure(
    code="agent.interrupted",
    message="the run was interrupted after the model was called; the call may have been billed, so it is not repeated",
)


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


@dataclass(frozen=True, slots=True)
class PausedRun(RetryAfter):
    """The run waits because of a failure that cost nothing."""

    progress: Progress


async def run_once(
    services: Services, claim: Claim, prepare: Callable[[], Awaitable[Work]], wanted: Wanted, retry: RetryPolicy
) -> Answer | RetryAfter:
    """The key is the claim's subject. Raises only StoreError, after which asking again is safe."""
    if (earlier := await agent_runs.get(services.db, claim.tenant, claim.subject)) and earlier.answer:
        return earlier.answer
    if earlier and earlier.paused and (seconds := _retry(earlier.paused).seconds) > 0:
        return RetryAfter(seconds)
    work: Work | ApiError | None = None
    # While a mark is held there is only its answer to collect, and a refusal now would throw a paid answer away.
    if not earlier or earlier.paused:
        try:
            work = await prepare()
        except ApiError as refusal:
            if not earlier and not isinstance(refusal, UnbilledError):
                return Answer(error=Failure.of(refusal))
            work = refusal
    lease = await services.slots.wait_for(claim)
    if isinstance(lease, RetryAfter):
        return lease
    running = services.spawn(_under_lease(services, claim, lease, work, wanted, retry))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        if _only_lost_by_temporal():
            # The call is being paid for, so it goes on, and the activity's next attempt collects the answer.
            services.spawn(_stop_unless(wanted, running))
        else:
            running.cancel()
        raise


async def _under_lease(
    services: Services, claim: Claim, lease: Lease, work: Work | ApiError | None, wanted: Wanted, retry: RetryPolicy
) -> Answer | RetryAfter:
    db, tenant, key = services.db, claim.tenant, claim.subject
    try:
        if not await wanted():
            return Answer(error=Failure(code="agent.cancelled", message="nothing waits for this run any more"))
        mark = await persistently(lambda: agent_runs.mark(db, tenant, key, lease.id))
        if mark.answer:
            return mark.answer
        result: Answer | Progress
        if mark.holder == lease.id and work:
            result = await _attempt(services, claim, work, mark.progress, retry)
        elif mark.holder == lease.id and mark.progress:
            result = mark.progress  # The earlier holder paused while this attempt waited for the lease.
        else:
            result = Answer(error=INTERRUPTED)
        if isinstance(result, Progress):
            await persistently(lambda: agent_runs.pause(db, tenant, key, lease.id, result))
            return _retry(result) if result.failures else Answer(error=result.error)
        memory = work.memory if isinstance(work, Work) and not result.error else None
        task, notes = (memory.task_id, memory.written) if memory else ("", {})
        return await persistently(lambda: agent_runs.settle(db, tenant, key, result, task, notes))
    finally:
        # Nobody needs to wait for this: whoever wants the same key next finds the answer first.
        services.slots.release(lease)


async def _attempt(
    services: Services, claim: Claim, work: Work | ApiError, before: Progress | None, retry: RetryPolicy
) -> Answer | Progress:
    if isinstance(work, ApiError):
        return _after_failure(work, before, {}, retry)
    run, notes = work.run, work.memory.written if work.memory else {}
    run.resumable = True
    run.tools = [_recorded(services, claim, work, tool) if tool.external else tool for tool in run.tools]
    if before and before.transcript:
        # The prompt is restored too, because the profile may have changed and signed reasoning depends on it.
        run.messages, run.transcript = before.messages, list(before.transcript)
        run.tokens, run.seconds = before.tokens, before.seconds
        notes.update(before.notes)
    record = services.metrics.recorder(claim.tenant)
    try:
        await tracing.as_agent(claim.agent, AgentRuntime(work.model, record, work.meter).run)(run)
    except (UnbilledError, BudgetRefusal) as error:
        state = {"messages": run.messages, "transcript": run.transcript, "tokens": run.tokens, "seconds": run.seconds}
        same_call = before if before and len(before.transcript) == len(run.transcript) else None
        state = state | {"notes": notes} if run.transcript else {}
        if isinstance(error, BudgetRefusal):
            return _stopped_by_budget(error, state)
        result = _after_failure(error, same_call, state, retry)
        if isinstance(result, Answer):
            record(run, "failure", run.seconds)
        return result
    except ApiError as refusal:
        return Answer(error=Failure.of(refusal))
    return Answer(output=run.output)


def _stopped_by_budget(error: BudgetRefusal, state: JsonObject) -> Answer | Progress:
    """The step fails, but no answer is stored: asked again under a larger budget, the run goes on from this call."""
    if jsontext.size(state) > limits.RUN_BYTES:
        return Answer(error=Failure.of(error))
    no_wait = {"failures": 0, "waited_seconds": 0, "retry_at": clock.now()}
    return Progress.model_validate(state | no_wait | {"error": Failure.of(error)})


def _after_failure(
    error: ApiError, before: Progress | None, state: JsonObject, retry: RetryPolicy
) -> Answer | Progress:
    """The progress to store if the run is to try again, or else its final error."""
    failures, waited = (before.failures + 1, before.waited_seconds) if before else (1, 0.0)
    if not isinstance(error, UnbilledError) or jsontext.size(state) > limits.RUN_BYTES:
        return Answer(error=Failure.of(error))
    pause = retry.pause(failures, secrets.token_hex(4), error.asked_seconds)
    if pause is None or (retry is DEFAULT_RETRY and waited >= LONGEST_WAIT_SECONDS):
        return Answer(error=Failure(code=error.code, message=f"{error.message}; it was tried {failures} times"))
    if error.asked_seconds > LONGEST_WAIT_SECONDS:
        message = f"{error.message}; it asked for a wait of {error.asked_seconds:.0f} s, which is too long"
        return Answer(error=Failure(code=error.code, message=message))
    wait = {"failures": failures, "waited_seconds": waited + pause, "retry_at": clock.now() + timedelta(seconds=pause)}
    return Progress.model_validate(dict(before or {}) | state | wait | {"error": Failure.of(error)})


def _retry(progress: Progress) -> PausedRun:
    return PausedRun(max(0, (progress.retry_at - clock.now()).total_seconds()), progress)


def _recorded(services: Services, claim: Claim, work: Work, tool: Tool) -> Tool:
    """The record comes first, so that a rerun knows that the tool may have acted even if this worker dies."""

    async def call(arguments: JsonObject) -> Any:
        if not await persistently(work.may_act):
            raise ValueError("this work has been cancelled, so the tool was not called")
        await persistently(lambda: agent_runs.note_tool_call(services.db, claim.tenant, claim.subject))
        return await tool.call(arguments)

    return replace(tool, call=call)


def _only_lost_by_temporal() -> bool:
    """As when heartbeats did not get through: nobody asked for the activity to stop."""
    details = activity.cancellation_details() if activity.in_activity() else None
    return details is not None and not details.cancel_requested


async def _stop_unless(wanted: Wanted, running: asyncio.Task[Answer | RetryAfter]) -> None:
    if not await persistently(wanted):
        running.cancel()
