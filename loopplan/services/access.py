"""Reads what `model/visibility.py` needs in order to decide, and answers what it hides with 404."""

import asyncio
from collections import defaultdict
from dataclasses import replace

from loopplan.base import clock
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Actor
from loopplan.model.access import Caller
from loopplan.model.approvers import Approver
from loopplan.model.directory import Member, Scope
from loopplan.model.runs import RunHead, StepRecord
from loopplan.model.state_rules import StateRule
from loopplan.model.visibility import Access, Level, Policy, VisibleRuns
from loopplan.services.container import Services
from loopplan.services.directory.operations import DirectoryCache
from loopplan.store import directory, plans, runs, steps
from loopplan.store.steps import InboxFilter


class Policies:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self.of_tenant = DirectoryCache(services, self._read).get

    async def _read(self, tenant: str) -> Policy:
        db = self._db
        visible_to, rules = await asyncio.gather(plans.audiences(db, tenant), directory.every(db, tenant, StateRule))
        audiences = [*visible_to.values(), *(one for rule in rules for one in (rule.readers, rule.writers) if one)]
        names = {name for audience in audiences for name in audience.scopes}
        scopes = await directory.named(db, tenant, names, [Scope]) if names else []
        return Policy(
            visible_to, rules, {scope.id: frozenset(scope.members) for scope in scopes}, await self._delegates(tenant)
        )

    async def _delegates(self, tenant: str) -> dict[str, Approver]:
        represented, now = defaultdict(list), clock.now()
        for member in await directory.with_delegates(self._db, tenant):
            if delegate := member.delegate_at(now):
                represented[delegate].append(member.id)
        found = await directory.named(self._db, tenant, represented, [Member]) if represented else []
        return {member.id: Approver(member, represented[member.id]) for member in found if member.id in represented}


async def approver_of(services: Services, caller: Caller) -> Approver:
    return (await services.policies.of_tenant(caller.tenant)).approver(caller.actor.id)


async def access_of(services: Services, caller: Caller) -> Access:
    # Nothing that a tenant declares limits an admin.
    return Access(caller, Policy() if caller.role == "admin" else await services.policies.of_tenant(caller.tenant))


async def runs_visible_at(services: Services, caller: Caller, run: RunHead) -> VisibleRuns:
    """For a read of one run. A delegate counts as asked in it for as long as they may decide one of its approvals."""
    access = await access_of(services, caller)
    approver = access.policy.approver(caller.actor.id)
    absent = [Actor(type="member", id=name) for name in approver.represented if name in run.asked]
    if absent and caller.role == "member" and not access.runs.level(run):
        found = await steps.inbox(services.db, caller.tenant, absent, InboxFilter(run_id=run.run_id), None, 10)
        if any(map(approver.may_decide, found.items)):
            return replace(access.runs, asked=frozenset(run.asked))
    return access.runs


async def find_run(services: Services, caller: Caller, run_id: str) -> tuple[RunHead, Level] | None:
    run = await runs.summary(services.db, caller.tenant, run_id)
    level = run and (await runs_visible_at(services, caller, run)).level(run)
    return (run, level) if run and level else None


async def visible_run(services: Services, caller: Caller, run_id: str) -> tuple[RunHead, Level]:
    if found := await find_run(services, caller, run_id):
        return found
    raise not_found("run", run_id)


async def may_know_of_run(services: Services, caller: Caller, run_id: str) -> bool:
    return await find_run(services, caller, run_id) is not None


async def may_know_of_step(services: Services, caller: Caller, step: StepRecord) -> bool:
    """Someone who was only asked to decide knows of the run, but not of other people's steps in it."""
    access = await access_of(services, caller)
    if access.is_own(step):
        return True
    run = await runs.summary(services.db, caller.tenant, step.run_id)
    return run is not None and access.reads_step(run, step)


async def duplicate(services: Services, caller: Caller, other: RunHead, relation: str) -> ApiError:
    """The refusal of a run because of another, which is named only to someone who may know of it."""
    if (await access_of(services, caller)).runs.level(other):
        message = f"{other.run_id} {relation}, and is {other.status}"
        return ApiError(409, "run.duplicate", message, {"runId": other.run_id})
    return ApiError(409, "run.duplicate", f"a run that you may not read {relation}")
