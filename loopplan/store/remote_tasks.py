"""The tasks that A2A agents have taken on, and the outbox of those that are to be cancelled."""

from datetime import timedelta

from pymongo import IndexModel, ReturnDocument

from loopplan.base import clock
from loopplan.model.a2a import RemoteTask
from loopplan.store.database import Database, Document, Transaction

_FORGOTTEN_AFTER = timedelta(days=30)
INDEXES = {
    "remote_tasks": [
        IndexModel("errand.runId"),
        IndexModel("cancelAt", sparse=True),
        IndexModel("seenAt", expireAfterSeconds=int(_FORGOTTEN_AFTER.total_seconds())),
    ]
}
CANCEL_TOPIC = "remote tasks to cancel"


async def put(db: Database, task: RemoteTask) -> None:
    record = task.model_dump() | {"seenAt": clock.now()}
    await db["remote_tasks"].replace_one({"_id": task.owner.key}, record, upsert=True)


async def look_at(db: Database, key: str) -> RemoteTask | None:
    """A task is kept for as long as someone keeps looking at it."""
    found = await db["remote_tasks"].find_one_and_update({"_id": key}, {"$set": {"seenAt": clock.now()}})
    return RemoteTask.model_validate(found) if found else None


async def close(db: Database, task: RemoteTask) -> None:
    place = {"_id": task.owner.key, "taskId": task.task_id}
    await db["remote_tasks"].update_one(place, {"$set": {"open": False}, "$unset": {"cancelAt": 1}})


async def abandon(db: Database, key: str) -> None:
    await _abandon(db, {"_id": key})


async def abandon_those_of_run(db: Database, run_id: str) -> None:
    await _abandon(db, {"errand.runId": run_id})


async def _abandon(db: Database, which: Document) -> None:
    query = which | {"open": True, "cancelAt": {"$exists": False}}

    async def work(tx: Transaction) -> None:
        await db["remote_tasks"].update_many(query, {"$set": {"cancelAt": clock.now()}}, session=tx.session)
        tx.topics.add(CANCEL_TOPIC)

    # Most runs have no such task, and a read costs less than a transaction.
    if await db["remote_tasks"].find_one(query, {"_id": 1}):
        await db.transact(work)


async def take_abandoned(db: Database, lease: timedelta) -> RemoteTask | None:
    """Unless it is closed, the task is due again once the lease has run out."""
    now = clock.now()
    change = {"$set": {"cancelAt": now + lease}, "$inc": {"cancelTries": 1}}
    found = await db["remote_tasks"].find_one_and_update(
        {"cancelAt": {"$lte": now}}, change, return_document=ReturnDocument.AFTER
    )
    return RemoteTask.model_validate(found) if found else None
