"""The records of steps that wait, which are also the inboxes, and the messages posted in scopes.

An open approval lists the inboxes that it is in as `approvers`, and a callback names its one as `inbox`. An approval
has an `inbox` too, so that one index counts all that is open.
"""

from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import Literal

from pymongo import IndexModel

from loopplan.base import jsontext, limits
from loopplan.base.shapes import Actor, Model, Page
from loopplan.base.words import words_in, words_of_query
from loopplan.model.audit import EFFECTS
from loopplan.model.messages import Vote
from loopplan.model.runs import MessageRecord, PendingAnswer, StepRecord, WaitingStep, step_digest
from loopplan.store.database import Database, Document, Transaction

_DECIDED: Document = {"decidedOrder": {"$gt": ""}}
INDEXES = {
    "steps": [
        IndexModel(["runId", "status", "order"]),
        IndexModel(["inbox", "order"], partialFilterExpression={"inbox": {"$exists": True}}),
        IndexModel(["approvers", "order"], partialFilterExpression={"approvers": {"$exists": True}}),
        IndexModel(["decidedBy", "decidedOrder"], partialFilterExpression=_DECIDED),
        IndexModel(["tenant", "words", "decidedOrder"], partialFilterExpression=_DECIDED),
    ],
    "messages": [IndexModel(["tenant", "scope", "order"])],
}
_AS_TEXT = ("ask", "input")
_MOST_NOTED = 2 * limits.SEATS
_WITHOUT_WORDS = {"words": 0}


class InboxFilter(Model):
    run_id: str | None = None
    plan: str | None = None
    q: str = ""


def step_topic(run_id: str, step_id: str) -> str:
    return f"step {step_digest(run_id, step_id)}"


def applied_topic(request_id: str) -> str:
    """Announced with the commit that takes this request's answer, which spares the request a read."""
    return f"applied {request_id}"


def inbox_name(tenant: str, actor: Actor) -> str:
    return f"{tenant}/{actor}"


def inbox_topic(tenant: str, actor: Actor, run_id: str | None = None) -> str:
    return f"inbox {inbox_name(tenant, actor)} {run_id or ''}"


def member_inbox(tenant: str, member: str) -> str:
    return inbox_name(tenant, Actor(type="member", id=member))


def to_document(step: StepRecord, order: str) -> Document:
    document = step.model_dump(exclude_defaults=True, exclude={"request", "input"}) | {"status": step.status}
    if step.seats:
        document |= seating(step) | searchable(step) | {"inbox": member_inbox(step.tenant, "")}
    elif step.actor and step.actor.type == "agent":
        document["inbox"] = inbox_name(step.tenant, step.actor)
    if step.request.kind in EFFECTS:
        document["isEffect"] = True
    own = {"_id": step_digest(step.run_id, step.step_id), "order": order, "kind": step.request.kind}
    return document | own | {"ask": step.request.model_dump_json(), "input": jsontext.dumps(step.input)}


def failure_id(run_id: str, step_id: str) -> str:
    """A step that fails without being opened has a record apart, which cannot replace that of an earlier effect."""
    return f"{step_digest(run_id, step_id)} unopened"


def seating(step: StepRecord) -> Document:
    """The fields that say whom an approval asks."""
    fields = step.model_dump(include={"seats", "seat_spares", "actor"}, exclude_none=True)
    return fields | {"approvers": [member_inbox(step.tenant, holder) for holder in step.undecided]}


def searchable(step: StepRecord) -> Document:
    return {"words": words_in(step.key, step.approval.text, step.input)}


def voted(tenant: str, vote: Vote, order: str, at: datetime) -> Document:
    """The update that stores a vote."""
    return {
        "$set": {f"seats.{vote.seat}.vote": vote.accepted.model_dump(exclude_none=True), "decidedOrder": order},
        "$pull": {"approvers": member_inbox(tenant, vote.holder)},
        "$addToSet": {"decidedBy": inbox_name(tenant, vote.accepted.actor), "votedAt": at},
    }


def noting(field: Literal["pending", "refusals"], entry: Model) -> Document:
    return {"$push": {field: {"$each": [entry.model_dump()], "$slice": -_MOST_NOTED}}}


def closed(outcome: str, at: datetime, **more: object) -> Document:
    """The update that closes a step and takes it out of its inbox."""
    gone = dict.fromkeys(("inbox", "approvers", "retry", "awaits"), 1)
    return {"$set": {"status": outcome, "closedAt": at, **more}, "$unset": gone}


def from_document(document: Document) -> StepRecord:
    return StepRecord.model_validate(document | {name: jsontext.loads(document[name]) for name in _AS_TEXT})


async def get(db: Database, run_id: str, step_id: str) -> StepRecord | None:
    found = await db.by_id("steps", step_digest(run_id, step_id))
    return from_document(found) if found else None


async def some(db: Database, run_id: str, step_ids: Sequence[str]) -> dict[str, StepRecord]:
    """By the step's id, for those that have a record."""
    found = db["steps"].find({"_id": {"$in": [step_digest(run_id, one) for one in step_ids]}}, _WITHOUT_WORDS)
    return {step["stepId"]: from_document(step) async for step in found} if step_ids else {}


