"""Expiring leases on the runtime's slots.

All of a tenant's leases are in one document, so one atomic update counts them and adds another. Their times are
MongoDB's, so the clocks of the processes need not agree.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from pymongo import IndexModel, ReturnDocument

from loopplan.store.database import Database, Document, Transaction

INDEXES: dict[str, list[IndexModel]] = {"leases": []}

_LIVE = {"$filter": {"input": {"$ifNull": ["$held", []]}, "cond": {"$gt": ["$$this.until", "$$NOW"]}}}


@dataclass(frozen=True, slots=True)
class Claim:
    tenant: str
    agent: str | None
    subject: str
    """The session or once-only run that the slot is for, which has one lease at a time. Empty for a single call."""
    background: bool = False
    run_id: str | None = None
    limit: int | None = None
    """In place of the runtime's limits. `tenant` then names a pool of slots of its own, such as a connection's."""


@dataclass(frozen=True, slots=True)
class Limits:
    agent: int
    tenant: int

    def for_background(self) -> "Limits":
        """Four fifths, so that a burst of wakes leaves room for people in a dialogue."""
        return Limits(max(1, self.agent * 4 // 5), max(1, self.tenant * 4 // 5))


def topic(tenant: str) -> str:
    return f"slots/{tenant}"


async def take(
    db: Database, lease_id: str, claim: Claim, limits: Limits, seconds: float
) -> Literal["taken", "full", "subject_held"]:
    subject = claim.subject or lease_id
    rooms = [_fewer_than(1, subject=subject), *_room(claim, limits)]
    if claim.background and not claim.limit:
        rooms += _room(claim, limits.for_background(), background=True)
    facts = {"id": lease_id, "agent": claim.agent, "subject": subject, "background": claim.background}
    lease = {name: {"$literal": value} for name, value in facts.items()} | _until(seconds)
    steps: list[Document] = [
        {"$set": {"held": _LIVE}},
        {"$set": {"held": {"$cond": [{"$and": rooms}, {"$concatArrays": ["$held", [lease]]}, "$held"]}}},
    ]
    if claim.background:
        refused = {"$not": [{"$in": [{"$literal": lease_id}, "$held.id"]}]}
        steps.append({"$set": {"awaited": {"$or": ["$awaited", refused]}}})
    on_subject = {"held": {"$elemMatch": {"subject": subject}}}
    after = await db["leases"].find_one_and_update(
        {"_id": claim.tenant}, steps, on_subject, upsert=True, return_document=ReturnDocument.AFTER
    )
    if not after or not after.get("held"):
        return "full"
    return "taken" if after["held"][0]["id"] == lease_id else "subject_held"


async def renew(db: Database, tenant: str, lease_ids: Collection[str], seconds: float) -> None:
    renewed = {"$mergeObjects": ["$$this", _until(seconds)]}
    each = {"$cond": [{"$in": ["$$this.id", {"$literal": list(lease_ids)}]}, renewed, "$$this"]}
    await db["leases"].update_one({"_id": tenant}, [{"$set": {"held": {"$map": {"input": "$held", "in": each}}}}])


async def give_back(db: Database, tenant: str, lease_id: str) -> None:
    change = {"$pull": {"held": {"id": lease_id}}, "$set": {"awaited": False}}
    before = await db["leases"].find_one_and_update({"_id": tenant}, change, {"awaited": 1})

    async def announce(tx: Transaction) -> None:
        tx.topics.add(topic(tenant))

    if before and before.get("awaited"):
        await db.transact(announce)


async def count(db: Database, tenant: str) -> int:
    found = await db["leases"].find_one({"_id": tenant}, {"live": {"$size": _LIVE}})
    return int(found["live"]) if found else 0


def _until(seconds: float) -> Document:
    return {"until": {"$add": ["$$NOW", round(seconds * 1000)]}}


def _room(claim: Claim, limits: Limits, **among: bool) -> list[Document]:
    of_agent = [_fewer_than(limits.agent, agent=claim.agent, **among)] if claim.agent else []
    return [_fewer_than(limits.tenant, **among), *of_agent]


def _fewer_than(limit: int, **facts: object) -> Document:
    alike = [{"$eq": [f"$$this.{name}", {"$literal": value}]} for name, value in facts.items()]
    return {"$lt": [{"$size": {"$filter": {"input": "$held", "cond": {"$and": alike}}}}, limit]}
