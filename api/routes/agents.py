"""Agents and skills."""

from api.dependencies import AppServices, CurrentCaller, new_router
from api.listed import add_readers
from loopplan.base.shapes import JsonObject, Name
from loopplan.model.agents import Agent, Skill
from loopplan.services.directory import operations

router = new_router("agents")
add_readers(router, Agent)
add_readers(router, Skill)


@router.put("/agents/{id}")
async def put_agent(services: AppServices, caller: CurrentCaller, id: Name, agent: Agent) -> JsonObject:
    return (await operations.put(services, caller, id, agent)).shown()


@router.put("/skills/{id}")
async def put_skill(services: AppServices, caller: CurrentCaller, id: Name, skill: Skill) -> JsonObject:
    return (await operations.put(services, caller, id, skill)).shown()
