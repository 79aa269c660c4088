"""Creating tenants and keys, and telling from a key who is calling."""

import hashlib
import secrets
from typing import Literal

from loopplan.base import clock
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import FIRST_ADMIN, Actor, Model, Name, Page, StrictModel
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.directory import Member
from loopplan.services.container import Services
from loopplan.services.directory.operations import DirectoryCache
from loopplan.store import directory, keys
from loopplan.store.database import Database, Transaction
from loopplan.store.keys import KeyRecord

KEY_PREFIX = "lp_"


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
        await directory.put(db, tx, name, Member(id=FIRST_ADMIN, role="admin"))
        return await _issue(db, tx, name, Actor(type="member", id=FIRST_ADMIN))

    return await db.transact(work)


async def create_key(services: Services, caller: Caller, holder: Holder) -> NewKey:
    caller.require("admin")
    db = services.db
    if not await directory.get(db, caller.tenant, Member if holder.type == "member" else Agent, holder.id):
        raise not_found(holder.type, holder.id)
    return await db.transact(lambda tx: _issue(db, tx, caller.tenant, Actor(type=holder.type, id=holder.id)))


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
    await keys.revoke(services.db, key_id)
    return await read_key(services, caller, key_id)


async def _issue(db: Database, tx: Transaction, tenant: str, actor: Actor) -> NewKey:
    new = NewKey(id=f"key_{secrets.token_hex(8)}", key=KEY_PREFIX + secrets.token_urlsafe(32))
    await keys.add(db, tx, KeyRecord(id=new.id, tenant=tenant, actor=actor, created_at=clock.now()), hash_key(new.key))
    return new


class Callers:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self.by_hash = DirectoryCache(services, self._read).get

    async def by_key(self, key: str) -> Caller:
        return await self.by_hash(hash_key(key))

    async def _read(self, key_hash: str) -> Caller:
        record = await keys.by_hash(self._db, key_hash)
        if record and record.revoked_at is None:
            if record.actor.type == "agent":
                return Caller(record.tenant, record.actor, "agent")
            if member := await directory.get(self._db, record.tenant, Member, record.actor.id):
                return Caller(record.tenant, record.actor, member.role)
        raise ApiError(401, "unauthorized", "the key is unknown or has been revoked")
