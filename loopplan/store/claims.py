"""Claims on the items in an agent's inbox. A claim is a lease, kept in the step's record."""

import secrets
from collections.abc import Collection
from datetime import datetime, timedelta

from loopplan.base import clock
from loopplan.base.shapes import Actor
from loopplan.model.runs import StepRecord, step_digest
from loopplan.store import steps
from loopplan.store.database import Database, Document


def _inbox(tenant: str, actor: Actor, node_ids: Collection[str] | None) -> Document:
    return {"inbox": steps.inbox_name(tenant, actor)} | (
        {} if node_ids is None else {"nodeId": {"$in": list(node_ids)}}
    )


async def take(
    db: Database, tenant: str, actor: Actor, node_ids: Collection[str] | None, limit: int, seconds: float
) -> list[StepRecord]:
    """The oldest items that nobody holds."""
    while True:
        free = _inbox(tenant, actor, node_ids) | {"claimedUntil": {"$not": {"$gt": clock.now()}}}
        found = await db["steps"].find(free, ["_id"], sort=[("order", 1)], limit=limit).to_list()
        if not found:
            return []
        these, mark = {"_id": {"$in": [step["_id"] for step in found]}}, f"claim_{secrets.token_hex(8)}"
        claim_id = {"$concat": [mark, {"$substrBytes": ["$_id", 0, 8]}]}
        claim = {"claimId": claim_id, "claimedUntil": clock.now() + timedelta(seconds=seconds), "leaseSeconds": seconds}
        await db["steps"].update_many(free | these, [{"$set": claim}], hint="_id_")
        held = [steps.from_document(step) async for step in db["steps"].find(these, sort=[("order", 1)])]
        # If other claims have got all of these first, there may be more behind them.
        if won := [step for step in held if step.status == "waiting" and (step.claim_id or "").startswith(mark)]:
            return won


async def first_expiry(db: Database, tenant: str, actor: Actor, node_ids: Collection[str] | None) -> datetime | None:
    found = await db["steps"].find_one(_inbox(tenant, actor, node_ids), ["claimedUntil"], sort=[("claimedUntil", 1)])
    return found.get("claimedUntil", clock.now()) if found else None


async def extend(db: Database, step: StepRecord, claim_id: str, until: datetime) -> bool:
    held = {"_id": step_digest(step.run_id, step.step_id), "status": "waiting", "claimId": claim_id}
    return bool((await db["steps"].update_one(held, {"$set": {"claimedUntil": until}})).matched_count)
