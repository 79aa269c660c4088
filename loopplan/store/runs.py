"""Runs' records.

A record is also its own outbox entry: while it has `due`, something is owed to it from that time on (a start, a
cancellation, a report of its end), and the record itself tells what.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime, timedelta

from pymongo import IndexModel
from pymongo.errors import DuplicateKeyError

from loopplan import clock, jsontext
from loopplan.runs.records import RunRecord, RunSummary
from loopplan.shapes import Page
from loopplan.store.database import Database, Document, Transaction

INDEXES = {
    "runs": [
        IndexModel(["tenant", "order"]),
        IndexModel(["tenant", "plan", "order"]),
        IndexModel(["tenant", "status", "order"]),
        IndexModel(["tenant", "plan", "status", "order"]),
        IndexModel(["tenant", "starter", "order"]),
        IndexModel(["tenant", "key", "order"], partialFilterExpression={"key": {"$exists": True}}),
        IndexModel("claim", unique=True, sparse=True),
        IndexModel("startKey", unique=True, sparse=True),
        IndexModel("lineage", sparse=True),
        IndexModel("due", sparse=True),
    ]
}
DUE_TOPIC = "runs-due"
Guard = Callable[[Transaction, RunRecord], Awaitable[None]]
"""Runs in the transaction that stores a new run. If it raises, nothing is stored."""
_AS_TEXT = ("input", "state", "output", "replyTo")
_BRIEF = dict.fromkeys(_AS_TEXT, 0)


def ended_topic(run_id: str) -> str:
    return f"ended {run_id}"


def events_topic(run_id: str) -> str:
    return f"events {run_id}"


def next_order() -> str:
    """Text that sorts by time and that no two records share."""
    return f"{time.time_ns():016x}{secrets.token_hex(3)}"


def to_document(run: RunRecord, due: datetime) -> Document:
    document = run.model_dump(exclude_none=True, exclude={"input", "state", "output", "reply_to"})
    texts = zip(_AS_TEXT, (run.input, run.state, run.output, run.reply_to), strict=True)
    own = {"_id": run.run_id, "order": next_order(), "starter": str(run.started_by), "events": 0, "due": due}
    return document | own | {name: jsontext.dumps(value) for name, value in texts if value is not None}


def _read(document: Document) -> RunRecord:
    return RunRecord.model_validate(document | {k: jsontext.loads(document[k]) for k in _AS_TEXT if k in document})


async def insert(
    db: Database, run: RunRecord, due: datetime, *, claim: str | None, start_key: str | None, guard: Guard | None = None
) -> bool:
    """False if another run has the start key, or holds the claim. A run lets go of its claim unless it succeeds."""
    unique = {name: value for name, value in (("claim", claim), ("startKey", start_key)) if value}
    document = to_document(run, due) | unique
    if guard is None:
        return await db.insert("runs", document)

    async def work(tx: Transaction) -> None:
        await guard(tx, run)
        await db["runs"].insert_one(document, session=tx.session)

    try:
        await db.transact(work)
    except DuplicateKeyError:
        return False
    return True


async def get(db: Database, run_id: str) -> RunRecord | None:
    found = await db.by_id("runs", run_id)
    return _read(found) if found else None


async def by_start_key(db: Database, start_key: str) -> RunRecord | None:
    return await _one(db, {"startKey": start_key})


async def by_claim(db: Database, claim: str) -> RunRecord | None:
    return await _one(db, {"claim": claim})


async def _one(db: Database, query: Document) -> RunRecord | None:
    found = await db["runs"].find_one(query)
    return _read(found) if found else None


async def summary(db: Database, tenant: str, run_id: str) -> RunSummary | None:
    found = await db["runs"].find_one({"_id": run_id, "tenant": tenant}, _BRIEF)
    return RunSummary.model_validate(found) if found else None


async def page(
    db: Database, tenant: str, equal: dict[str, str], among: Collection[str] | None, cursor: str | None, limit: int
) -> Page[RunSummary]:
    """Newest first. `equal` may name `plan`, `status`, `key` and `starter`."""
    query: Document = {"tenant": tenant, **equal} | ({} if among is None else {"_id": {"$in": list(among)}})
    read = RunSummary.model_validate
    return await db.page("runs", query, "order", read, cursor, limit, descending=True, projection=_BRIEF)


async def still_running(db: Database, run_ids: Collection[str]) -> list[str]:
    found = db["runs"].find({"_id": {"$in": list(run_ids)}, "status": "running"}, {"_id": 1})
    return [document["_id"] async for document in found]


async def has_handed_out_work(db: Database, run_id: str) -> bool:
    """Whether the run, or one below it, has given an agent a message to call back on."""
    query = {"$or": [{"_id": run_id}, {"lineage": run_id}], "handedOut": True}
    return await db["runs"].find_one(query, {"_id": 1}) is not None


async def lease_due(db: Database, most: int, lease: timedelta) -> tuple[str, list[RunRecord]]:
    """Take runs that are owed something. Unless they are settled, they fall due again when the lease ends."""
    now, token = clock.now(), secrets.token_hex(8)
    due = {"due": {"$lte": now}}
    found = await db["runs"].find(due, {"_id": 1}, sort=[("due", 1)], limit=most).to_list()
    if not found:
        return token, []
    these = {"_id": {"$in": [document["_id"] for document in found]}}
    await db["runs"].update_many(these | due, {"$set": {"due": now + lease, "lease": token}})
    return token, [_read(document) async for document in db["runs"].find(these | {"lease": token})]


async def settle_due(db: Database, token: str, run_ids: Collection[str]) -> None:
    """A run that has come to be owed something else meanwhile has lost its lease, and stays due."""
    query = {"_id": {"$in": list(run_ids)}, "lease": token}
    await db["runs"].update_many(query, {"$unset": {"due": 1, "lease": 1}})
