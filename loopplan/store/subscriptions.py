"""Who subscribes to what, and the snapshots of contracts and triggers that wakes run by."""

import hashlib

from pymongo import IndexModel

from loopplan.model.state import Subscriber, Subscription
from loopplan.store.database import Database, Transaction

INDEXES = {"subscriptions": [IndexModel("tenant")], "subscription_revisions": [], "subscription_snapshots": []}


def snapshot_name(tenant: str, body: str) -> str:
    return hashlib.sha256(f"{tenant}/{body}".encode()).hexdigest()


async def put(db: Database, tx: Transaction, tenant: str, subscription: Subscription, body: str) -> None:
    snapshot = {"$setOnInsert": {"tenant": tenant, "body": body}}
    place = {"_id": subscription.snapshot}
    await db["subscription_snapshots"].update_one(place, snapshot, upsert=True, session=tx.session)
    place = {"_id": f"{tenant}/{subscription.subscriber}"}
    record = {"tenant": tenant, **subscription.model_dump()}
    await db["subscriptions"].replace_one(place, record, upsert=True, session=tx.session)
    await revise(db, tx, tenant)


async def remove(db: Database, tx: Transaction, tenant: str, subscriber: Subscriber) -> None:
    await db["subscriptions"].delete_one({"_id": f"{tenant}/{subscriber}"}, session=tx.session)
    await revise(db, tx, tenant)


async def revision(db: Database, tenant: str) -> int:
    """Goes up with every change to the tenant's subscriptions or agents."""
    found = await db.by_id("subscription_revisions", tenant)
    return int(found["revision"]) if found else 0


async def of_tenant(db: Database, tenant: str) -> list[Subscription]:
    found = await db["subscriptions"].find({"tenant": tenant}).to_list()
    return [Subscription.model_validate(record) for record in sorted(found, key=lambda record: record["_id"])]


async def get(db: Database, tenant: str, subscriber: Subscriber) -> Subscription | None:
    found = await db["subscriptions"].find_one({"_id": f"{tenant}/{subscriber}"})
    return Subscription.model_validate(found) if found else None


async def snapshot(db: Database, name: str) -> str:
    found = await db["subscription_snapshots"].find_one({"_id": name})
    if found is None:
        raise LookupError(f"the snapshot {name} is missing")
    return str(found["body"])


async def revise(db: Database, tx: Transaction, tenant: str) -> None:
    change = {"$inc": {"revision": 1}}
    await db["subscription_revisions"].update_one({"_id": tenant}, change, upsert=True, session=tx.session)
