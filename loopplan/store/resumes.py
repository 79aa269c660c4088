"""Makes a run that has ended a running one again."""

from datetime import datetime

from pymongo.errors import DuplicateKeyError

from loopplan.base import clock
from loopplan.base.shapes import Actor
from loopplan.model.messages import Event
from loopplan.model.runs import RunRecord
from loopplan.store import events, run_ends, runs
from loopplan.store.database import Database, Document, Transaction


async def reopen(
    db: Database, run: RunRecord, by: Actor, due: datetime, claim: str | None, guard: runs.Guard
) -> bool | None:
    """`run` is the record as it is to be. False if another run holds the claim, and None if the record has changed."""

    async def work(tx: Transaction) -> bool | None:
        as_it_was: Document = {"_id": run.run_id, "status": {"$in": ["failed", "cancelled"]}}
        as_it_was["keepsRecords"] = {"$ne": False}
        head = await db["runs"].find_one(as_it_was, run_ends.HEAD, session=tx.session)
        if not head or head.get("execution", 1) != run.execution - 1:
            return None
        await guard(tx, run)
        message = f"on version {run.version}" + (", with force" if run.is_forced else "")
        resumed = Event(type="run.resumed", actor=by, attempt=run.execution, message=message)
        batches = events.append(head, f"resumed {run.execution}", [resumed], clock.now())
        change = run_ends.reopened(run.version, run.input, has_undo=run.has_undo, is_forced=run.is_forced, due=due)
        change["$set"] |= {"events": head["events"]} | ({"claim": claim} if claim else {})
        await db["runs"].update_one({"_id": run.run_id}, change, session=tx.session)
        await db["run_events"].insert_many(batches, session=tx.session)
        tx.topics.add(runs.events_topic(run.run_id))
        return True

    try:
        return await db.transact(work)
    except DuplicateKeyError:
        return False


async def forget_failures(db: Database, run_id: str, standing: list[str]) -> None:
    """Remove the records of the failures to open a step that the new execution will try again, or come to again.

    `standing` are those that its dry run has come to already.
    """
    again = [{"blamed": True, "heldApproval": {"$ne": True}}, {"kind": "none", "port": "failed"}]
    unopened = {"runId": run_id, "status": "settled", "_id": {"$regex": " unopened$"}}
    await db["steps"].delete_many(unopened | {"stepId": {"$nin": standing}, "$or": again})
