"""The agents that someone can chat with, and what they are called."""

from collections.abc import Collection

from loopplan.base.shapes import Page
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.services.container import Services
from loopplan.services.directory import operations
from loopplan.store import directory


async def page(services: Services, caller: Caller, cursor: str | None, limit: int) -> Page[Agent]:
    """A guest does not see the directory, and is told an agent's id by whoever invites them."""
    if caller.role == "guest":
        return Page(items=[])
    found = await operations.page(services, caller, Agent, cursor, limit)
    active = [agent for agent in found.items if agent.status == "active"]
    return Page(
        items=[agent for agent in active if agent.reached_by == "facade" or agent.dialogue_url], next=found.next
    )


async def names(services: Services, tenant: str, agent_ids: Collection[str]) -> dict[str, str]:
    """An agent that has no name goes by its id."""
    agents = await directory.named(services.db, tenant, agent_ids, [Agent]) if agent_ids else []
    return {name: name for name in agent_ids} | {agent.id: agent.name for agent in agents if agent.name}
