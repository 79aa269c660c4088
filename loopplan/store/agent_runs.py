"""The marker, the progress and the answer of each once-only run, and the task memory that is stored with an answer."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from pymongo import IndexModel, ReplaceOne, ReturnDocument

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Failure, JsonObject, Model
from loopplan.model.tool_calls import ToolCallRecord
from loopplan.store.database import Database, Document, Transaction

INDEXES = {"agent_runs": [IndexModel("startedAt")], "task_memory": [IndexModel(["tenant", "task", "key"])]}

STATUS_FIELDS = ["holder", "calledTool", "inFlight", "failedWith"]
INTERRUPTED = "agent.interrupted"

InFlight = Literal["model", "tool", ""]


class Answer(Model):
    """How a once-only run ended: with an output or with an error."""

    output: JsonObject | None = None
    error: Failure | None = None

    @property
    def is_a_success(self) -> bool:
        """An envelope can say that the work was not done."""
        return self.output is not None and self.output.get("status", "ok") == "ok"


class Progress(Model):
    """How far a run has come and, if it has met a failure that cost nothing, when it is to go on."""

    messages: list[JsonObject] = []
    transcript: list[JsonObject] = []
    open_reply: JsonObject | None = None
    """The reply whose tool calls are being made."""
    notes: JsonObject = {}
    steps_before: int = 0
    """How many of its replies an earlier budget has paid for."""
    tokens: int = 0
    seconds: float = 0
    error: Failure | None = None
    failures: int = 0
    """In a row, of the call that is to be made again."""
    waited_seconds: float = 0
    retry_at: datetime | None = None

    def resumed(self) -> "Progress":
        """With the whole budget and every retry again, or a run that had used them up could never go on."""
        replies = sum(message["role"] == "assistant" for message in self.transcript) + bool(self.open_reply)
        kept = {name: getattr(self, name) for name in ("messages", "transcript", "open_reply", "notes")}
        return Progress(**kept, steps_before=replies)


class Mark(Model):
    holder: str
    """The lease under which the model is being called. It is empty while the run waits to go on."""
    answer: Answer | None
    progress: Progress | None = None
    tool_calls: list[ToolCallRecord] = []
    in_flight: InFlight = "model"
    """The call that the holder has marked, and whose result it has not stored. A new mark is for a model call."""
    opening: int = 1

    @property
    def paused(self) -> Progress | None:
        return None if self.holder else self.progress


async def get(db: Database, tenant: str, key: str) -> Mark | None:
    found = await db.by_id("agent_runs", f"{tenant}/{key}")
    return _mark(found) if found else None


async def mark(db: Database, tenant: str, key: str, holder: str, opening: int) -> Mark:
    """Begin a run, or take over one that has no call in flight. Any other mark keeps its holder, and comes back."""
    is_new = {"$eq": [{"$type": "$holder"}, "missing"]}
    first = {"tenant": tenant, "startedAt": clock.now(), "calledTool": False, "opening": opening}
    fields = {name: {"$cond": [is_new, {"$literal": value}, f"${name}"]} for name, value in first.items()}
    is_between_calls = {"$or": [{"$eq": ["$holder", ""]}, {"$eq": ["$inFlight", ""]}]}
    fields["holder"] = {"$cond": [{"$or": [is_new, is_between_calls]}, {"$literal": holder}, "$holder"]}
    fields["inFlight"] = {"$cond": [is_between_calls, "", "$inFlight"]}
    change = [{"$set": fields}]
    found = await db["agent_runs"].find_one_and_update(
        {"_id": f"{tenant}/{key}"}, change, upsert=True, return_document=ReturnDocument.AFTER
    )
    assert found is not None
    return _mark(found)


async def reopen(db: Database, tenant: str, key: str, holder: str, opening: int, progress: Progress) -> Mark:
    """For a step that a resume has opened again: take the run over, however it had ended."""
    earlier = {"_id": f"{tenant}/{key}", "opening": {"$not": {"$gte": opening}}}
    fields = _stored(progress, None) | {"holder": holder, "opening": opening, "inFlight": ""}
    await db["agent_runs"].update_one(earlier, {"$set": fields, "$unset": {"answer": "", "failedWith": ""}})
    return await mark(db, tenant, key, holder, opening)


async def advance(
    db: Database,
    tenant: str,
    key: str,
    holder: str,
    in_flight: InFlight,
    progress: Progress | None = None,
    tool_calls: Sequence[ToolCallRecord] | None = None,
) -> bool:
    """Mark the next call, or store what came of the last. False if the run is no longer this holder's."""
    fields = _stored(progress, tool_calls) | {"inFlight": in_flight}
    fields |= {"calledTool": True} if in_flight == "tool" else {}
    held = {"_id": f"{tenant}/{key}", "holder": holder, "answer": None}
    return bool((await db["agent_runs"].update_one(held, {"$set": fields})).matched_count)


