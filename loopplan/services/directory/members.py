"""Adding, changing and removing members, and their being away."""

from collections.abc import Iterable
from datetime import MAXYEAR

from loopplan.base import clock
from loopplan.base.errors import ApiError, forbidden
from loopplan.base.shapes import Actor
from loopplan.model.access import Caller
from loopplan.model.directory import Away, FormerMember, Member, Scope
from loopplan.services.container import Services
from loopplan.services.directory.operations import locked, storable
from loopplan.store import accounts, directory, keys, passes
from loopplan.store.database import Transaction


async def add(services: Services, caller: Caller, member: Member) -> Member:
    """Unlike `put`, it never replaces anyone."""
    if not member.id:
        raise _invalid("id: a new member needs one")
    new = storable(services, caller, member.id, member)

    async def work(tx: Transaction) -> Member:
        if await directory.lock(services.db, tx, caller.tenant, Member, new.id):
            raise ApiError(409, "member.exists", f'there is already a member "{new.id}"')
        await _check_manager_exists(services, tx, caller, new)
        return await _save(services, tx, caller, None, new)

    return await services.db.transact(work)


async def put(services: Services, caller: Caller, member_id: str, member: Member) -> Member:
    """Replace all but what changes from day to day. The manager need not exist yet, so files apply in any order."""
    new = storable(services, caller, member_id, member)

    async def work(tx: Transaction) -> Member:
        old = await directory.lock(services.db, tx, caller.tenant, Member, member_id)
        kept: dict[str, object] = {}
        if old and not new.away:
            kept["away"] = old.away
        if old and "on_duty" not in new.model_fields_set:
            kept["on_duty"] = old.on_duty
        return await _save(services, tx, caller, old, new.model_copy(update=kept))

    return await services.db.transact(work)


async def patch(services: Services, caller: Caller, member_id: str, changes: Member) -> Member:
    """Change only the fields that `changes` sets."""
    require_self_or_admin(caller, member_id)
    if caller.role == "admin":
        changes = storable(services, caller, member_id, changes)
    elif changes.model_fields_set - {"on_duty"}:
        # With an alias or a name, one could take another person's approvals or pass for them.
        raise forbidden("you may change only your own `onDuty`; an admin changes the rest")
    update = {field: getattr(changes, field) for field in changes.model_fields_set}

    async def work(tx: Transaction) -> Member:
        old = await locked(services, tx, caller.tenant, Member, member_id)
        if changes.manager != old.manager:
            await _check_manager_exists(services, tx, caller, changes)
        return await _save(services, tx, caller, old, old.model_copy(update=update))

    return await services.db.transact(work)


async def set_away(services: Services, caller: Caller, member_id: str, away: Away | None) -> Member:
    require_self_or_admin(caller, member_id)
    if away and away.until <= clock.now():
        raise _invalid("until: it must be in the future")
    if away and away.until.year == MAXYEAR:
        # In another time zone it could be out of range, and every list of members would fail.
        raise _invalid(f"until: it must be before the year {MAXYEAR}")

    async def work(tx: Transaction) -> Member:
        member = await locked(services, tx, caller.tenant, Member, member_id)
        if away:
            _check_delegate(member, await directory.lock(services.db, tx, caller.tenant, Member, away.delegate), away)
        changed = member.model_copy(update={"away": away})
        await directory.put(services.db, tx, caller, changed)
        return changed

    return await services.db.transact(work)


def check_may_remove(caller: Caller, member_id: str) -> None:
    caller.require("admin")
    if member_id == caller.actor.id:
        raise ApiError(409, "member.own_removal", "you cannot remove yourself: ask another admin")


