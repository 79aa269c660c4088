"""A record of each model call, and running totals of them for each run and each tenant.

A call is stored with one plain write, which is safe to repeat. While its record has `due`, the totals do not include
it. `add_up` later adds many records to the totals and removes their `due` in one transaction, so none is counted twice,
and no call waits for the few documents that every process changes. A call that is under way is due only after its
deadline: if its record is still unfinished then, its process has died.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from pymongo import IndexModel, ReplaceOne, UpdateOne
from pymongo.errors import BulkWriteError

from loopplan.base import clock, jsontext
from loopplan.model.runs import step_digest
from loopplan.model.usage import Dimension, ModelCallRecord, Spender, Usage, UsageRow
from loopplan.store.database import Database, Document, Transaction, only_duplicates

_UNCOUNTED: Document = {"due": {"$exists": True}}
INDEXES = {
    "model_calls": [
        IndexModel(["within", "startedAt"], partialFilterExpression={"within": {"$exists": True}}),
        IndexModel("within", partialFilterExpression=_UNCOUNTED),
        IndexModel("due", sparse=True),
        IndexModel("expiresAt", sparse=True, expireAfterSeconds=0),
    ],
    "run_usage": [],
    "tenant_usage": [IndexModel(["tenant", "by", "day"])],
}
# Money is added up in whole billionths of a dollar, so that a total does not depend on the order of its calls.
_A_DOLLAR = 10**9
_AMOUNTS = ("calls", "promptTokens", "completionTokens", "cost", "unpriced")
_SUMS = {name: {"$sum": f"${name}"} for name in _AMOUNTS}
_ALL_DAYS = ""
_BATCH = 1000
# Nothing shows a single call of a dialogue or a wake. Its record is kept only so that a repeated write finds it.
_KEPT_WITHOUT_A_RUN = timedelta(days=30)


@dataclass(frozen=True, slots=True)
class CallWrite:
    id: str
    spender: Spender
    lineage: Sequence[str]
    """Each run above the spender's, followed by the digest of its step that made the child."""
    record: ModelCallRecord
    due: datetime


@dataclass(frozen=True, slots=True)
class RunVersion:
    run_id: str
    plan: str
    version: int
    lineage: Sequence[str]


async def version_of(db: Database, run_id: str) -> RunVersion | None:
    found = await db.by_id("runs", run_id, ("plan", "version", "lineage"))
    return RunVersion(run_id, found["plan"], found["version"], found.get("lineage", ())) if found else None


async def save(db: Database, calls: Collection[CallWrite]) -> None:
    """A call's first ending stands."""
    writes = [ReplaceOne({"_id": call.id, "outcome": "running"}, _document(call), upsert=True) for call in calls]
    try:
        await db["model_calls"].bulk_write(writes, ordered=False)
    except BulkWriteError as error:
        if not only_duplicates(error):
            raise


def _document(call: CallWrite) -> Document:
    spender, cost = call.spender, call.record.cost_usd
    amounts = {"calls": 1, "cost": round((cost or 0) * _A_DOLLAR), "unpriced": int(cost is None)}
    document = call.record.model_dump() | amounts | {"tenant": spender.tenant, "plan": spender.plan, "due": call.due}
    if spender.run_id and spender.step_id:
        return document | {"within": [*call.lineage, spender.run_id, step_digest(spender.run_id, spender.step_id)]}
    return document | {"expiresAt": call.due + _KEPT_WITHOUT_A_RUN}


async def add_up(db: Database) -> None:
    """Add every call that is due to the totals. Any number of processes may do it at once."""
    due = {"due": {"$lte": clock.now()}}

    async def work(tx: Transaction) -> int:
        calls = await db["model_calls"].find(due, limit=_BATCH, batch_size=_BATCH + 1, session=tx.session).to_list()
        if calls:
            outcome = {"$cond": [{"$eq": ["$outcome", "running"]}, "interrupted", "$outcome"]}
            counted: list[Document] = [{"$set": {"outcome": outcome}}, {"$unset": "due"}]
            these = {"_id": {"$in": [call["_id"] for call in calls]}}
            await db["model_calls"].update_many(these, counted, session=tx.session)
        for collection, writes in _increments(calls).items():
            if writes:
                await db[collection].bulk_write(writes, session=tx.session)
        return len(calls)

    while await db["model_calls"].find_one(due, ["_id"]) and await db.transact(work) == _BATCH:
        pass


