"""The marker, the progress and the answer of each once-only run, and the task memory that is stored with an answer."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from pymongo import IndexModel, ReplaceOne, ReturnDocument

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Failure, JsonObject, Model
from loopplan.store.database import Database, Document, Transaction

INDEXES = {"agent_runs": [IndexModel("startedAt")], "task_memory": [IndexModel(["tenant", "task", "key"])]}


class Answer(Model):
    """How a once-only run ended: with an output or with an error."""

    output: JsonObject | None = None
    error: Failure | None = None


class Progress(Model):
    """How far a run had come when it met a failure that cost nothing, and when it is to go on."""

    messages: list[JsonObject] = []
    transcript: list[JsonObject] = []
    notes: JsonObject = {}
    tokens: int = 0
    seconds: float = 0
    error: Failure
    failures: int
    """In a row, of the call that is to be made again. It is 0 if a budget stopped the run, which then fails."""
    waited_seconds: float
    retry_at: datetime


class Mark(Model):
    holder: str
    """The lease under which the model is being called. It is empty while the run waits to try again."""
    answer: Answer | None
    progress: Progress | None = None

    @property
    def paused(self) -> Progress | None:
        return None if self.holder else self.progress


async def get(db: Database, tenant: str, key: str) -> Mark | None:
    found = await db.by_id("agent_runs", f"{tenant}/{key}")
    return _mark(found) if found else None


async def mark(db: Database, tenant: str, key: str, holder: str) -> Mark:
    """Note that the model is about to be called. The mark keeps its holder if it has one, and is what comes back."""
    is_new = {"$eq": [{"$type": "$holder"}, "missing"]}
    first = {"tenant": tenant, "startedAt": clock.now(), "calledTool": False}
    fields = {name: {"$cond": [is_new, {"$literal": value}, f"${name}"]} for name, value in first.items()}
    fields["holder"] = {"$cond": [{"$gt": ["$holder", ""]}, "$holder", {"$literal": holder}]}
    change = [{"$set": fields}]
    found = await db["agent_runs"].find_one_and_update(
        {"_id": f"{tenant}/{key}"}, change, upsert=True, return_document=ReturnDocument.AFTER
    )
    assert found is not None
    return _mark(found)


async def pause(db: Database, tenant: str, key: str, holder: str, progress: Progress) -> None:
    """Give the mark up while no call is in flight, so that the next holder may go on from here."""
    change = {"$set": {"holder": "", "progress": progress.model_dump_json()}}
    await db["agent_runs"].update_one({"_id": f"{tenant}/{key}", "holder": holder, "answer": None}, change)


async def note_tool_call(db: Database, tenant: str, key: str) -> None:
    """Record that an outside tool is about to be called. A mark with no `calledTool` at all may have called one."""
    await db["agent_runs"].update_one({"_id": f"{tenant}/{key}"}, {"$set": {"calledTool": True}})


async def may_have_called_a_tool(db: Database, tenant: str, keys: Iterable[str]) -> bool:
    query = {"_id": {"$in": [f"{tenant}/{key}" for key in keys]}, "calledTool": {"$ne": False}}
    return await db["agent_runs"].find_one(query, {"_id": 1}) is not None


async def settle(db: Database, tenant: str, key: str, answer: Answer, task: str, notes: Mapping[str, Any]) -> Answer:
    """Store an answer together with its notes for the task. The first answer stands, and is what comes back."""
    place = {"_id": f"{tenant}/{key}", "answer": None}
    change = {"$set": {"answer": answer.model_dump_json()}, "$unset": {"progress": ""}}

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
    progress = Progress.model_validate_json(found["progress"]) if "progress" in found else None
    return Mark(holder=found["holder"], answer=answer, progress=progress)
