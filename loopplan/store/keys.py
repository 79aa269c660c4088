"""Tenants, and the hashes of their API keys."""

from datetime import datetime

from pymongo import IndexModel

from loopplan.base import clock
from loopplan.base.shapes import Actor, Model, Page
from loopplan.model.access import Caller
from loopplan.store import audit_log
from loopplan.store.database import Database, Document, Transaction
from loopplan.store.directory import ACCESS_TOPIC

INDEXES = {"keys": [IndexModel("hash", unique=True), IndexModel(["tenant", "id"]), IndexModel(["tenant", "actor.id"])]}


class KeyRecord(Model):
    id: str
    tenant: str
    actor: Actor
    issued_by: Actor | None = None
    """Earlier releases did not record it."""
    created_at: datetime
    revoked_at: datetime | None = None


async def add_tenant(db: Database, tx: Transaction, name: str) -> bool:
    """False if the name is taken."""
    change = {"$setOnInsert": {"createdAt": clock.now()}}
    result = await db["tenants"].update_one({"_id": name}, change, upsert=True, session=tx.session)
    return result.upserted_id is not None


async def add(db: Database, tx: Transaction, by: Caller, record: KeyRecord, key_hash: str) -> None:
    await db["keys"].insert_one({"_id": record.id, "hash": key_hash, **record.model_dump()}, session=tx.session)
    await audit_log.record(db, tx, by, "key.created", record.id, {"holder": record.actor.model_dump()})


async def by_hash(db: Database, key_hash: str) -> KeyRecord | None:
    found = await db["keys"].find_one({"hash": key_hash})
    return KeyRecord.model_validate(found) if found else None


async def get(db: Database, tenant: str, key_id: str) -> KeyRecord | None:
    found = await db["keys"].find_one({"_id": key_id, "tenant": tenant})
    return KeyRecord.model_validate(found) if found else None


async def page(db: Database, tenant: str, cursor: str | None, limit: int) -> Page[KeyRecord]:
    return await db.page("keys", {"tenant": tenant}, "id", KeyRecord.model_validate, cursor, limit)


async def revoke(db: Database, by: Caller, key_id: str) -> None:
    await db.transact(lambda tx: _revoke(db, tx, by, {"_id": key_id}))


async def hashes_of(db: Database, tx: Transaction, tenant: str, member_id: str) -> list[str]:
    return [found["hash"] async for found in db["keys"].find(_held_by(tenant, member_id), ["hash"], session=tx.session)]


async def revoke_all(db: Database, tx: Transaction, by: Caller, member_id: str) -> None:
    await _revoke(db, tx, by, _held_by(by.tenant, member_id))


async def _revoke(db: Database, tx: Transaction, by: Caller, which: Document) -> None:
    for key in await db["keys"].find(which | {"revokedAt": None}, ["actor"], session=tx.session).to_list():
        await db["keys"].update_one({"_id": key["_id"]}, {"$set": {"revokedAt": clock.now()}}, session=tx.session)
        await audit_log.record(db, tx, by, "key.revoked", key["_id"], {"holder": key["actor"]})
    tx.topics.add(ACCESS_TOPIC)


def _held_by(tenant: str, member_id: str) -> Document:
    return {"tenant": tenant, "actor.id": member_id, "actor.type": "member"}
