"""The record of each attempt at a job: first its start mark, and then its result."""

from collections.abc import Collection, Sequence
from datetime import datetime

from pymongo import DeleteOne, IndexModel, UpdateOne

from loopplan.base import clock
from loopplan.model.jobs import AttemptRecord, FinishedJob, Job, JobResult
from loopplan.model.runs import step_digest
from loopplan.store import steps
from loopplan.store.database import Database, Document, Transaction

# An id begins with the run's, so a run's attempts are found without another index.
INDEXES: dict[str, list[IndexModel]] = {"attempts": []}


def _id(job: Job) -> str:
    opening = f" of opening {job.opening}" if job.opening > 1 else ""
    return f"{job.run_id} {step_digest(job.run_id, job.step_id)} {job.kind} {job.target} {job.attempt}{opening}"


def of_runs(run_ids: Collection[str]) -> Document:
    # "!" is the character after the space.
    return {"$or": [{"_id": {"$gt": f"{run_id} ", "$lt": f"{run_id}!"}} for run_id in run_ids]}


def of_steps(run_id: str, step_ids: Collection[str]) -> Document:
    return of_runs([f"{run_id} {step_digest(run_id, step_id)}" for step_id in step_ids])


def to_document(record: AttemptRecord) -> Document:
    return {"_id": _id(record.job), **record.model_dump(exclude_none=True)}


async def get(db: Database, job: Job) -> AttemptRecord | None:
    if not (found := await db.by_id("attempts", _id(job))):
        return None
    result = found.get("result") and JobResult.from_stored(found["result"])
    return AttemptRecord.model_validate(found | {"result": result})


async def mark(db: Database, record: AttemptRecord) -> bool:
    """Whether the attempt is now this holder's. It may be asked again after an error."""
    document = to_document(record)
    if await db.insert("attempts", document):
        return True
    abandoned = {"heldUntil": {"$lte": clock.now()}, "ifInterrupted": None}
    free = {"_id": document["_id"], "result": None, "$or": [{"holder": record.holder}, abandoned]}
    # Whatever comes of the repeat, the request that was lost may have acted.
    lost_one_acted = {"$or": ["$actedBefore", {"$and": ["$acts", {"$ne": ["$holder", record.holder]}]}]}
    take_over = [{"$replaceWith": {"$mergeObjects": [{"$literal": document}, {"actedBefore": lost_one_acted}]}}]
    return bool((await db["attempts"].update_one(free, take_over)).matched_count)


async def hold_until(db: Database, records: Sequence[AttemptRecord], until: datetime) -> None:
    own = {"_id": {"$in": [_id(one.job) for one in records]}, "holder": {"$in": [one.holder for one in records]}}
    await db["attempts"].update_many(own, {"$set": {"heldUntil": until}})


def finishing(finished: FinishedJob, at: datetime, *, overwrite: bool) -> UpdateOne | DeleteOne:
    """The write that stores a result. An attempt that is to run again loses its mark instead."""
    job, result = finished.job, finished.result
    place = {"_id": _id(job)} | ({} if overwrite else {"result": None})
    if result.again_after is not None:
        return DeleteOne(place)
    outcome = {"result": result.model_dump_json(exclude_defaults=True), "endedAt": at}
    return UpdateOne(place, {"$set": outcome | ({"acts": False} if result.did_nothing else {})})


async def finish(db: Database, finished: Sequence[FinishedJob]) -> list[None]:
    """Store results. An attempt's first result stands."""

    async def work(tx: Transaction) -> None:
        writes = [finishing(one, clock.now(), overwrite=False) for one in finished]
        await db["attempts"].bulk_write(writes, session=tx.session)
        tx.topics.update(steps.step_topic(one.job.run_id, one.job.step_id) for one in finished)

    await db.transact(work)
    return [None] * len(finished)


async def runs_that_acted(db: Database, run_ids: Collection[str]) -> list[str]:
    """Those of the runs in which an attempt may have changed something in another system."""
    acted = {"$and": [of_runs(run_ids), {"$or": [{"acts": True}, {"actedBefore": True}]}]}
    return await db["attempts"].distinct("job.runId", acted) if run_ids else []