async def remove(services: Services, caller: Caller, member_id: str) -> None:
    """Whoever is given the id later gets none of this member's credentials, scopes, delegations or reports."""
    check_may_remove(caller, member_id)
    db, tenant = services.db, caller.tenant

    async def work(tx: Transaction) -> None:
        member = await locked(services, tx, tenant, Member, member_id)
        await _require_still_admin(services, tx, caller)
        await directory.remove(db, tx, caller, Member, member_id)
        await directory.put(db, tx, caller, FormerMember(id=member_id, name=member.name))
        await keys.revoke_all(db, tx, caller, member_id)
        await accounts.unbind(db, tx, tenant, member_id)
        await passes.end_all(db, tx, tenant, member_id)
        # They have seen those links, and could come back as someone else.
        await passes.end_invitations_from(db, tx, tenant, Actor(type="member", id=member_id))
        await _drop_references(services, tx, caller, member_id)

    await db.transact(work)


async def display_names(services: Services, tenant: str, ids: Iterable[str]) -> dict[str, str]:
    """The name to show for each id, also of a member who has been removed. It is the id if there is no other."""
    wanted = set(ids)
    found = await directory.names_of_members(services.db, tenant, wanted) if wanted else {}
    return {member_id: found.get(member_id) or member_id for member_id in wanted}


def require_self_or_admin(caller: Caller, member_id: str) -> None:
    caller.require("member")
    if caller.actor.id != member_id:
        caller.require("admin")


async def _save(services: Services, tx: Transaction, caller: Caller, old: Member | None, new: Member) -> Member:
    if new.away != (old.away if old else None):
        raise _invalid("away: it is set with `loopplan member away`, or at /api/members/{id}/away")
    if new.manager == new.id:
        raise _invalid("manager: nobody can be their own manager")
    if old and old.role == "admin" and new.role != "admin":
        if new.id == caller.actor.id:
            # A PUT replaces the whole document, so leaving `role` out would lock the last admin out for good.
            raise ApiError(409, "member.own_role", "you cannot take away your own admin role: add `role: admin`")
        await _require_still_admin(services, tx, caller)
    holder = new.email and (await directory.with_email(services.db, new.email, tx)).get(caller.tenant)
    if holder and holder.id != new.id:
        raise ApiError(409, "member.email_taken", f'the member "{holder.id}" already has the address {new.email}')
    await directory.put(services.db, tx, caller, new)
    return new


async def _require_still_admin(services: Services, tx: Transaction, caller: Caller) -> None:
    """Otherwise two admins could remove or demote each other at the same moment, and leave none."""
    now = await directory.lock(services.db, tx, caller.tenant, Member, caller.actor.id)
    if not now or now.role != "admin":
        raise forbidden("you are no longer an admin")


async def _check_manager_exists(services: Services, tx: Transaction, caller: Caller, member: Member) -> None:
    if member.manager and not await directory.lock(services.db, tx, caller.tenant, Member, member.manager):
        raise _invalid(f'manager: there is no member "{member.manager}"')


def _check_delegate(member: Member, delegate: Member | None, away: Away) -> None:
    if member.role == "guest":
        raise _invalid(f'"{member.id}" is a guest, and so has no approvals to delegate')
    if not delegate:
        raise _invalid(f'delegate: there is no member "{away.delegate}"')
    if delegate.id == member.id:
        raise _invalid("delegate: it must be another member")
    if delegate.role == "guest":
        raise _invalid(f'delegate: "{delegate.id}" is a guest, and guests cannot decide approvals')


async def _drop_references(services: Services, tx: Transaction, caller: Caller, member_id: str) -> None:
    tenant = caller.tenant
    for scope in await directory.every(services.db, tenant, Scope, tx):
        if member_id in scope.members:
            others = [name for name in scope.members if name != member_id]
            await directory.put(services.db, tx, caller, scope.model_copy(update={"members": others}))
    for other in await directory.referring_to(services.db, tx, tenant, member_id):
        away = None if other.away and other.away.delegate == member_id else other.away
        manager = None if other.manager == member_id else other.manager
        await directory.put(services.db, tx, caller, other.model_copy(update={"away": away, "manager": manager}))


def _invalid(message: str) -> ApiError:
    return ApiError(422, "request.invalid", message)
