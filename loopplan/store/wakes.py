"""Wakes. The pending ones are the state layer's outbox, which has one lane for each namespace of each tenant."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pymongo import IndexModel
from pymongo.errors import DuplicateKeyError

from loopplan.base import clock
from loopplan.base.shapes import Page
from loopplan.model.state import Lag, Mode, Wake, WakeStatus
from loopplan.model.visibility import VisibleState
from loopplan.store.database import Database, Document, Transaction
from loopplan.store.state_filters import NOTHING, readable

_PENDING = {"status": "pending"}
INDEXES = {
    "wakes": [
        IndexModel("eventId"),
        IndexModel(["lane", "seq"], partialFilterExpression=_PENDING),
        IndexModel("queuedAt", partialFilterExpression=_PENDING),
        IndexModel("checkedAt", sparse=True),
        IndexModel("runIds", sparse=True),
        IndexModel(["tenant", "status", "order"]),
        IndexModel(["tenant", "subscriber.id", "status", "order"]),
        IndexModel(["tenant", "mode", "status", "order"], partialFilterExpression={"mode": "intake-only"}),
    ],
    "wake_leases": [IndexModel("until", expireAfterSeconds=60)],
}
OUTBOX_TOPIC = "wakes"


def topic(event_id: str) -> str:
    return f"wake:{event_id}"


def lane_of(tenant: str, namespace: str) -> str:
    return tenant + namespace


async def add(db: Database, tx: Transaction, new: Sequence[Wake]) -> None:
    await db["wakes"].insert_many([_document(wake) for wake in new], session=tx.session)


async def replace(db: Database, tx: Transaction, wake: Wake) -> None:
    await db["wakes"].replace_one({"_id": wake.id}, _document(wake), session=tx.session)
    tx.topics.add(topic(wake.event_id))


async def get(db: Database, wake_id: str, tx: Transaction | None = None) -> Wake | None:
    found = await db["wakes"].find_one({"_id": wake_id}, session=tx.session if tx else None)
    return Wake.model_validate(found) if found else None


async def of_event(db: Database, tenant: str, event_id: str, tx: Transaction | None = None) -> list[Wake]:
    found = await db["wakes"].find({"eventId": event_id}, session=tx.session if tx else None).to_list()
    return [Wake.model_validate(record) for record in found if record["tenant"] == tenant]


async def of_run(db: Database, tx: Transaction, run_id: str) -> Wake | None:
    found = await db["wakes"].find_one({"runIds": run_id}, session=tx.session)
    return Wake.model_validate(found) if found else None


async def add_run(db: Database, tx: Transaction, wake: Wake, run_id: str) -> None:
    await db["wakes"].update_one({"_id": wake.id}, {"$addToSet": {"runIds": run_id}}, session=tx.session)


async def hand_out(db: Database, wake: Wake) -> bool:
    """Note that an agent is about to be given the request. False if this attempt has ended, and it must not be."""
    still_open = {"_id": wake.id, "attempt": wake.attempt, "status": {"$in": ["pending", "started"]}}
    return bool((await db["wakes"].update_one(still_open, {"$set": {"handedOut": True}})).matched_count)


async def page(
    db: Database,
    tenant: str,
    visible: VisibleState,
    status: WakeStatus,
    mode: Mode | None,
    cursor: str | None,
    limit: int,
) -> Page[Wake]:
    """Newest first."""
    query = {"tenant": tenant, "status": status} | ({"mode": mode} if mode else {}) | _visible(visible)
    return await db.page("wakes", query, "order", Wake.model_validate, cursor, limit, descending=True)


async def failed_between(
    db: Database,
    tenant: str,
    visible: VisibleState,
    since: datetime,
    until: datetime | None,
    agent: str | None,
    cursor: str | None,
    limit: int,
) -> Page[Wake]:
    """Newest first."""
    query = {"tenant": tenant, "status": "failed", "endedAt": {"$gte": since} | ({"$lt": until} if until else {})}
    of_agent = {"subscriber.id": agent, "subscriber.kind": "agent"} if agent else {}
    both = {"$and": [query | of_agent, _visible(visible)]}
    return await db.page("wakes", both, "order", Wake.model_validate, cursor, limit, descending=True)


def _visible(visible: VisibleState) -> Document:
    """Where no rule applies, an agent is shown its own wakes."""
    own = {"subscriber.kind": "agent", "subscriber.id": visible.agent.id} if visible.agent else NOTHING
    return readable(visible, {} if visible.elsewhere else own)


async def waiting_lanes(db: Database, after: str, limit: int) -> list[str]:
    pipeline: list[Document] = [
        {"$match": _PENDING | {"lane": {"$gt": after}}},
        {"$sort": {"lane": 1}},
        {"$group": {"_id": "$lane"}},
        {"$sort": {"_id": 1}},
        {"$limit": limit},
    ]
    return [found["_id"] async for found in await db["wakes"].aggregate(pipeline)]


async def pending(db: Database, lane: str, limit: int, through: int | None = None) -> list[Wake]:
    query = _PENDING | {"lane": lane} | ({} if through is None else {"seq": {"$lte": through}})
    found = await db["wakes"].find(query, sort=[("seq", 1)], limit=limit).to_list()
    return [Wake.model_validate(record) for record in found]


async def mark_started(db: Database, started: Sequence[Wake]) -> None:
    """Leaves alone a wake that has ended meanwhile, or been redriven."""
    attempts = [{"_id": wake.id, "attempt": wake.attempt, **_PENDING} for wake in started]
    await db["wakes"].update_many({"$or": attempts}, {"$set": {"status": "started", "checkedAt": clock.now()}})


async def take_unchecked(db: Database, before: datetime) -> Wake | None:
    """A started wake whose workflow nobody has looked at since then. It now counts as looked at."""
    found = await db["wakes"].find_one_and_update({"checkedAt": {"$lt": before}}, {"$set": {"checkedAt": clock.now()}})
    return Wake.model_validate(found) if found else None


async def lag(db: Database) -> Lag:
    oldest = await db["wakes"].find_one(_PENDING, sort=[("queuedAt", 1)])
    if oldest is None:
        return Lag(pending=0, oldest_seconds=0)
    count = await db["wakes"].count_documents(_PENDING | {"queuedAt": {"$gte": oldest["queuedAt"]}})
    return Lag(pending=count, oldest_seconds=(clock.now() - oldest["queuedAt"]).total_seconds())


async def take_lease(db: Database, lane: str, holder: str, length: timedelta) -> bool:
    now = clock.now()
    free = {"_id": lane, "$or": [{"until": {"$lte": now}}, {"holder": holder}]}
    try:
        await db["wake_leases"].update_one(free, {"$set": {"holder": holder, "until": now + length}}, upsert=True)
    except DuplicateKeyError:
        return False
    return True


async def release_lease(db: Database, lane: str, holder: str) -> None:
    await db["wake_leases"].delete_one({"_id": lane, "holder": holder})


def _document(wake: Wake) -> Document:
    order = f"{wake.queued_at:%Y%m%d%H%M%S%f}-{wake.seq:012d}-{wake.id}"
    # Most wakes have no `runIds`, and leaving the key out keeps them out of its index.
    fields = wake.model_dump(exclude=None if wake.run_ids else {"run_ids"})
    return {"_id": wake.id, "lane": lane_of(wake.tenant, wake.namespace), "order": order, **fields}
