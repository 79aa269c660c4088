"""Published plans. A version never changes; a plan's head says which version is current."""

from datetime import datetime

from pymongo import IndexModel

from loopplan.base import clock
from loopplan.base.shapes import Actor, Model, Page
from loopplan.language.document import Audience
from loopplan.language.plan import Plan
from loopplan.model.access import Caller
from loopplan.store import audit_log, directory
from loopplan.store.database import Database, Document, Transaction

_HAS_AUDIENCE = {"visibleTo": {"$exists": True}}
INDEXES = {
    "plans": [IndexModel(["tenant", "name"]), IndexModel("tenant", partialFilterExpression=_HAS_AUDIENCE)],
    "plan_versions": [IndexModel(["tenant", "name", "digest"]), IndexModel(["tenant", "name", "order"])],
}


class VersionSummary(Model):
    name: str
    version: int
    digest: str
    description: str | None = None
    published_at: datetime
    published_by: Actor
    retired_at: datetime | None = None
    """Set on a plan's current version, while the plan is retired."""


class VersionRecord(VersionSummary):
    source: str
    compiled: str


async def publish(db: Database, by: Caller, name: str, plan: Plan, source: str) -> VersionSummary:
    """Make this content the current version. Content that was published before keeps its number."""
    tenant = by.tenant
    head, compiled, digest, description = {"_id": f"{tenant}/{name}"}, plan.text(), plan.digest(), plan.description
    earlier_digest, is_whole = plan.digest_in_format_1()
    same = [{"digest": digest}, {"digest": earlier_digest} | ({} if is_whole else {"source": source})]

    async def work(tx: Transaction) -> VersionSummary:
        versions, mine = db["plan_versions"], {"tenant": tenant, "name": name}
        if known := await versions.find_one({"$or": [mine | one for one in same]}, session=tx.session):
            summary = VersionSummary.model_validate(known)
        else:
            last = await versions.find_one(mine, {"version": 1}, sort=[("order", -1)], session=tx.session)
            summary = VersionSummary(
                name=name,
                version=last["version"] + 1 if last else 1,
                digest=digest,
                description=description,
                published_at=clock.now(),
                published_by=by.actor,
            )
            more = {"_id": f"{tenant}/{name}/{summary.version}", "order": f"{summary.version:010}"}
            record = summary.model_dump() | more | {"tenant": tenant, "source": source, "compiled": compiled}
            await versions.insert_one(record, session=tx.session)
        links: Document = {"tenant": tenant, "calls": sorted({callee for callee, _ in plan.calls()})}
        if plan.visible_to:
            links["visibleTo"] = plan.visible_to.model_dump_json()
        tx.topics.add(directory.ACCESS_TOPIC)
        old = await db["plans"].find_one_and_replace(
            head, summary.model_dump() | links, upsert=True, session=tx.session
        )
        if not old or old["version"] != summary.version or old.get("retiredAt"):
            details = {"version": summary.version, "digest": summary.digest, "previousVersion": old and old["version"]}
            await audit_log.record(db, tx, by, "plan.published", name, details, plan=name)
        return summary

    return await db.transact(work)


async def current(db: Database, tenant: str, name: str) -> VersionSummary | None:
    head = await db.by_id("plans", f"{tenant}/{name}")
    return VersionSummary.model_validate(head) if head else None


async def names(db: Database, tenant: str) -> list[str]:
    """Of every plan that the tenant has ever published."""
    return await db["plans"].distinct("name", {"tenant": tenant})


async def audiences(db: Database, tenant: str) -> dict[str, Audience]:
    """The `visibleTo` of each plan whose current version has one."""
    found = db["plans"].find({"tenant": tenant} | _HAS_AUDIENCE, ["name", "visibleTo"], hint="tenant_1")
    return {head["name"]: Audience.from_stored(head["visibleTo"]) async for head in found}


async def possible_callers(db: Database, tenant: str, name: str) -> list[str]:
    """Release 0.1.0 did not note which plans a plan calls, so any that it published may be one."""
    query = {"tenant": tenant, "retiredAt": None, "$or": [{"calls": name}, {"calls": {"$exists": False}}]}
    return [head["name"] async for head in db["plans"].find(query, ["name"], sort=[("name", 1)])]


async def retire(db: Database, by: Caller, name: str) -> None:
    async def work(tx: Transaction) -> None:
        in_use = {"_id": f"{by.tenant}/{name}", "retiredAt": None}
        change = {"$set": {"retiredAt": clock.now(), "retiredBy": by.actor.model_dump()}}
        if head := await db["plans"].find_one_and_update(in_use, change, session=tx.session):
            await audit_log.record(db, tx, by, "plan.retired", name, {"version": head["version"]}, plan=name)

    await db.transact(work)


async def get(db: Database, tenant: str, name: str, version: int) -> VersionRecord | None:
    found = await db["plan_versions"].find_one({"_id": f"{tenant}/{name}/{version}"})
    return VersionRecord.model_validate(found) if found else None


async def page(db: Database, tenant: str, cursor: str | None, limit: int) -> Page[VersionSummary]:
    return await db.page("plans", {"tenant": tenant}, "name", VersionSummary.model_validate, cursor, limit)


async def versions(db: Database, tenant: str, name: str, cursor: str | None, limit: int) -> Page[VersionSummary]:
    query, brief = {"tenant": tenant, "name": name}, {"source": 0, "compiled": 0}
    read = VersionSummary.model_validate
    return await db.page("plan_versions", query, "order", read, cursor, limit, descending=True, projection=brief)
