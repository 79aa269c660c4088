"""Dialogue sessions. The text is a document of its own, so that MongoDB expires it and the session's record stays."""

from datetime import timedelta

from pymongo import IndexModel

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Actor, Page
from loopplan.model.dialogues import Session, Turn
from loopplan.store.database import Database, Document, Transaction

_LATEST = "submission.eventId"
INDEXES = {
    "dialogue_sessions": [
        IndexModel(["tenant", "done", "expiresAt"]),
        IndexModel(["tenant", "creator.id", _LATEST], partialFilterExpression={_LATEST: {"$exists": True}}),
        IndexModel("forgetAt", expireAfterSeconds=0),
    ],
    "dialogue_texts": [IndexModel("expiresAt", expireAfterSeconds=0)],
    "dialogue_quotas": [],
}
# An expired session is told apart from an unknown one for this long. One that submitted is kept, for its result.
_REMEMBERED = timedelta(days=30)


async def get(db: Database, tenant: str, session_id: str, tx: Transaction | None = None) -> Session | None:
    found = await db["dialogue_sessions"].find_one({"_id": session_id, "tenant": tenant}, session=tx and tx.session)
    return Session.model_validate(found) if found else None


async def turns(db: Database, session_id: str) -> list[Turn]:
    found = await db["dialogue_texts"].find_one({"_id": session_id})
    return [Turn.model_validate(turn) for turn in jsontext.loads(found["turns"])] if found else []


async def count_active(db: Database, tx: Transaction, tenant: str) -> int:
    # Counting alone conflicts with nothing, so two transactions could each see room for one more.
    await db["dialogue_quotas"].update_one({"_id": tenant}, {"$inc": {"asked": 1}}, upsert=True, session=tx.session)
    return await db["dialogue_sessions"].count_documents(_active(tenant), session=tx.session)


async def latest_active(
    db: Database, tenant: str, creator: Actor, limit: int, facts: Document | None = None, tx: Transaction | None = None
) -> list[Session]:
    """The most recently used first."""
    query = _active(tenant) | {"creator.type": creator.type, "creator.id": creator.id} | (facts or {})
    found = db["dialogue_sessions"].find(
        query, sort=[("expiresAt", -1)], limit=limit, session=tx.session if tx else None
    )
    return [Session.model_validate(session) async for session in found]


async def with_requests(db: Database, tenant: str, creator: Actor, cursor: str | None, limit: int) -> Page[Session]:
    """By their latest request, newest first. The id of a request's event begins with its time."""
    query = {"tenant": tenant, "creator.type": creator.type, "creator.id": creator.id}
    latest = {_LATEST: {"$exists": True, **({"$lt": cursor} if cursor else {})}}
    found = await db["dialogue_sessions"].find(query | latest, sort=[(_LATEST, -1)], limit=limit + 1).to_list()
    following = found[limit - 1]["submission"]["eventId"] if len(found) > limit else None
    return Page(items=[Session.model_validate(session) for session in found[:limit]], next=following)


async def add(db: Database, tx: Transaction, session: Session) -> None:
    await db["dialogue_sessions"].insert_one(_record(session), session=tx.session)


async def update(db: Database, tx: Transaction, before: Session, session: Session, all_turns: list[Turn]) -> bool:
    """Store the session and its text. False if it was closed, or had a turn or a confirmation, since `before`."""
    unchanged = {
        "_id": before.session_id,
        "turnCount": before.turn_count,
        "expiresAt": before.expires_at,
        "closed": False,
    }
    if not (await db["dialogue_sessions"].replace_one(unchanged, _record(session), session=tx.session)).matched_count:
        return False
    stored = [turn.model_dump() | {"transcript": turn.transcript} for turn in all_turns]
    text = {"turns": jsontext.dumps(stored), "expiresAt": session.expires_at}
    await db["dialogue_texts"].replace_one({"_id": session.session_id}, text, upsert=True, session=tx.session)
    return True


async def withdraw_proposal(db: Database, session: Session) -> None:
    """A confirmation that has been stored stands. One that has not been stored yet now fails."""
    change = {"$set": {"proposalId": None, "done": session.why_no_turn() is not None}}
    unchanged = {"_id": session.session_id, "proposalId": session.proposal_id, "closed": False}
    await db["dialogue_sessions"].update_one(unchanged, change)


async def add_tokens(db: Database, session_id: str, tokens: int) -> None:
    spent = {"$gte": ["$tokens", "$budget.maxTokensPerSession"]}
    steps: list[Document] = [
        {"$set": {"tokens": {"$add": ["$tokens", tokens]}}},
        {"$set": {"done": {"$or": ["$done", spent]}}},
    ]
    await db["dialogue_sessions"].update_one({"_id": session_id}, steps)


async def close(db: Database, session_id: str) -> None:
    async def work(tx: Transaction) -> None:
        change = {"$set": {"closed": True, "done": True}}
        await db["dialogue_sessions"].update_one({"_id": session_id}, change, session=tx.session)
        await db["dialogue_texts"].delete_one({"_id": session_id}, session=tx.session)

    await db.transact(work)


def _active(tenant: str) -> Document:
    return {"tenant": tenant, "done": False, "expiresAt": {"$gt": clock.now()}}


def _record(session: Session) -> Document:
    forget_at = None if session.submission else session.expires_at + _REMEMBERED
    return {"_id": session.session_id, **session.model_dump(), "done": session.done, "forgetAt": forget_at}
