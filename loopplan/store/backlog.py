"""How much is waiting, and since when."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from loopplan.base import clock
from loopplan.model.state import Lag
from loopplan.store.database import Database, Document
from loopplan.store.runs import IN_OUTBOX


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
