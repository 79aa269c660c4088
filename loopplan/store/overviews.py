"""Reads of runs and inboxes whose cost does not grow with what they look at."""

from loopplan.base import jsontext
from loopplan.base.shapes import Actor
from loopplan.model.runs import StepRecord
from loopplan.store import steps
from loopplan.store.database import Database


async def event_count(db: Database, run_id: str) -> int:
    found = await db["runs"].find_one({"_id": run_id}, {"events": 1})
    return int(found["events"]) if found else 0


async def first_waiting(db: Database, run_id: str, limit: int) -> list[StepRecord]:
    """The oldest of a run's waiting steps, without their input."""
    found = db["steps"].find({"runId": run_id, "status": "waiting"}, {"input": 0}, sort=[("order", 1)], limit=limit)
    return [StepRecord.model_validate(step | {"ask": jsontext.loads(step["ask"]), "input": {}}) async for step in found]


async def newest_in_inbox(db: Database, tenant: str, actor: Actor, limit: int) -> list[str]:
    """The `order` of each item, newest first."""
    query = {"inbox": steps.inbox_name(tenant, actor)}
    found = db["steps"].find(query, {"_id": 0, "order": 1}, sort=[("order", -1)], limit=limit)
    return [step["order"] async for step in found]