async def pause(db: Database, tenant: str, key: str, holder: str, progress: Progress) -> None:
    """Give the mark up while no call is in flight, so that the next holder may go on from here."""
    change = {"$set": _stored(progress, None) | {"holder": ""}, "$unset": {"inFlight": ""}}
    await db["agent_runs"].update_one({"_id": f"{tenant}/{key}", "holder": holder, "answer": None}, change)


def _stored(progress: Progress | None, tool_calls: Sequence[ToolCallRecord] | None) -> Document:
    fields: Document = {"progress": progress.model_dump_json()} if progress else {}
    return fields | ({"toolCalls": [call.model_dump_json() for call in tool_calls]} if tool_calls else {})


def is_in_doubt(status: Document) -> bool:
    """Whether a call has been marked, and nobody knows what came of it. `status` has the STATUS_FIELDS."""
    in_flight = status.get("inFlight", "model") if status["holder"] else ""
    # A model call that the run itself saw fail, or gave up at its deadline, is over.
    return in_flight == "tool" or (in_flight == "model" and status.get("failedWith", INTERRUPTED) == INTERRUPTED)


async def tool_calls(db: Database, tenant: str, keys: Iterable[str]) -> dict[str, list[ToolCallRecord]]:
    """By the key, for the runs that have any."""
    ids = {f"{tenant}/{key}": key for key in keys}
    found = db["agent_runs"].find({"_id": {"$in": list(ids)}, "toolCalls": {"$exists": True}}, ["toolCalls"])
    return (
        {ids[one["_id"]]: list(map(ToolCallRecord.from_stored, one["toolCalls"])) async for one in found} if ids else {}
    )


async def may_have_called_a_tool(db: Database, tenant: str, keys: Iterable[str]) -> bool:
    """A mark with no `calledTool` at all may have called one."""
    query = {"_id": {"$in": [f"{tenant}/{key}" for key in keys]}, "calledTool": {"$ne": False}}
    return await db["agent_runs"].find_one(query, {"_id": 1}) is not None


async def settle(
    db: Database, tenant: str, key: str, holder: str, answer: Answer, task: str, notes: Mapping[str, Any]
) -> Answer | None:
    """Store an answer together with its notes for the task. The first answer stands, and is what comes back.

    None means that another holder has taken the run over. A run that failed keeps its progress, for a resume.
    """
    place = {"_id": f"{tenant}/{key}", "holder": holder, "answer": None}
    ending = {"answer": answer.model_dump_json(), "failedWith": answer.error.code if answer.error else ""}
    change = {"$set": ending} | ({"$unset": {"progress": ""}} if answer.is_a_success else {})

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
    return first.answer if first else answer


async def notes(db: Database, tenant: str, task: str, key: str | None, limit: int) -> JsonObject:
    query = {"tenant": tenant, "task": task} | ({} if key is None else {"key": key})
    found = await db["task_memory"].find(query, sort=[("key", 1)], limit=limit).to_list()
    return {note["key"]: jsontext.loads(note["value"]) for note in found}


def _mark(found: Document) -> Mark:
    answer = Answer.model_validate_json(found["answer"]) if "answer" in found else None
    progress = Progress.model_validate_json(found["progress"]) if "progress" in found else None
    return Mark(
        holder=found["holder"],
        answer=answer,
        progress=progress,
        tool_calls=list(map(ToolCallRecord.from_stored, found.get("toolCalls", ()))),
        in_flight=found.get("inFlight", "model") if found["holder"] else "",
        opening=found.get("opening", 1),
    )
