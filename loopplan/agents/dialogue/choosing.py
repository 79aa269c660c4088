"""What someone can chat with: the tenant's agents, and the sessions that they have open."""

from loopplan.agents.dialogue.records import Session
from loopplan.agents.profiles import Agent
from loopplan.directory import operations
from loopplan.directory.access import Caller
from loopplan.platform import Platform
from loopplan.shapes import Page
from loopplan.store import dialogues

_SESSIONS_LISTED = 20


async def partners(platform: Platform, caller: Caller, cursor: str | None, limit: int) -> Page[Agent]:
    """A guest does not see the directory, and is told an agent's id by whoever invites them."""
    if caller.role == "guest":
        return Page(items=[])
    found = await operations.page(platform, caller, Agent, cursor, limit)
    active = [agent for agent in found.items if agent.status == "active"]
    return Page(
        items=[agent for agent in active if agent.reached_by == "facade" or agent.dialogue_url], next=found.next
    )


async def own_active_sessions(platform: Platform, caller: Caller) -> list[Session]:
    caller.require("member", "guest")
    return await dialogues.latest_active(platform.db, caller.tenant, caller.actor, _SESSIONS_LISTED)
