"""Ending a run's record: by its own last commit, or from outside the kernel."""

from collections import defaultdict
from datetime import datetime

from pymongo import UpdateOne

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Actor
from loopplan.model.messages import Event, RunError, RunResult, Status
from loopplan.store import events, runs, steps
from loopplan.store.database import Database, Document, Transaction

HEAD = ["tenant", "plan", "status", "commits", "events", "startedBy", "triggerDepth", "lineage", "replyTo"]
"""The part of a run's document that writing to it needs."""

_ORPHANED = RunResult(status="cancelled", error=RunError(code="run.cancelled", message="its parent no longer waits"))


def ended(tx: Transaction, run: Document, ending: RunResult, at: datetime, *, outside: bool) -> Document:
    """The update that ends a run."""
    run["status"] = ending.status
    change: Document = {"$set": {"status": ending.status, "endedAt": at}, "$unset": {"lease": 1}}
    if ending.output is not None:
        change["$set"]["output"] = jsontext.dumps(ending.output)
    if ending.reply:
        change["$set"]["reply"] = ending.reply.model_dump()
    if ending.error:
        change["$set"]["error"] = ending.error.model_dump()
        change["$unset"]["claim"] = 1
    if outside or "lineage" in run or "replyTo" in run:
        change["$set"] |= {"due": at, "closedOutside": outside}
        tx.topics.add(runs.DUE_TOPIC)
    else:
        change["$unset"]["due"] = 1
    tx.topics.add(runs.ended_topic(run["_id"]))
    return change


async def close(db: Database, run_id: str, ending: RunResult, by: Actor | None = None) -> tuple[bool, Status | None]:
    """End a run and all below it, and fence their steps. Gives whether this call did it, and the run's status."""
    return await db.transact(lambda tx: close_in(db, tx, run_id, ending, by))


async def close_in(
    db: Database, tx: Transaction, run_id: str, ending: RunResult, by: Actor | None = None
) -> tuple[bool, Status | None]:
    """Like `close`, as part of the caller's transaction."""
    run = await db["runs"].find_one({"_id": run_id}, HEAD, session=tx.session)
    if not run or run["status"] != "running":
        return False, run["status"] if run else None
    await _close_all(db, tx, [run], ending, by)
    await close_descendants(db, tx, [run_id])
    return True, ending.status


async def close_descendants(db: Database, tx: Transaction, ancestors: list[str]) -> None:
    """A run's lineage names every run and every `call_plan` step above it."""
    query = {"lineage": {"$in": ancestors}, "status": "running"}
    if below := await db["runs"].find(query, HEAD, session=tx.session, hint="lineage_1").to_list():
        await _close_all(db, tx, below, _ORPHANED, None)


async def _close_all(db: Database, tx: Transaction, heads: list[Document], ending: RunResult, by: Actor | None) -> None:
    at = clock.now()
    waiting = {"runId": {"$in": [run["_id"] for run in heads]}, "status": "waiting"}
    fenced = defaultdict(list)
    async for step in db["steps"].find(waiting, {"runId": 1, "stepId": 1, "nodeId": 1}, session=tx.session):
        fenced[step["runId"]].append(Event(type="step.fenced", step_id=step["stepId"], node_id=step["nodeId"]))
        tx.topics.add(steps.step_topic(step["runId"], step["stepId"]))
    await db["steps"].update_many(waiting, steps.closed("fenced", at), session=tx.session)
    told = ending.error.model_dump(include={"code", "message"}) if ending.error else {}
    last = Event(type=f"run.{ending.status}", actor=by, **told)
    batches, changes = [], []
    for run in heads:
        batches += events.append(run, "closed", [*fenced[run["_id"]], last], at)
        change = ended(tx, run, ending, at, outside=True)
        change["$set"]["events"] = run["events"]
        changes.append(UpdateOne({"_id": run["_id"]}, change))
        tx.topics.add(runs.events_topic(run["_id"]))
    await db["run_events"].insert_many(batches, session=tx.session)
    await db["runs"].bulk_write(changes, session=tx.session)
