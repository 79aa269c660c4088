"""How far each cron trigger has ticked.

The position is kept in the trigger's subscription document, so it is replaced and deleted together with the trigger.
A document that has no position was written by release 0.1.0, which left the timing to a Temporal Schedule.
"""

from datetime import datetime

from pymongo import IndexModel

from loopplan.base.shapes import Model
from loopplan.model.messages import OPEN_STATUSES
from loopplan.model.state import Subscriber
from loopplan.store import wakes
from loopplan.store.database import Database, Document, Transaction

_CRON = {"onlyFrom.type": "trigger"}
_OPEN_RUN = {"status": "running", "startedBy.type": "trigger"}
INDEXES = {
    "subscriptions": [IndexModel("due", partialFilterExpression=_CRON)],
    "runs": [IndexModel(["tenant", "plan", "startedBy.id"], partialFilterExpression=_OPEN_RUN)],
}
TOPIC = "schedules"


class Schedule(Model):
    tenant: str
    subscriber: Subscriber
    snapshot: str
    ticked_until: datetime | None = None
    """Every tick up to this time has been dealt with."""
    due: datetime | None = None
    """When a worker must next look at the schedule."""
    from_temporal: bool = True
    """The trigger was last published by release 0.1.0."""


async def get(db: Database, tx: Transaction | None, tenant: str, trigger_id: str) -> Schedule | None:
    found = await db["subscriptions"].find_one(_place(tenant, trigger_id), session=tx.session if tx else None)
    return Schedule.model_validate(found) if found else None


async def earliest(db: Database, limit: int) -> list[Schedule]:
    """The schedules that are due soonest, in all tenants. Those that have no position come first."""
    found = await db["subscriptions"].find(_CRON, sort=[("due", 1)], limit=limit).to_list()
    return [Schedule.model_validate(document) for document in found]


async def save(db: Database, tx: Transaction, schedule: Schedule) -> None:
    position = schedule.model_dump(include={"ticked_until", "due", "from_temporal"})
    place = _place(schedule.tenant, schedule.subscriber.id)
    await db["subscriptions"].update_one(place, {"$set": position}, session=tx.session)


async def postpone(db: Database, schedule: Schedule, due: datetime) -> None:
    """Does nothing if the schedule has moved on since it was read."""
    place = _place(schedule.tenant, schedule.subscriber.id) | {"due": schedule.due}
    await db["subscriptions"].update_one(place, {"$set": {"due": due}})


async def published_at(db: Database, tx: Transaction, schedule: Schedule) -> datetime | None:
    place = {"_id": f"{schedule.tenant}/Trigger/{schedule.subscriber.id}"}
    found = await db["directory"].find_one(place, ["updatedAt"], session=tx.session)
    return found["updatedAt"] if found else None


async def has_pending_start(db: Database, tx: Transaction, schedule: Schedule, namespace: str) -> bool:
    """Whether an earlier tick still waits for its run to be started."""
    lane = wakes.lane_of(schedule.tenant, namespace)
    query = {"status": "pending", "lane": lane, "subscriber": schedule.subscriber.model_dump()}
    return await db["wakes"].find_one(query, ["_id"], session=tx.session) is not None


async def open_run(db: Database, tx: Transaction, schedule: Schedule, plan: str) -> str | None:
    """The id of a run of the plan that this trigger started and that has not ended."""
    query = _OPEN_RUN | {"tenant": schedule.tenant, "plan": plan, "startedBy.id": schedule.subscriber.id}
    for status in OPEN_STATUSES:
        if found := await db["runs"].find_one(query | {"status": status}, ["_id"], session=tx.session):
            return str(found["_id"])
    return None


def _place(tenant: str, trigger_id: str) -> Document:
    return _CRON | {"_id": f"{tenant}/{Subscriber(kind='trigger', id=trigger_id)}"}
