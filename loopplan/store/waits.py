"""The steps that wait for a state entry, and the outbox of the writes that they have yet to be shown.

A namespace in which a step has ever waited is flagged on its counter, which every write to it updates anyway. So a
write elsewhere costs nothing more, and a write here costs one indexed query, however many steps wait for other paths.
"""

from collections.abc import AsyncIterator, Sequence

from pymongo import IndexModel, ReturnDocument

from loopplan.base import clock
from loopplan.base.shapes import Model
from loopplan.model import paths
from loopplan.model.runs import StepRecord, step_digest
from loopplan.model.state import StateEntry, StateEvent
from loopplan.store import state, steps
from loopplan.store.database import Database, Document, Transaction

INDEXES = {
    "steps": [IndexModel(["awaits.place", "_id"], partialFilterExpression={"awaits.place": {"$exists": True}})],
    "awaited_writes": [IndexModel(["tenant", "at", "seq"])],
}
OUTBOX_TOPIC = "awaited writes"
_EVENTS_AT_ONCE = 100


class AwaitedWrite(Model):
    event_id: str
    tenant: str
    path: str
    seq: int


async def register(db: Database, tx: Transaction, step: StepRecord, path: str) -> None:
    """The step is shown every write after this transaction. The two conflict on the counter, so none falls between."""
    counter = await db["state_namespaces"].find_one_and_update(
        {"_id": step.tenant + paths.namespace(path)},
        {"$inc": {"waits": 1, "seq": 0}},
        upsert=True,
        return_document=ReturnDocument.AFTER,
        session=tx.session,
    )
    assert counter is not None
    first_time = {"_id": step_digest(step.run_id, step.step_id), "status": "waiting", "awaits": None}
    change = {"$set": {"awaits": {"place": step.tenant + path, "after": counter["seq"]}}}
    await db["steps"].update_one(first_time, change, session=tx.session)


async def replaced_since_start(db: Database, step: StepRecord, entry: StateEntry) -> AsyncIterator[StateEvent]:
    """The writes that came after the step was stored and before this entry, newest first."""
    place = {"tenant": step.tenant, "namespace": paths.namespace(entry.path)}
    if entry.version == 1 or entry.updated_at <= step.created_at:
        return
    # No index has the path, so this goes back through the namespace, but only as far as the step's start.
    earlier = db["state_events"].find(place | {"seq": {"$lt": entry.seq}}, ["path", "at"], sort=[("seq", -1)])
    async with earlier.batch_size(_EVENTS_AT_ONCE):
        async for found in earlier:
            if found["at"] <= step.created_at:
                return
            if found["path"] == entry.path and (event := await state.event(db, step.tenant, found["_id"])):
                yield event


async def queue(db: Database, tx: Transaction, tenant: str, events: Sequence[StateEvent]) -> None:
    """Put those of the events in the outbox that some step waits for."""
    awaited = set()
    for path in {event.path for event in events}:
        if await db["steps"].find_one({"awaits.place": tenant + path}, ["_id"], session=tx.session):
            awaited.add(path)
    writes = (
        AwaitedWrite(event_id=e.event_id, tenant=tenant, path=e.path, seq=e.seq) for e in events if e.path in awaited
    )
    if documents := [{"_id": write.event_id, "at": clock.now(), **write.model_dump()} for write in writes]:
        await db["awaited_writes"].insert_many(documents, session=tx.session)
        tx.topics.add(OUTBOX_TOPIC)


async def tenants_with_writes(db: Database) -> list[str]:
    return await db["awaited_writes"].distinct("tenant")


async def oldest(db: Database, tenant: str, limit: int) -> list[AwaitedWrite]:
    """Those at one path are in the order of their `seq`, whatever the writers' clocks said."""
    found = await db["awaited_writes"].find({"tenant": tenant}, sort=[("at", 1), ("seq", 1)], limit=limit).to_list()
    return sorted(map(AwaitedWrite.model_validate, found), key=lambda write: write.seq)


async def waiting_for(db: Database, write: AwaitedWrite, after: str, limit: int) -> list[StepRecord]:
    """In the order of their digests, from the one after `after`."""
    query: Document = {"awaits.place": write.tenant + write.path, "awaits.after": {"$lt": write.seq}}
    found = db["steps"].find(
        query | {"_id": {"$gt": after}}, sort=[("_id", 1)], limit=limit, hint=["awaits.place", "_id"]
    )
    return [steps.from_document(document) async for document in found]


async def stop_waiting(db: Database, answered: Sequence[StepRecord]) -> None:
    these = {"_id": {"$in": [step_digest(step.run_id, step.step_id) for step in answered]}}
    await db["steps"].update_many(these, {"$unset": {"awaits.place": 1}})


async def remove(db: Database, writes: Sequence[AwaitedWrite]) -> None:
    await db["awaited_writes"].delete_many({"_id": {"$in": [write.event_id for write in writes]}})
