"""Whether an agent is a facade that can run, and giving it one task, for a wake or a plan's step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loopplan.agents import prompts
from loopplan.agents.envelope import envelope_schema, read_envelope, read_fields, read_text
from loopplan.agents.providers import Provider
from loopplan.agents.runtime import Run
from loopplan.agents.slots import RetryAfter
from loopplan.base import jsontext
from loopplan.base.errors import ApiError, not_found
from loopplan.base.retries import DEFAULT_RETRY, RetryPolicy
from loopplan.base.shapes import JsonObject
from loopplan.language.fields import Fields, json_schema
from loopplan.model.agents import Agent, Skill
from loopplan.model.jobs import JobResult
from loopplan.model.runs import StepRecord, agent_run_key
from loopplan.model.usage import Spender
from loopplan.services.container import Services
from loopplan.services.facades import tools
from loopplan.services.facades.at_most_once import AwaitsApproval, Outcome, PausedRun, Wanted, Work, always, run_once
from loopplan.services.facades.gates import Gates
from loopplan.services.facades.tools import Memory
from loopplan.services.state import contracts
from loopplan.services.usage.meter import UsageMeter
from loopplan.store import directory, runs
from loopplan.store.leases import Claim


@dataclass(frozen=True, slots=True)
class Facade:
    agent: Agent
    skills: list[Skill]
    model: Provider

    @property
    def persona(self) -> str:
        return prompts.persona(self.agent, self.skills)


async def active_agent(services: Services, tenant: str, agent_id: str) -> Agent:
    agent = await directory.get(services.db, tenant, Agent, agent_id)
    if agent is None:
        raise not_found("agent", agent_id)
    if agent.status != "active":
        raise ApiError(409, "agent.inactive", f'the agent "{agent_id}" is inactive')
    return agent


async def admit(services: Services, tenant: str, agent: Agent, skill_ids: Sequence[str] | None = None) -> Facade:
    skills = await skills_of(services, tenant, agent, skill_ids)
    return Facade(agent, skills, await services.models.get(agent.model))


async def skills_of(
    services: Services, tenant: str, agent: Agent, skill_ids: Sequence[str] | None = None
) -> list[Skill]:
    """A facade's skills. Refuses any other agent, and a facade that lacks one."""
    if agent.reached_by != "facade":
        raise ApiError(409, "agent.not_facade", f'"{agent.id}" is an outside agent, so loopplan does not run it')
    names = agent.skill_ids if skill_ids is None else skill_ids
    found = {skill.id: skill for skill in await directory.named(services.db, tenant, names, [Skill])} if names else {}
    if missing := [name for name in names if name not in found]:
        raise ApiError(409, "agent.skill_missing", f'the agent "{agent.id}" needs the skill "{missing[0]}"; add it')
    return [found[name] for name in names]


@dataclass(frozen=True, kw_only=True)
class FacadeTask:
    key: str
    """The same key never calls the model again."""
    tenant: str
    agent_id: str
    input: Any
    task_id: str | None = None
    skill_ids: Sequence[str] | None = None
    """In place of the profile's."""
    envelope_schema: JsonObject | None = None
    data_fields: Fields | None = None
    """What the envelope's `data` must hold, in place of the first skill's `output_schema`."""
    structured: bool = True
    """If not, the output is `{text}` and no envelope."""
    run_id: str | None = None
    """For a plan's step. A wake has none, and takes its delivery mode from its own snapshot of the contract."""
    plan: str | None = None
    step_id: str | None = None
    may_act: Wanted = always
    retry: RetryPolicy = DEFAULT_RETRY
    step: StepRecord | None = None
    """Only a plan's step can be resumed, or wait for an approval."""


async def run_facade(services: Services, assignment: FacadeTask, wanted: Wanted = always) -> Outcome:
    tenant, task_id, step = assignment.tenant, assignment.task_id, assignment.step

    async def prepare() -> Work:
        agent = await active_agent(services, tenant, assignment.agent_id)
        contract = await contracts.in_force(services, tenant, agent) if assignment.run_id else None
        if contract and contract.delivery.mode == "intake-only":
            raise ApiError(409, "agent.intake", f'"{agent.id}" is intake-only, so it does no work for a plan')
        facade = await admit(services, tenant, agent, assignment.skill_ids)
        memory = Memory(task_id) if task_id else None
        run, gates = _run(facade, assignment), Gates(services.db, step, agent) if step else None
        if facade.model.takes_tools:
            can_wait = bool(step and agent.tool_approvals and await runs.keeps_records(services.db, step.run_id))
            run.tools = await tools.whitelisted(services, tenant, agent, task_id, memory, can_wait=can_wait)
        spender = Spender(tenant, agent.id, assignment.plan, assignment.run_id, assignment.step_id)
        return Work(facade.model, UsageMeter(services, facade.model, spender), run, memory, assignment.may_act, gates)

    return await run_once(
        services,
        Claim(tenant, assignment.agent_id, assignment.key, True, assignment.run_id),
        prepare,
        wanted,
        assignment.retry,
        step.opening if step else 1,
    )


def _run(facade: Facade, assignment: FacadeTask) -> Run:
    work = prompts.user(jsontext.dumps(assignment.input))
    if not assignment.structured:
        return Run([prompts.system(facade.persona, prompts.INPUT_IS_DATA), work], facade.agent.budget, read=read_text)
    fields = assignment.data_fields
    of_skill = facade.skills[0].output_schema if facade.skills and fields is None else None

    def read(text: str) -> JsonObject:
        envelope = read_envelope(text, of_skill, assignment.envelope_schema)
        if fields is not None and envelope["status"] == "ok":
            envelope["data"] = read_fields(fields, envelope.get("data", {}))
        return envelope

    schema = envelope_schema(of_skill if fields is None else json_schema(fields))
    rules = [prompts.INPUT_IS_DATA, prompts.answer_in_json(schema), prompts.ENVELOPE]
    if assignment.envelope_schema:
        rules.append(f"The object must also satisfy: {jsontext.dumps(assignment.envelope_schema)}")
    return Run([prompts.system(facade.persona, *rules), work], facade.agent.budget, schema=schema, read=read)


def job_result(result: Outcome) -> JobResult:
    if isinstance(result, AwaitsApproval):
        return JobResult(gated_calls=result.calls)
    if isinstance(result, PausedRun):
        progress = result.progress
        return JobResult(error=progress.error, retryable=True, retry_after=result.seconds, failures=progress.failures)
    if isinstance(result, RetryAfter):
        return JobResult(again_after=result.seconds)
    return JobResult(output=result.output, error=result.error)


def call_key(step: StepRecord) -> str:
    """The key under which the step's model call is made at most once."""
    return agent_run_key(step.run_id, step.step_id, step.revision)
