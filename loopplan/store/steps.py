"""The records of steps that wait, which are also the inboxes, and the messages posted in scopes."""

from collections.abc import AsyncGenerator
from datetime import datetime
from typing import Literal

from pymongo import IndexModel

from loopplan.base import jsontext
from loopplan.base.shapes import Actor, Page
from loopplan.model.runs import MessageRecord, StepRecord, WaitingStep, step_digest
from loopplan.store.database import Database, Document

INDEXES = {
    "steps": [
        IndexModel(["runId", "status", "order"]),
        IndexModel(["inbox", "order"], partialFilterExpression={"inbox": {"$exists": True}}),
    ],
    "messages": [IndexModel(["tenant", "scope", "order"])],
}
_AS_TEXT = ("ask", "input")
_INBOX_HOLDERS: tuple[Literal["member", "agent"], ...] = ("member", "agent")


def step_topic(run_id: str, step_id: str) -> str:
    return f"step {step_digest(run_id, step_id)}"


def applied_topic(request_id: str) -> str:
    """Announced with the commit that takes this request's answer, which spares the request a read."""
    return f"applied {request_id}"


def inbox_name(tenant: str, actor: Actor) -> str:
    return f"{tenant}/{actor}"


def inbox_topic(tenant: str, actor: Actor, run_id: str | None = None) -> str:
    return f"inbox {inbox_name(tenant, actor)} {run_id or ''}"


def to_document(step: StepRecord, order: str) -> Document:
    document = step.model_dump(exclude_none=True, exclude={"request", "input"})
    if step.actor and step.actor.type in _INBOX_HOLDERS:
        document["inbox"] = inbox_name(step.tenant, step.actor)
    own = {"_id": step_digest(step.run_id, step.step_id), "order": order, "kind": step.request.kind}
    return document | own | {"ask": step.request.model_dump_json(), "input": jsontext.dumps(step.input)}


def closed(outcome: str, at: datetime, **more: object) -> Document:
    """The update that closes a step and takes it out of its inbox."""
    return {"$set": {"status": outcome, "closedAt": at, **more}, "$unset": {"inbox": 1, "retry": 1, "awaits": 1}}


def from_document(document: Document) -> StepRecord:
    return StepRecord.model_validate(document | {name: jsontext.loads(document[name]) for name in _AS_TEXT})


async def get(db: Database, run_id: str, step_id: str) -> StepRecord | None:
    found = await db.by_id("steps", step_digest(run_id, step_id))
    return from_document(found) if found else None


async def status(db: Database, run_id: str, step_id: str) -> str | None:
    found = await db.by_id("steps", step_digest(run_id, step_id), ("status",))
    return found["status"] if found else None


async def if_waiting(db: Database, run_id: str, step_id: str) -> StepRecord | None:
    step = await get(db, run_id, step_id)
    return step if step and step.status == "waiting" else None


async def inbox(
    db: Database, tenant: str, actor: Actor, run_id: str | None, cursor: str | None, limit: int
) -> Page[StepRecord]:
    """Oldest first."""
    query = {"inbox": inbox_name(tenant, actor)} | ({"runId": run_id, "status": "waiting"} if run_id else {})
    hint = ["runId", "status", "order"] if run_id else ["inbox", "order"]
    return await db.page("steps", query, "order", from_document, cursor, limit, hint=hint)


async def waiting(db: Database, run_id: str) -> list[WaitingStep]:
    shown = {"stepId": 1, "nodeId": 1, "kind": 1, "actor": 1, "createdAt": 1, "retry": 1}
    found = db["steps"].find({"runId": run_id, "status": "waiting"}, shown, sort=[("order", 1)])
    return [
        WaitingStep.model_validate(step | {"assignee": step.get("actor", {}).get("id"), "since": step["createdAt"]})
        async for step in found
    ]


async def runs_waiting_on(db: Database, tenant: str, name: str) -> list[str]:
    inboxes = [inbox_name(tenant, Actor(type=kind, id=name)) for kind in _INBOX_HOLDERS]
    return await db["steps"].distinct("runId", {"inbox": {"$in": inboxes}})


async def messages(db: Database, tenant: str, scope: str, cursor: str | None, limit: int) -> Page[MessageRecord]:
    """Oldest first."""
    return await db.page(
        "messages", {"tenant": tenant, "scope": scope}, "order", MessageRecord.model_validate, cursor, limit
    )


async def event_count(db: Database, run_id: str) -> int:
    found = await db["runs"].find_one({"_id": run_id}, {"events": 1})
    return int(found["events"]) if found else 0


async def first_waiting(db: Database, run_id: str, limit: int) -> list[StepRecord]:
    """The oldest of a run's waiting steps, without their input."""
    found = db["steps"].find({"runId": run_id, "status": "waiting"}, {"input": 0}, sort=[("order", 1)], limit=limit)
    return [StepRecord.model_validate(step | {"ask": jsontext.loads(step["ask"]), "input": {}}) async for step in found]


async def approvals(db: Database, run_id: str, status: str) -> AsyncGenerator[StepRecord]:
    """Oldest first, and without their input."""
    query = {"runId": run_id, "status": status, "kind": "approval"}
    async with db["steps"].find(query, {"input": 0}, sort=[("order", 1)], batch_size=200) as found:
        async for step in found:
            yield from_document(step | {"input": "{}"})


async def newest_in_inbox(db: Database, tenant: str, actor: Actor, limit: int) -> list[str]:
    """The `order` of each item, newest first."""
    query = {"inbox": inbox_name(tenant, actor)}
    found = db["steps"].find(query, {"_id": 0, "order": 1}, sort=[("order", -1)], limit=limit)
    return [step["order"] async for step in found]
