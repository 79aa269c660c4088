"""Changing a scope piece by piece. Its channels stay as they are, so nobody has to give their secrets again."""

from loopplan.base.errors import ApiError
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.directory import Member, Scope
from loopplan.services.container import Services
from loopplan.services.directory.keys import Holder
from loopplan.services.directory.operations import admitted, locked, storable
from loopplan.store import directory
from loopplan.store.database import Transaction


async def add(services: Services, caller: Caller, scope: Scope) -> None:
    new = storable(services, caller, scope.id, scope)

    async def work(tx: Transaction) -> None:
        if await directory.lock(services.db, tx, caller.tenant, Scope, new.id):
            raise ApiError(409, "scope.exists", f'there is already a scope "{new.id}"')
        await directory.put(services.db, tx, caller, new)

    await services.db.transact(work)


async def set_membership(services: Services, caller: Caller, scope_id: str, who: Holder, *, belongs: bool) -> None:
    caller.require("admin")
    field = f"{who.type}s"

    async def work(tx: Transaction) -> None:
        scope = await locked(services, tx, caller.tenant, Scope, scope_id)
        names = [name for name in getattr(scope, field) if name != who.id]
        if belongs:
            await locked(services, tx, caller.tenant, Member if who.type == "member" else Agent, who.id)
            names.append(who.id)
        changed = admitted(caller, scope_id, scope.model_copy(update={field: names}))
        await directory.put(services.db, tx, caller, changed)

    await services.db.transact(work)