async def status(db: Database, run_id: str, step_id: str, opening: int) -> str | None:
    """An opening that is not the step's latest has been fenced."""
    found = await db.by_id("steps", step_digest(run_id, step_id), ("status", "opening"))
    return None if not found else found["status"] if found.get("opening", 1) == opening else "fenced"


async def if_waiting(db: Database, run_id: str, step_id: str) -> StepRecord | None:
    step = await get(db, run_id, step_id)
    return step if step and step.status == "waiting" else None


async def note_pending(db: Database, step: StepRecord, pending: PendingAnswer) -> None:
    """In a transaction, because a plain write would wait a minute for one that a dead worker has left open."""
    still_waiting = {"_id": step_digest(step.run_id, step.step_id), "status": "waiting"}

    async def work(tx: Transaction) -> None:
        await db["steps"].update_one(still_waiting, noting("pending", pending), session=tx.session)
        tx.topics.add(step_topic(step.run_id, step.step_id))

    await db.transact(work)


async def inbox(
    db: Database, tenant: str, holders: Sequence[Actor], only: InboxFilter, cursor: str | None, limit: int
) -> Page[StepRecord]:
    """What waits for one agent, or for any of some members, oldest first."""
    field, query = _in_inboxes(tenant, holders)
    hint = ["runId", "status", "order"] if only.run_id else [field, "order"]
    query |= _matching(only) | ({"status": "waiting"} if only.run_id else {})
    return await db.page("steps", query, "order", from_document, cursor, limit, hint=hint, projection=_WITHOUT_WORDS)


async def decided(
    db: Database, tenant: str, member: Actor, only: InboxFilter, cursor: str | None, limit: int
) -> Page[StepRecord]:
    """The approvals in which a member has voted, the latest vote first."""
    query = {"tenant": tenant, "decidedBy": inbox_name(tenant, member), "$and": [_DECIDED]} | _matching(only)
    return await db.page(
        "steps", query, "decidedOrder", from_document, cursor, limit, descending=True, projection=_WITHOUT_WORDS
    )


def _in_inboxes(tenant: str, holders: Sequence[Actor]) -> tuple[str, Document]:
    field = "approvers" if holders[0].type == "member" else "inbox"
    return field, {field: {"$in": [inbox_name(tenant, holder) for holder in holders]}}


def _matching(only: InboxFilter) -> Document:
    query: Document = {name: value for name, value in (("runId", only.run_id), ("plan", only.plan)) if value}
    # The longest word is likely to be the rarest, and MongoDB looks up the first.
    words = sorted(words_of_query(only.q), key=len, reverse=True)
    return query | ({"words": {"$all": words}} if only.q.strip() else {})


async def waiting(db: Database, run_id: str) -> list[WaitingStep]:
    shown = ["stepId", "nodeId", "kind", "actor", "createdAt", "retry", "deadline", "approvers"]
    found = db["steps"].find({"runId": run_id, "status": "waiting"}, shown, sort=[("order", 1)])
    return [_waiting_step(step) async for step in found]


def _waiting_step(step: Document) -> WaitingStep:
    assignee = step.get("actor", {}).get("id")
    asked = [name.partition("/member:")[2] for name in step.get("approvers", ())]
    own = {
        "assignee": assignee,
        "since": step["createdAt"],
        "candidates": asked if asked and asked != [assignee] else None,
    }
    return WaitingStep.model_validate(step | own)


async def runs_waiting_on(db: Database, tenant: str, name: str) -> list[str]:
    as_either = [_in_inboxes(tenant, [Actor(type=kind, id=name)])[1] for kind in ("member", "agent")]
    return await db["steps"].distinct("runId", {"$or": as_either})


async def open_approvals(db: Database, tenant: str, member: str) -> list[tuple[str, str]]:
    """The run and the step of each approval in which a member holds an open seat."""
    found = db["steps"].find({"approvers": member_inbox(tenant, member)}, ["runId", "stepId"], sort=[("order", 1)])
    return [(step["runId"], step["stepId"]) async for step in found]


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
    found = db["steps"].find(
        {"runId": run_id, "status": "waiting"}, {"input": 0, "words": 0}, sort=[("order", 1)], limit=limit
    )
    return [StepRecord.model_validate(step | {"ask": jsontext.loads(step["ask"]), "input": {}}) async for step in found]


async def approvals(db: Database, run_id: str, status: str) -> AsyncGenerator[StepRecord]:
    """Oldest first, and without their input."""
    query = {"runId": run_id, "status": status, "kind": "approval", "seats": {"$exists": True}, "replaced": None}
    async with db["steps"].find(query, {"input": 0, "words": 0}, sort=[("order", 1)], batch_size=200) as found:
        async for step in found:
            yield from_document(step | {"input": "{}"})


async def newest_in_inbox(db: Database, tenant: str, actor: Actor, limit: int) -> list[str]:
    """The `order` of each item, newest first."""
    _, query = _in_inboxes(tenant, [actor])
    found = db["steps"].find(query, {"_id": 0, "order": 1}, sort=[("order", -1)], limit=limit)
    return [step["order"] async for step in found]
