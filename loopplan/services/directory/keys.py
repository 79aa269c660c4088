"""Creating tenants and keys, and telling from a key who is calling."""

import hashlib
import secrets
from typing import Literal

from loopplan.base import clock
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import FIRST_ADMIN, Actor, Model, Name, Page, StrictModel
from loopplan.model.access import Caller, Credential
from loopplan.model.agents import Agent
from loopplan.model.directory import Member
from loopplan.services.container import Services
from loopplan.services.directory.operations import DirectoryCache, locked
from loopplan.store import directory, keys
from loopplan.store.database import Database, Transaction
from loopplan.store.keys import KeyRecord

KEY_PREFIX = "lp_"
OPERATOR = Actor(type="system", id="operator")
"""The issuer of what is made straight in MongoDB, by `tenant create` or `dev`."""


class Holder(StrictModel):
    type: Literal["member", "agent"]
    id: Name


class NewKey(Model):
    id: str
    key: str


def hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


async def create_tenant(db: Database, name: str, *, or_new_key: bool = False) -> NewKey:
    """Make a tenant with one member, `admin`, and return that member's key. `or_new_key` recovers a lost one."""

    async def work(tx: Transaction) -> NewKey:
        if not await keys.add_tenant(db, tx, name) and not or_new_key:
            raise ApiError(409, "tenant.exists", f'there is already a tenant "{name}"')
        admin = await directory.lock(db, tx, name, Member, FIRST_ADMIN) or Member(id=FIRST_ADMIN)
        operator = Caller(name, OPERATOR, "admin")
        await directory.put(db, tx, operator, admin.model_copy(update={"role": "admin"}))
        return await _issue(db, tx, operator, Actor(type="member", id=FIRST_ADMIN), OPERATOR)

    return await db.transact(work)


async def create_key(services: Services, caller: Caller, holder: Holder) -> NewKey:
    caller.require("admin")
    actor = Actor(type=holder.type, id=holder.id)

    async def work(tx: Transaction) -> NewKey:
        await locked(services, tx, caller.tenant, Member if holder.type == "member" else Agent, holder.id)
        return await _issue(services.db, tx, caller, actor, issuer_for(caller, actor))

    return await services.db.transact(work)


def issuer_for(caller: Caller, holder: Actor) -> Actor | None:
    """Who is recorded as having issued a key or an invitation.

    One that callers make for themselves keeps the issuer of the credential that they used. Otherwise an admin could
    make a key for another admin, and use it to make a second one that seems to be that person's own.
    """
    if holder == caller.actor and caller.credential and caller.credential.type != "oidc":
        return caller.credential.issued_by
    return caller.actor


async def read_key(services: Services, caller: Caller, key_id: str) -> KeyRecord:
    caller.require("admin")
    if record := await keys.get(services.db, caller.tenant, key_id):
        return record
    raise not_found("key", key_id)


async def list_keys(services: Services, caller: Caller, cursor: str | None, limit: int) -> Page[KeyRecord]:
    caller.require("admin")
    return await keys.page(services.db, caller.tenant, cursor, limit)


async def revoke_key(services: Services, caller: Caller, key_id: str) -> KeyRecord:
    await read_key(services, caller, key_id)
    await keys.revoke(services.db, caller, key_id)
    return await read_key(services, caller, key_id)


async def _issue(db: Database, tx: Transaction, by: Caller, actor: Actor, issuer: Actor | None) -> NewKey:
    new = NewKey(id=f"key_{secrets.token_hex(8)}", key=KEY_PREFIX + secrets.token_urlsafe(32))
    record = KeyRecord(id=new.id, tenant=by.tenant, actor=actor, issued_by=issuer, created_at=clock.now())
    await keys.add(db, tx, by, record, hash_key(new.key))
    return new


class Callers:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self.by_hash = DirectoryCache(services, self._read).get
        self._members = DirectoryCache[tuple[str, str], Member | None](
            services, lambda place: directory.get(self._db, place[0], Member, place[1])
        )

    async def by_key(self, key: str) -> Caller:
        return await self.by_hash(hash_key(key))

    async def by_member(self, tenant: str, member_id: str, credential: Credential | None) -> Caller | None:
        """With the role that the member has now."""
        member = await self._members.get((tenant, member_id))
        return Caller(tenant, Actor(type="member", id=member_id), member.role, credential) if member else None

    async def _read(self, key_hash: str) -> Caller:
        record = await keys.by_hash(self._db, key_hash)
        if record and record.revoked_at is None:
            credential = Credential(type="key", id=record.id, issued_by=record.issued_by)
            if record.actor.type == "agent":
                agent = await directory.get(self._db, record.tenant, Agent, record.actor.id)
                if not agent or agent.status != "active":
                    raise ApiError(401, "unauthorized", f'the agent "{record.actor.id}" is inactive')
                return Caller(record.tenant, record.actor, "agent", credential)
            if member := await directory.get(self._db, record.tenant, Member, record.actor.id):
                return Caller(record.tenant, record.actor, member.role, credential)
        raise ApiError(401, "unauthorized", "the key is unknown or has been revoked")
