"""The runtime's counters, each process's samples of itself, and how much work is waiting."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from pymongo import IndexModel, UpdateOne

from loopplan.base import clock
from loopplan.base.shapes import Model
from loopplan.model.state import Lag
from loopplan.store.database import Database, Document
from loopplan.store.runs import IN_OUTBOX

HISTORY_MINUTES = 24 * 60
_KEPT = (HISTORY_MINUTES + 1) * 60

INDEXES = {
    "runtime_counts": [IndexModel(["tenant", "minute"]), IndexModel("minute", expireAfterSeconds=_KEPT)],
    "runtime_processes": [IndexModel("at", expireAfterSeconds=_KEPT)],
}


class ProcessSample(Model):
    process: str
    at: datetime
    rss_bytes: int
    event_loop_lag_ms: float


def minute_of(moment: datetime) -> datetime:
    return moment.replace(second=0, microsecond=0)


async def add(db: Database, counts_by_tenant: Mapping[str, Counter[str]]) -> None:
    now = clock.now()
    minute = minute_of(now)
    writes = []
    for tenant, counts in counts_by_tenant.items():
        more = {"$inc": {f"counts.{name}": count for name, count in counts.items()}}
        of_minute: Document = {"$setOnInsert": {"tenant": tenant, "minute": minute}, **more}
        writes.append(UpdateOne({"_id": tenant}, {"$setOnInsert": {"since": now}, **more}, upsert=True))
        writes.append(UpdateOne({"_id": f"{tenant}/{minute:%Y%m%d%H%M}"}, of_minute, upsert=True))
    await db["runtime_counts"].bulk_write(writes, ordered=False)


async def totals(db: Database, tenant: str) -> tuple[datetime | None, Counter[str]]:
    """Since when the totals count, and the totals."""
    found = await db["runtime_counts"].find_one({"_id": tenant}) or {}
    return found.get("since"), Counter(found.get("counts", {}))


async def reset(db: Database, tenant: str) -> None:
    await db["runtime_counts"].replace_one({"_id": tenant}, {"since": clock.now()}, upsert=True)


async def by_minute(db: Database, tenant: str, start: datetime) -> dict[datetime, Counter[str]]:
    found = await db["runtime_counts"].find({"tenant": tenant, "minute": {"$gte": start}}).to_list()
    return {record["minute"]: Counter(record["counts"]) for record in found}


async def add_sample(db: Database, sample: ProcessSample) -> None:
    """A process has one sample a minute: its latest memory and its worst lag."""
    record = sample.model_dump()
    change = {"$max": {"eventLoopLagMs": record.pop("eventLoopLagMs")}, "$set": record}
    await db["runtime_processes"].update_one({"_id": f"{sample.process}/{sample.at:%Y%m%d%H%M}"}, change, upsert=True)


async def samples(db: Database, start: datetime) -> list[ProcessSample]:
    """The oldest first."""
    found = await db["runtime_processes"].find({"at": {"$gte": start}}, sort=[("at", 1)]).to_list()
    return [ProcessSample.model_validate(record) for record in found]


@dataclass(frozen=True)
class Inbox:
    tenant: str
    of_a_member: bool
    items: int
    oldest: datetime


async def tenants(db: Database) -> list[str]:
    return [tenant["_id"] async for tenant in db["tenants"].find({"_id": {"$gt": ""}}, {"_id": 1})]


async def inboxes(db: Database, tenant: str | None) -> list[Inbox]:
    """Every inbox that holds something, of one tenant or of all. The index alone answers this."""
    # "0" is the character after "/".
    names = {"$gt": f"{tenant}/", "$lt": f"{tenant}0"} if tenant else {"$gt": ""}
    pipeline: list[Document] = [
        {"$match": {"inbox": names}},
        {"$group": {"_id": "$inbox", "items": {"$sum": 1}, "first": {"$min": "$order"}}},
    ]
    return [_inbox(found) async for found in await db["steps"].aggregate(pipeline, hint="inbox_1_order_1")]


def _inbox(found: Document) -> Inbox:
    tenant, _, holder = found["_id"].partition("/")
    # An order begins with its time in nanoseconds.
    oldest = datetime.fromtimestamp(int(found["first"][:16], 16) / 1e9, UTC)
    return Inbox(tenant, holder.startswith("member:"), found["items"], oldest)


async def runs_lag(db: Database) -> Lag:
    """Measured from the run's start or end, because `due` moves on with each failed try."""
    pipeline: list[Document] = [
        {"$match": IN_OUTBOX},
        {"$group": {"_id": None, "runs": {"$sum": 1}, "since": {"$min": {"$ifNull": ["$endedAt", "$startedAt"]}}}},
    ]
    async for found in await db["runs"].aggregate(pipeline, hint="tenant_1_due_1"):
        return Lag(pending=found["runs"], oldest_seconds=(clock.now() - found["since"]).total_seconds())
    return Lag(pending=0, oldest_seconds=0)


async def runtime_totals(db: Database, names: list[str]) -> dict[str, Counter[str]]:
    found = db["runtime_counts"].find({"_id": {"$in": names}})
    return {totals["_id"]: Counter(totals.get("counts", {})) async for totals in found}
