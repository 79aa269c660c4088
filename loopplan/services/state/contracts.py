"""Publishing an agent's state contract: what applying it would change, and applying it."""

from collections.abc import Iterator
from typing import Any, Literal

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Model
from loopplan.model import paths
from loopplan.model.access import Caller
from loopplan.model.agents import Agent, Skill, StateContract
from loopplan.model.state import Subscriber, Subscription
from loopplan.services.container import Services
from loopplan.services.directory import operations
from loopplan.services.state import results
from loopplan.store import audit_log, directory, subscriptions
from loopplan.store.database import Transaction


class ContractChange(Model):
    path: str
    before: Any
    after: Any


class Overlap(Subscriber):
    pattern: str


class ContractPlan(Model):
    agent_id: str
    action: Literal["create", "update", "remove", "unchanged", "none"]
    changes: list[ContractChange]
    overlaps: list[Overlap]
    """The other subscriptions that some write would wake together with this one."""
    warnings: list[str]
    applied: bool = False


async def applied(services: Services, tenant: str, agent_id: str) -> StateContract | None:
    subscription = await subscriptions.get(services.db, tenant, Subscriber(kind="agent", id=agent_id))
    return await services.snapshots.read(StateContract, subscription.snapshot) if subscription else None


async def in_force(services: Services, tenant: str, agent: Agent) -> StateContract | None:
    """The contract that a request is written by: the one that its wake will check it against, if there is one."""
    return await applied(services, tenant, agent.id) or agent.state_contract


async def plan(services: Services, caller: Caller, agent_id: str) -> ContractPlan:
    return await _plan(services, caller.tenant, await operations.read(services, caller, Agent, agent_id))


async def apply(services: Services, caller: Caller, agent_id: str) -> ContractPlan:
    caller.require("admin")
    db, tenant, subscriber = services.db, caller.tenant, Subscriber(kind="agent", id=agent_id)
    agent = await operations.read(services, caller, Agent, agent_id)
    planned = await _plan(services, tenant, agent)
    if planned.action == "none":
        raise ApiError(422, "contract.missing", f'the agent "{agent_id}" has no `stateContract`')

    async def work(tx: Transaction) -> None:
        if contract := agent.state_contract:
            body = contract.model_dump_json()
            subscription = Subscription(
                subscriber=subscriber,
                pattern=contract.trigger.pattern,
                when=contract.trigger.when,
                mode=contract.delivery.mode,
                snapshot=subscriptions.snapshot_name(tenant, body),
            )
            await subscriptions.put(db, tx, tenant, subscription, body)
        else:
            await subscriptions.remove(db, tx, tenant, subscriber)
        kind = "contract.applied" if contract else "contract.removed"
        await audit_log.record(db, tx, caller, kind, agent_id, planned.model_dump(mode="json", include={"changes"}))

    if planned.action != "unchanged":
        await db.transact(work)
    return planned.model_copy(update={"applied": True})


async def _plan(services: Services, tenant: str, agent: Agent) -> ContractPlan:
    before, after = await applied(services, tenant, agent.id), agent.state_contract
    sides = [found.model_dump(mode="json", exclude_none=True) if found else {} for found in (before, after)]
    changes = list(_changes("", *sides))
    if after is None:
        return ContractPlan(
            agent_id=agent.id, action="remove" if before else "none", changes=changes, overlaps=[], warnings=[]
        )
    await _check(services, tenant, agent, after)
    overlaps = [
        Overlap(kind=other.subscriber.kind, id=other.subscriber.id, pattern=other.pattern)
        for other in await services.matcher.subscriptions(tenant)
        if other.subscriber != Subscriber(kind="agent", id=agent.id)
        and paths.overlap(other.pattern, after.trigger.pattern)
    ]
    return ContractPlan(
        agent_id=agent.id,
        action="create" if before is None else "update" if changes else "unchanged",
        changes=changes,
        overlaps=overlaps,
        warnings=list(_warnings(agent, after)),
    )


async def _check(services: Services, tenant: str, agent: Agent, contract: StateContract) -> None:
    await results.check_references(services, tenant, agent, contract.delivery.plan, "contract.invalid")
    pattern, given = contract.trigger.pattern, {"agentId", "eventId", "requestId"}
    if paths.overlap(pattern, "/tasks/*/**"):
        given.add("taskId")
    if paths.overlap(pattern, paths.as_pattern(contract.input.path)):
        given.update(paths.placeholders(contract.input.path))
    if unknown := [name for name in paths.placeholders(contract.output.path) if name not in given]:
        message = f"output.path: no write that matches {pattern} gives {{{unknown[0]}}} a value"
        raise ApiError(422, "contract.invalid", message)
    if contract.delivery.mode == "local-skill":
        found = {skill.id for skill in await directory.named(services.db, tenant, agent.skill_ids, [Skill])}
        if missing := [name for name in agent.skill_ids if name not in found]:
            raise ApiError(422, "contract.invalid", f'skillIds: there is no skill "{missing[0]}"')


def _warnings(agent: Agent, contract: StateContract) -> Iterator[str]:
    pattern = contract.trigger.pattern
    if agent.status != "active":
        yield "the agent is inactive, so nothing wakes it"
    if not paths.overlap(pattern, paths.as_pattern(contract.input.path)):
        yield "the pattern does not match the input path, so a request from a dialogue will not wake the agent"
    if paths.overlap(pattern, paths.as_pattern(contract.output.path)):
        yield "the pattern matches the output path, so the agent's own result can wake it again"


def _changes(path: str, before: Any, after: Any) -> Iterator[ContractChange]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key in before and key in after:
                yield from _changes(f"{path}{key}.", before[key], after[key])
            else:
                yield ContractChange(path=path + key, before=before.get(key), after=after.get(key))
    elif jsontext.digest(before) != jsontext.digest(after):
        yield ContractChange(path=path.removesuffix("."), before=before, after=after)
