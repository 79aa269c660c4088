"""Validating, publishing and reading plans."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property

from loopplan.base import limits
from loopplan.base.errors import ApiError, not_found
from loopplan.base.lru_cache import LruCache
from loopplan.base.shapes import Model, Page
from loopplan.language.compiler import Compiled, compile_plan, warn_of_unknown_names
from loopplan.language.diagnostics import Diagnostic
from loopplan.language.document import Audience, PlanBudget, Starters
from loopplan.language.fields import Fields
from loopplan.language.plan import Callee, Plan
from loopplan.language.signatures import Signatures
from loopplan.language.source import read_one
from loopplan.language.steps.call_plan import CallPlan
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.calendars import Calendar
from loopplan.model.connections import Connection
from loopplan.model.directory import Listed, Member, Scope
from loopplan.services.container import Services
from loopplan.store import directory, plans
from loopplan.store.plans import VersionSummary

_NAMED: list[type[Listed]] = [Member, Scope, Agent, Connection, Calendar]


class PlanView(VersionSummary):
    input: Fields
    output: Fields
    startable_by: Starters | None = None
    visible_to: Audience | None = None
    budget: PlanBudget | None = None
    source: str


class PinnedCaller(Model):
    plan: str
    version: int
    """Of the plan that it calls."""


class Publication(VersionSummary):
    warnings: list[Diagnostic]
    pinned_by: list[PinnedCaller]
    """The plans whose current versions still call another version of this one."""


@dataclass(frozen=True)
class Published:
    record: plans.VersionRecord
    plan: Plan

    @cached_property
    def signatures(self) -> Signatures:
        return self.plan.signatures()


class PlanCache:
    """Published versions. They never change, so the recently used ones are kept parsed."""

    def __init__(self, services: Services) -> None:
        self._db = services.db
        self._recent = LruCache[tuple[str, str, int], Published](limits.CACHED_PLAN_BYTES)

    async def find(self, tenant: str, name: str, version: int | None = None) -> Published | None:
        """With no version, the current one, whose record says whether the plan is retired."""
        head = None if version else await plans.current(self._db, tenant, name)
        if not (version := head.version if head else version):
            return None
        key = tenant, name, version
        if not (found := self._recent.get(key)):
            if not (record := await plans.get(self._db, *key)):
                return None
            found = Published(record, Plan.load(record.compiled))
        self._recent.keep(key, found, len(found.record.compiled))
        if head and head.retired_at:
            return Published(found.record.model_copy(update={"retired_at": head.retired_at}), found.plan)
        return found

    async def get(self, tenant: str, name: str, version: int | None = None) -> Published:
        if found := await self.find(tenant, name, version):
            return found
        raise not_found(f"version {version} of a plan" if version else "plan", name)


async def validate(services: Services, caller: Caller, source: bytes) -> list[Diagnostic]:
    caller.require("member", "agent")
    return (await _compile(services, caller.tenant, source)).diagnostics


async def publish(services: Services, caller: Caller, name: str, source: bytes) -> Publication:
    caller.require("admin")
    compiled = await _compile(services, caller.tenant, source)
    if not compiled.plan:
        first = next(found for found in compiled.diagnostics if found.severity == "error")
        message = f"the plan has mistakes; the first is on line {first.line}: {first.message}"
        raise ApiError(422, "plan.invalid", message, [found.model_dump() for found in compiled.diagnostics])
    if compiled.name not in (None, name):
        raise ApiError(422, "plan.name_mismatch", f'the plan is named "{compiled.name}", but the URL has "{name}"')
    db, tenant = services.db, caller.tenant
    summary = await plans.publish(db, caller, name, compiled.plan, source.decode("utf-8-sig"))
    warnings = [*compiled.diagnostics, *await _unknown_names(services, tenant, compiled)]
    return Publication(**dict(summary), warnings=warnings, pinned_by=await _pinned_by(services, tenant, summary))


async def _unknown_names(services: Services, tenant: str, compiled: Compiled) -> list[Diagnostic]:
    if not (compiled.source and (used := compiled.names_used)):
        return []
    known: dict[str, set[str]] = {kind.kind_name().lower(): set() for kind in _NAMED}
    for document in await directory.named(services.db, tenant, {one.name for one in used}, _NAMED):
        known[document.kind.lower()].update(document.names())
    known["tool"] = {one.name for one in used if services.mcp_tools.serves(tenant, one.name.partition(".")[0])}
    # Only the names that the plan uses have been read, so there is nothing to suggest.
    places = replace(compiled.source, diagnostics=[])
    warn_of_unknown_names(places, used, known)
    return [warning.model_copy(update={"hint": None}) for warning in places.in_order()]


async def _pinned_by(services: Services, tenant: str, summary: VersionSummary) -> list[PinnedCaller]:
    found = []
    for name in await plans.possible_callers(services.db, tenant, summary.name) if summary.version > 1 else ():
        plan = (await services.plans.get(tenant, name)).plan
        pinned = {version for callee, version in plan.calls() if callee == summary.name} - {summary.version}
        found += [PinnedCaller(plan=name, version=version) for version in sorted(pinned)]
    return found


async def retire(services: Services, caller: Caller, name: str) -> VersionSummary:
    """No run of the plan starts until it is published again. Its open runs go on."""
    caller.require("admin")
    await plans.retire(services.db, caller, name)
    return VersionSummary(**dict((await read_published(services, caller, name)).record))


async def read_published(services: Services, caller: Caller, name: str, version: int | None = None) -> Published:
    caller.require("member")
    return await services.plans.get(caller.tenant, name, version)


async def read_plan(services: Services, caller: Caller, name: str, version: int | None = None) -> PlanView:
    found = await read_published(services, caller, name, version)
    plan = found.plan
    who = {"startable_by": plan.startable_by, "visible_to": plan.visible_to}
    return PlanView.model_validate(dict(found.record, input=plan.input, output=plan.output, budget=plan.budget, **who))


async def list_plans(services: Services, caller: Caller, cursor: str | None, limit: int) -> Page[VersionSummary]:
    caller.require("member")
    return await plans.page(services.db, caller.tenant, cursor, limit)


async def list_versions(
    services: Services, caller: Caller, name: str, cursor: str | None, limit: int
) -> Page[VersionSummary]:
    await read_published(services, caller, name)
    return await plans.versions(services.db, caller.tenant, name, cursor, limit)


async def _compile(services: Services, tenant: str, source: bytes) -> Compiled:
    """On a thread, because a large plan takes seconds. A tenant gets one thread, and so one plan's worth of memory."""
    loop = asyncio.get_running_loop()

    def find_callee(call: CallPlan) -> Callee | None:
        finding = services.plans.find(tenant, call.plan, call.version)
        found = asyncio.run_coroutine_threadsafe(finding, loop).result()
        return found.plan.as_callee(found.record.version) if found and not found.record.retired_at else None

    async def in_turn() -> Compiled:
        async with services.compiler_locks.take([tenant]):
            return await asyncio.to_thread(lambda: compile_plan(read_one(source), find_callee))

    # A thread cannot be stopped, so the lock is held to its end even if the request is cancelled.
    return await asyncio.shield(in_turn())
