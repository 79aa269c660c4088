"""Publishing, reading and removing state rules. They are for admins, because a pattern can itself be telling."""

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Page
from loopplan.model.access import Caller
from loopplan.model.state_rules import StateRule
from loopplan.services.container import Services
from loopplan.services.directory import operations
from loopplan.store import directory, subscriptions
from loopplan.store.database import Transaction

MOST_RULES = 200
"""Each is tried on every path that someone reads or writes."""


async def put(services: Services, caller: Caller, name: str, written: StateRule) -> StateRule:
    db, tenant, rule = services.db, caller.tenant, operations.admitted(caller, name, written)

    async def work(tx: Transaction) -> None:
        # Two transactions cannot both raise the revision, so rules that tie cannot slip in together.
        await subscriptions.revise(db, tx, tenant)
        others = [other for other in await directory.every(db, tenant, StateRule, tx) if other.id != name]
        if tie := rule.tie_among(others):
            raise ApiError(409, "state.rule_tie", tie)
        if len(others) >= MOST_RULES:
            raise ApiError(422, "limit.state_rules", f"a tenant may have at most {MOST_RULES} state rules")
        await directory.put(db, tx, caller, rule)

    await db.transact(work)
    return rule


async def read(services: Services, caller: Caller, name: str) -> StateRule:
    caller.require("admin")
    return await operations.read(services, caller, StateRule, name)


async def page(services: Services, caller: Caller, cursor: str | None, limit: int) -> Page[StateRule]:
    caller.require("admin")
    return await operations.page(services, caller, StateRule, cursor, limit)


async def remove(services: Services, caller: Caller, name: str) -> StateRule:
    return await operations.remove(services, caller, StateRule, name)