def _increments(calls: list[Document]) -> dict[str, list[UpdateOne]]:
    runs = defaultdict[str, Counter[str]](Counter)
    tenants = defaultdict[tuple[str, str, str, str | None], Counter[str]](Counter)
    for call in calls:
        amounts, day = {name: call[name] for name in _AMOUNTS}, call["startedAt"].date().isoformat()
        for run_id in call.get("within", ())[::2]:
            runs[run_id].update(amounts)
        tenants[call["tenant"], "day", day, day].update(amounts)
        for by in ("agent", "plan", "model"):
            for period in (day, _ALL_DAYS):
                tenants[call["tenant"], by, period, call[by]].update(amounts)

    def of_tenant(place: tuple[str | None, ...], more: Counter[str]) -> UpdateOne:
        fields = dict(zip(("tenant", "by", "day", "key"), place, strict=True))
        return UpdateOne({"_id": jsontext.dumps(place)}, {"$setOnInsert": fields, "$inc": more}, upsert=True)

    return {
        "run_usage": [UpdateOne({"_id": run_id}, {"$inc": more}, upsert=True) for run_id, more in runs.items()],
        "tenant_usage": [of_tenant(place, more) for place, more in tenants.items()],
    }


def _usage(sums: Document) -> Usage:
    cost = sums["cost"] / _A_DOLLAR
    return Usage.model_validate(sums | {"costUsd": None if sums["unpriced"] else cost, "knownCostUsd": cost})


async def of_run(db: Database, run_id: str) -> Usage:
    """With its children, and with the calls that are under way."""
    pipeline: list[Document] = [
        {"$match": {"within": run_id} | _UNCOUNTED},
        {"$unionWith": {"coll": "run_usage", "pipeline": [{"$match": {"_id": run_id}}]}},
        {"$group": {"_id": None, **_SUMS}},
    ]
    # One snapshot, or a call that is being added up could be seen in both collections.
    found = await db["model_calls"].aggregate(pipeline, hint="within_1", readConcern={"level": "snapshot"})
    return next(map(_usage, await found.to_list()), Usage())


async def of_steps(db: Database, run_id: str, step_ids: Collection[str]) -> dict[str, Usage]:
    """By step id, in one query. A `call_plan` step has the usage of its child. A step that made no call is left out."""
    names = {step_digest(run_id, step_id): step_id for step_id in step_ids}
    these = {"$match": {"within": {"$in": list(names), "$exists": True}}}
    pipeline: list[Document] = [these, {"$unwind": "$within"}, these, {"$group": {"_id": "$within", **_SUMS}}]
    found = await db["model_calls"].aggregate(pipeline, hint="within_1_startedAt_1")
    return {names[sums["_id"]]: _usage(sums) async for sums in found}


async def calls_of(db: Database, run_id: str, step_id: str | None = None, limit: int = 200) -> list[ModelCallRecord]:
    """The latest calls of one step, or of the whole run, with those of children. The oldest of them comes first."""
    query = {"within": {"$eq": run_id if step_id is None else step_digest(run_id, step_id), "$exists": True}}
    found = db["model_calls"].find(query, sort=[("startedAt", -1)], limit=limit, hint="within_1_startedAt_1")
    return [ModelCallRecord.model_validate(call) for call in reversed(await found.to_list())]


async def of_tenant(db: Database, tenant: str, by: Dimension, since: date | None, until: date | None) -> list[UsageRow]:
    """Of the calls that have been added up, in no order. Both days are included."""
    period = {"$gte": (since or date.min).isoformat(), "$lte": (until or date.max).isoformat()}
    match = {"tenant": tenant, "by": by, "day": period if since or until or by == "day" else _ALL_DAYS}
    found = await db["tenant_usage"].aggregate([{"$match": match}, {"$group": {"_id": "$key", **_SUMS}}])
    return [UsageRow(**dict(_usage(sums)), key=sums["_id"]) async for sums in found]


async def by_tenant_and_model(db: Database, tenants: list[str]) -> dict[tuple[str, str], Usage]:
    found = db["tenant_usage"].find({"tenant": {"$in": tenants}, "by": "model", "day": _ALL_DAYS})
    return {(sums["tenant"], sums["key"]): _usage(sums) async for sums in found}


async def forget(db: Database, run_ids: list[str]) -> None:
    """The tenants' totals stay."""
    await add_up(db)
    await db["model_calls"].delete_many({"within": {"$in": run_ids, "$exists": True}}, hint="within_1_startedAt_1")
    await db["run_usage"].delete_many({"_id": {"$in": run_ids}})
