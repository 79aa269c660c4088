"""Whether an agent is a facade that the platform can run, and what running it takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopplan.agents import prompts
from loopplan.agents.providers import Provider
from loopplan.base.errors import ApiError, not_found
from loopplan.model.agents import Agent, Skill
from loopplan.services.container import Services
from loopplan.store import directory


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
