"""The record of each change to a tenant's plans, directory and credentials. Every such change comes through here."""

from pymongo import IndexModel

from loopplan.base import clock, jsontext
from loopplan.base.shapes import JsonObject
from loopplan.model.access import Caller
from loopplan.store import runs
from loopplan.store.database import Database, Transaction

INDEXES = {
    "audit_log": [IndexModel(["tenant", "plan", "at", "_id"]), IndexModel(["tenant", "actors", "plan", "at", "_id"])]
}
NO_PLAN = ""


async def record(
    db: Database,
    tx: Transaction,
    by: Caller,
    kind: str,
    subject: str,
    details: JsonObject | None = None,
    plan: str = NO_PLAN,
) -> None:
    """In the transaction of the change itself. `details` must hold no secret."""
    document = {
        "_id": runs.next_order(),
        "tenant": by.tenant,
        "plan": plan,
        "at": clock.now(),
        "type": kind,
        "actor": by.actor.model_dump(),
        "actors": [by.actor.id],
        "credential": by.credential and by.credential.model_dump(),
        "subject": subject,
        "details": jsontext.dumps(details or {}),
    }
    await db["audit_log"].insert_one(document, session=tx.session)
