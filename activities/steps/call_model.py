"""`call_model`"""

from loopplan.agents import prompts
from loopplan.agents.envelope import find_object, read_fields, read_text
from loopplan.agents.runtime import Run
from loopplan.base.shapes import JsonObject
from loopplan.language.fields import json_schema
from loopplan.language.steps.base import policy_or_default
from loopplan.language.steps.call_model import ModelRequest
from loopplan.model.agents import Budget
from loopplan.model.jobs import JobResult
from loopplan.services.facades.at_most_once import Work, run_once
from loopplan.services.facades.tasks import call_key, job_result
from loopplan.services.runs.attempts import Attempt
from loopplan.store.leases import Claim


async def perform(attempt: Attempt, request: ModelRequest) -> JobResult:
    services, step = attempt.services, attempt.step

    async def prepare() -> Work:
        model, question = await services.models.get(request.model), prompts.user(request.prompt)
        # The node has no budget to set, so the deadline leaves room for a model that reasons at length.
        budget = Budget(max_steps=1, deadline_ms=300_000)
        if not (fields := request.output):
            return Work(model, Run([question], budget, read=read_text))

        def read(text: str) -> JsonObject:
            return {"text": text} | read_fields(fields, find_object(text))

        schema = json_schema(fields)
        messages = [prompts.system(prompts.answer_in_json(schema)), question]
        return Work(model, Run(messages, budget, schema=schema, read=read))

    # The call has a mark of its own, made once it has a slot, so that waiting for one is safe to repeat.
    await attempt.begin()
    claim = Claim(step.tenant, None, call_key(step), background=True, run_id=step.run_id)
    return job_result(await run_once(services, claim, prepare, attempt.is_wanted, policy_or_default(request.retry)))
