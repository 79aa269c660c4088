"""Agents and skills."""

from api.listed import add_readers
from api.routing import TheCaller, ThePlatform, new_router
from loopplan.agents.profiles import Agent, Skill
from loopplan.directory import operations
from loopplan.shapes import JsonObject, Name

router = new_router("agents")
add_readers(router, Agent)
add_readers(router, Skill)


@router.put("/agents/{id}")
async def put_agent(platform: ThePlatform, caller: TheCaller, id: Name, agent: Agent) -> JsonObject:
    return (await operations.put(platform, caller, id, agent)).shown()


@router.put("/skills/{id}")
async def put_skill(platform: ThePlatform, caller: TheCaller, id: Name, skill: Skill) -> JsonObject:
    return (await operations.put(platform, caller, id, skill)).shown()
