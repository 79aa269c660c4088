"""Deletes finished runs, old state events and the audit's old changes, if the operator asks for it.

Any number of workers may do it at once, and may stop at any point.
"""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated

from pydantic import Field
from pymongo import IndexModel

from loopplan.base import clock
from loopplan.base.settings import Section
from loopplan.model.dialogues import Session
from loopplan.model.runs import agent_run_key
from loopplan.model.state import Wake
from loopplan.store import attempts, usage
from loopplan.store.database import Database, Document, Transaction

# Built only once retention is turned on: nothing else reads them, and every write would pay for them.
_OWN_INDEXES = {
    "runs": [IndexModel("endedAt", sparse=True)],
    "state_events": [IndexModel("at")],
    "audit_log": [IndexModel("at")],
    "wakes": [IndexModel("resultEventId")],
    "dialogue_sessions": [IndexModel(f"{field}.eventId", sparse=True) for field in ("submission", "submissions")],
}
_BATCH = 200

_HAS_A_KEY: Document = {"$or": [{"claim": {"$exists": True}}, {"startKey": {"$exists": True}}]}
# All that stays of a run whose key must go on refusing a second start. It is no tenant's, so nobody can read it.
_STUB: Document = {
    **dict.fromkeys(("runId", "plan", "version", "status", "startedAt"), 1),
    **dict.fromkeys(("claim", "startKey", "requestDigest", "handedOut"), 1),
    "tenant": {"$literal": ""},
    "input": {"$literal": "{}"},
    "startedBy": {"$literal": {"type": "system", "id": "retention"}},
}


async def prepare(db: Database) -> None:
    for collection, indexes in _OWN_INDEXES.items():
        await db[collection].create_indexes(indexes)


async def forget_runs(db: Database, before: datetime) -> None:
    """A child run goes with the run at the top of its lineage, and no run goes while it is in the outbox."""
    ended = {"endedAt": {"$lt": before}, "lineage": {"$exists": False}, "due": {"$exists": False}}
    async for tops in _batches(db, "runs", ended):
        names = [top["_id"] for top in tops]
        busy = {"lineage": {"$in": names}, "due": {"$exists": True}}
        going = list(set(names) - set(await db["runs"].distinct("lineage", busy)))
        # A resume that found only some of a run's steps would do the others again. One that came first keeps its run.
        await db["runs"].update_many(ended | {"_id": {"$in": going}}, {"$set": {"keepsRecords": False}})
        going = await db["runs"].distinct("_id", ended | {"_id": {"$in": going}, "keepsRecords": False})
        below: Document = {"lineage": {"$in": going}}
        # A redrive asks whether any run of the family handed out work, and by then only the stub can tell.
        async for family in _batches(db, "runs", {"$or": [{"_id": {"$in": going}}, below]}):
            acted = await attempts.runs_that_acted(db, [run["_id"] for run in family])
            await db["runs"].update_many({"_id": {"$in": acted}}, {"$set": {"handedOut": True}})
        handed_out = set(await db["runs"].distinct("lineage", below | {"handedOut": True})).intersection(going)
        await db["runs"].update_many({"_id": {"$in": list(handed_out)}}, {"$set": {"handedOut": True}})
        async for children in _batches(db, "runs", below):
            await _forget(db, children)
        await _forget(db, [top for top in tops if top["_id"] in going])


async def _forget(db: Database, runs: list[Document]) -> None:
    """The record goes last, so that the next sweep finds what an interrupted one has left."""
    these = {"$in": [run["_id"] for run in runs]}
    async for steps in _batches(db, "steps", {"runId": these}):
        await db["agent_runs"].delete_many({"_id": {"$in": [_agent_run_of(step) for step in steps]}})
    for collection in ("steps", "messages", "run_events"):
        await db[collection].delete_many({"runId": these})
    if runs:
        await db["attempts"].delete_many(attempts.of_runs(these["$in"]))
        await usage.forget(db, these["$in"])
    await db["blobs"].delete_many({"workflow": these})
    # A node that names no task has its run as its task.
    await db["task_memory"].delete_many({"tenant": {"$in": [run["tenant"] for run in runs]}, "task": these})
    await db["runs"].update_many({"_id": these} | _HAS_A_KEY, [{"$project": _STUB}])
    await db["runs"].delete_many({"_id": these, "$nor": [_HAS_A_KEY]})


def _agent_run_of(step: Document) -> str:
    return f"{step['tenant']}/{agent_run_key(step['runId'], step['stepId'], step.get('revision', 1))}"


async def forget_events(db: Database, before: datetime) -> None:
    async for events in _batches(db, "state_events", {"at": {"$lt": before}}):
        # In a transaction, so that a wake is redriven either with its event or not at all.
        await db.transact(partial(_forget_events, db, [event["_id"] for event in events], before))


async def _forget_events(db: Database, names: list[str], before: datetime, tx: Transaction) -> None:
    session, among = tx.session, {"$in": names}
    found = db["wakes"].find({"$or": [{"eventId": among}, {"resultEventId": among}]}, session=session)
    wakes = [Wake.model_validate(record) async for record in found]
    needed = {wake.event_id for wake in wakes if wake.ended_at is None or wake.ended_at >= before or wake.awaits_pickup}
    # A result is read through its wake, so it stays until the sweep after the one that takes the wake.
    going = set(names) - needed - {wake.result_event_id for wake in wakes}
    marks = [f"{wake.tenant}/{key}" for wake in wakes if wake.event_id in going for key in wake.workflow_ids]
    these = {"$in": list(going)}
    await db["agent_runs"].delete_many({"_id": {"$in": marks}}, session=session)
    await db["wakes"].delete_many({"eventId": these}, session=session)
    await db["state_events"].delete_many({"_id": these}, session=session)
    await _forget_sessions(db, tx, these)


async def _forget_sessions(db: Database, tx: Transaction, events: Document) -> None:
    """An expired dialogue session goes with the last of its requests, because it is the user's way to their results."""
    submitted = {"$or": [{"submission.eventId": events}, {"submissions.eventId": events}]}
    expired = {"expiresAt": {"$lt": clock.now()}}
    for found in await db["dialogue_sessions"].find(submitted | expired, session=tx.session).to_list():
        requests = [submission.event_id for submission in Session.model_validate(found).submissions]
        if not await db["state_events"].find_one({"_id": {"$in": requests}}, ["_id"], session=tx.session):
            await db["dialogue_sessions"].delete_one({"_id": found["_id"]}, session=tx.session)


async def forget_changes(db: Database, before: datetime) -> None:
    await db["audit_log"].delete_many({"at": {"$lt": before}})


async def _batches(db: Database, collection: str, query: Document) -> AsyncIterator[list[Document]]:
    async with db[collection].find(query, ["tenant", "runId", "stepId", "revision"], batch_size=_BATCH) as found:
        while batch := await found.to_list(_BATCH):
            yield batch


SWEEP_EVERY = timedelta(hours=1)

# No less than a day: a workflow that is still winding down needs its run's blobs.
_Days = Annotated[int, Field(ge=1, le=36_500)]


class RetentionSettings(Section):
    run_retention_days: _Days | None = None
    event_retention_days: _Days | None = None
    change_retention_days: _Days | None = None


async def sweep(db: Database, settings: RetentionSettings) -> None:
    for days, forget in (
        (settings.run_retention_days, forget_runs),
        (settings.event_retention_days, forget_events),
        (settings.change_retention_days, forget_changes),
    ):
        if days:
            await prepare(db)
            await forget(db, clock.now() - timedelta(days=days))
