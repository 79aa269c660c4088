"""The runtime's counters for each tenant, in total and by the minute, and each process's samples of itself."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from pymongo import IndexModel, UpdateOne

from loopplan.base import clock
from loopplan.base.shapes import Model
from loopplan.store.database import Database, Document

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
