"""The mark and the answer of each once-only run, and the task memory that is stored with an answer."""

from collections.abc import Mapping
from typing import Any

from pymongo import IndexModel, ReplaceOne, ReturnDocument

from loopplan import clock, jsontext
from loopplan.shapes import Failure, JsonObject, Model
from loopplan.store.database import Database, Document, Transaction

INDEXES = {"agent_runs": [IndexModel("startedAt")], "task_memory": [IndexModel(["tenant", "task", "key"])]}


class Answer(Model):
    """How a once-only run ended: with an output or with an error."""

    output: JsonObject | None = None
    error: Failure | None = None


class Mark(Model):
    holder: str
    answer: Answer | None


async def get(db: Database, tenant: str, key: str) -> Mark | None:
    found = await db["agent_runs"].find_one({"_id": f"{tenant}/{key}"})
    return _mark(found) if found else None


async def mark(db: Database, tenant: str, key: str, holder: str) -> Mark:
    """Note that the model is about to be called. The mark that comes back is the first one that was made."""
    change = {"$setOnInsert": {"tenant": tenant, "holder": holder, "startedAt": clock.now()}}
    found = await db["agent_runs"].find_one_and_update(
        {"_id": f"{tenant}/{key}"}, change, upsert=True, return_document=ReturnDocument.AFTER
    )
    assert found is not None
    return _mark(found)


async def settle(db: Database, tenant: str, key: str, answer: Answer, task: str, notes: Mapping[str, Any]) -> Answer:
    """Store an answer together with its notes for the task. The first answer stands, and is what comes back."""
    place, change = {"_id": f"{tenant}/{key}", "answer": None}, {"$set": {"answer": answer.model_dump_json()}}

    async def with_notes(tx: Transaction) -> bool:
        if not (await db["agent_runs"].update_one(place, change, session=tx.session)).matched_count:
            return False
        common = {"tenant": tenant, "task": task, "updatedAt": clock.now()}
        writes = [
            ReplaceOne({"_id": f"{tenant}/{task}/{name}"}, common | {"key": name, "value": jsontext.dumps(value)}, True)
            for name, value in notes.items()
        ]
        await db["task_memory"].bulk_write(writes, session=tx.session)
        return True

    if await db.transact(with_notes) if notes else (await db["agent_runs"].update_one(place, change)).matched_count:
        return answer
    first = await get(db, tenant, key)
    return first.answer if first and first.answer else answer


async def notes(db: Database, tenant: str, task: str, key: str | None, limit: int) -> JsonObject:
    query = {"tenant": tenant, "task": task} | ({} if key is None else {"key": key})
    found = await db["task_memory"].find(query, sort=[("key", 1)], limit=limit).to_list()
    return {note["key"]: jsontext.loads(note["value"]) for note in found}


def _mark(found: Document) -> Mark:
    answer = Answer.model_validate_json(found["answer"]) if "answer" in found else None
    return Mark(holder=found["holder"], answer=answer)
