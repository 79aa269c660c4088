"""`call_model`. A call that may have been billed is never repeated."""

from contextlib import ExitStack

from loopplan.agents import prompts
from loopplan.agents.calls import UnbilledError
from loopplan.agents.envelope import find_object, read_fields, read_text
from loopplan.agents.runtime import AgentRuntime, Run
from loopplan.agents.slots import RetryAfter
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure, JsonObject
from loopplan.language.fields import json_schema
from loopplan.language.steps.base import policy_or_default
from loopplan.language.steps.call_model import ModelRequest
from loopplan.model.agents import Budget
from loopplan.model.jobs import JobResult
from loopplan.model.usage import Spender
from loopplan.services.facades.at_most_once import INTERRUPTED, LONGEST_WAIT_SECONDS
from loopplan.services.facades.tasks import call_key, job_result
from loopplan.services.runs.attempts import Attempt
from loopplan.services.usage.meter import UsageMeter
from loopplan.store import agent_runs
from loopplan.store.leases import Claim

# The node has no budget to set, so the deadline leaves room for a model that reasons at length.
_BUDGET = Budget(max_steps=1, deadline_ms=300_000)


async def perform(attempt: Attempt, request: ModelRequest) -> JobResult:
    services, step, run = attempt.services, attempt.step, _run(request)
    # Release 0.1.0 marked the call where it marks an agent's run.
    if (earlier := await agent_runs.get(services.db, step.tenant, call_key(step))) and not earlier.paused:
        return job_result(earlier.answer) if earlier.answer else JobResult(error=INTERRUPTED)
    lease = await services.slots.wait_for(Claim(step.tenant, None, "", background=True, run_id=step.run_id))
    if isinstance(lease, RetryAfter):
        return job_result(lease)
    record, slot = services.metrics.recorder(step.tenant), ExitStack()
    slot.callback(services.slots.release, lease)
    try:
        model = await services.models.get(request.model)
        spender = Spender(step.tenant, None, step.plan, step.run_id, step.step_id)
        meter = UsageMeter(services, model, spender, free_slot=slot.close)
        # Before the mark, so that a call which a budget refuses can never be taken for one that was billed.
        await meter.admit()
        await attempt.begin(if_interrupted=INTERRUPTED)
        await AgentRuntime(model, record, meter).run(run)
    except UnbilledError as error:
        has_more = attempt.job.attempt < policy_or_default(request.retry).max_attempts
        if not (retryable := has_more and error.asked_seconds <= LONGEST_WAIT_SECONDS):
            record(run, "failure", run.seconds)
        return JobResult(error=Failure.of(error), retryable=retryable, retry_after=error.asked_seconds)
    except ApiError as error:
        return JobResult(error=Failure.of(error))
    finally:
        slot.close()
    return JobResult(output=run.output)


def _run(request: ModelRequest) -> Run:
    question = prompts.user(request.prompt)
    if not (fields := request.output):
        return Run([question], _BUDGET, read=read_text, resumable=True)

    def read(text: str) -> JsonObject:
        return {"text": text} | read_fields(fields, find_object(text))

    schema = json_schema(fields)
    return Run(
        [prompts.system(prompts.answer_in_json(schema)), question], _BUDGET, schema=schema, read=read, resumable=True
    )
