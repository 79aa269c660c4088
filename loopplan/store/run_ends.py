"""Ending a run's record, by its last commit or from outside the kernel, and whether it is too late to withdraw one."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from pymongo import IndexModel, UpdateOne

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Actor, JsonObject
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model.messages import Event, RunError, RunResult, Status
from loopplan.model.runs import Withdrawal, with_revision
from loopplan.store import events, runs, steps, traces
from loopplan.store.database import Database, Document, Transaction

HEAD = [
    "tenant",
    "plan",
    "key",
    "execution",
    "hasUndo",
    "endsAs",
    "isForced",
    "status",
    "commits",
    "events",
    "startedBy",
    "startedVia",
    "triggerDepth",
    "lineage",
    "plansAbove",
    "replyTo",
    *traces.RUN_FIELDS,
]
"""The part of a run's document that writing to it needs."""

UNDO_STOPPED = "undo.stopped"
_ORPHANED = RunResult(
    status="cancelled", error=RunError(code="run.cancelled", message="its parent run is no longer waiting for it")
)


def ended(tx: Transaction, run: Document, ending: RunResult, at: datetime, *, outside: bool) -> Document:
    """The update that ends a run."""
    must_undo, was_undoing = _must_undo(run, ending), run["status"] == "undoing"
    run["status"] = "undoing" if must_undo else ending.status
    change: Document = {"$set": {"status": ending.status, "endedAt": at}, "$unset": {"lease": 1, "awaitsLaunch": 1}}
    if ending.output is not None:
        change["$set"]["output"] = jsontext.dumps(ending.output)
    if ending.reply:
        change["$set"]["reply"] = ending.reply.model_dump()
    if ending.error:
        change["$set"]["error"] = ending.error.model_dump()
        change["$unset"]["claim"] = 1
    if must_undo:
        del change["$set"]["endedAt"]
        change = {"$set": change["$set"] | undoing(run.get("execution", 1), ending.status, at), "$unset": {"lease": 1}}
    if must_undo or was_undoing or outside or "lineage" in run or "replyTo" in run:
        change["$set"] |= {"due": at, "closedOutside": outside}
        tx.topics.add(runs.DUE_TOPIC)
    else:
        change["$unset"]["due"] = 1
    tx.topics.add(runs.ended_topic(run["_id"]))
    traces.run_ended(tx, run, ending, at)
    return change


def _must_undo(run: Document, ending: RunResult) -> bool:
    return bool(ending.error and run.get("hasUndo") and run["status"] == "running" and run["commits"])


def undoing(execution: int, ends_as: Status, at: datetime) -> Document:
    """The fields of a run that has its steps to undo before it ends. It keeps its business key meanwhile."""
    return {"status": "undoing", "endsAs": ends_as, "execution": execution + 1, "awaitsLaunch": True, "resumedAt": at}


def reopened(version: int, run_input: JsonObject, *, has_undo: bool, is_forced: bool, due: datetime) -> Document:
    """The update that makes an ended run a running one, in a new execution."""
    own = {"version": version, "input": jsontext.dumps(run_input), "hasUndo": has_undo, "isForced": is_forced}
    return {
        "$set": own | {"status": "running", "awaitsLaunch": True, "resumedAt": clock.now(), "due": due},
        "$unset": dict.fromkeys(("endedAt", "error", "output", "reply", "closedOutside", "endsAs", "lease"), 1),
        "$inc": {"execution": 1},
    }


async def close(
    db: Database, run_id: str, ending: RunResult, by: Actor | None = None, execution: int | None = None
) -> tuple[bool, Status | None]:
    """End a run and all below it, and fence their steps. Gives whether this call did it, and the run's status."""
    return await db.transact(lambda tx: close_in(db, tx, run_id, ending, by, execution))


async def close_in(
    db: Database, tx: Transaction, run_id: str, ending: RunResult, by: Actor | None = None, execution: int | None = None
) -> tuple[bool, Status | None]:
    """Like `close`, as part of the caller's transaction.

    With `execution`, only that one is ended, and to any other the run is as good as gone. Only so can undoing be ended.
    """
    run = await db["runs"].find_one({"_id": run_id}, HEAD, session=tx.session)
    if not run or execution not in (None, run.get("execution", 1)):
        return False, None
    if run["status"] == "undoing" and execution and ending.error:
        error = RunError(code=UNDO_STOPPED, message=f"undoing was stopped halfway: {ending.error.message}")
        ending = RunResult(status=run["endsAs"], error=error)
    elif run["status"] != "running":
        return False, run["status"]
    await _close_all(db, tx, [run], ending, by)
    await close_descendants(db, tx, [run_id], by)
    return True, ending.status


async def close_descendants(db: Database, tx: Transaction, ancestors: list[str], by: Actor | None = None) -> None:
    """A run's lineage names every run and every `call_plan` step above it."""
    query = {"lineage": {"$in": ancestors}, "status": "running"}
    if below := await db["runs"].find(query, HEAD, session=tx.session, hint="lineage_1").to_list():
        await _close_all(db, tx, below, _ORPHANED, by)


async def _close_all(db: Database, tx: Transaction, heads: list[Document], ending: RunResult, by: Actor | None) -> None:
    at = clock.now()
    waiting = {"runId": {"$in": [run["_id"] for run in heads]}, "status": "waiting"}
    fenced: dict[str, list[Event]] = defaultdict(list)
    shown = ["runId", "stepId", "nodeId", "pending", "refusals", "seats.vote.actor"]
    async for step in db["steps"].find(waiting, shown, session=tx.session):
        fenced[step["runId"]] += _fencing(step)
        tx.topics.add(steps.step_topic(step["runId"], step["stepId"]))
    told = ending.error.model_dump(include={"code", "message"}) if ending.error else {}
    withdrawal = Withdrawal(**told, by=by).model_dump() if told else None
    await traces.steps_fenced(db, tx, heads, at)
    await db["steps"].update_many(waiting, steps.closed("fenced", at, withdrawal=withdrawal), session=tx.session)
    batches, changes = [], []
    for run in heads:
        last = Event(type="run.undoing" if _must_undo(run, ending) else f"run.{ending.status}", actor=by, **told)
        batches += events.append(run, with_revision("closed", run.get("execution", 1)), [*fenced[run["_id"]], last], at)
        change = ended(tx, run, ending, at, outside=True)
        change["$set"]["events"] = run["events"]
        changes.append(UpdateOne({"_id": run["_id"]}, change))
        tx.topics.add(runs.events_topic(run["_id"]))
    await db["run_events"].insert_many(batches, session=tx.session)
    await db["runs"].bulk_write(changes, session=tx.session)


def _fencing(step: Document) -> list[Event]:
    """No worker will now process the step's pending answers, so this is the only place that can say so."""
    voters = [seat["vote"]["actor"] for seat in step.get("seats", ()) if "vote" in seat]
    refused = [refusal["requestId"] for refusal in step.get("refusals", ())]
    dropped = (one for one in step.get("pending", ()) if one["actor"] not in voters and one["requestId"] not in refused)
    about = {"step_id": step["stepId"], "node_id": step["nodeId"]}
    why = {"code": "step.fenced", "message": "the run ended before a worker had processed this answer"}
    refusals = [Event(type="answer.refused", actor=one["actor"], **about, **why) for one in dropped]
    return [*refusals, Event(type="step.fenced", **about)]


INDEXES = {"messages": [IndexModel(["runId", "order"])]}
# Any other kind of step reaches outside its run.
_WITHOUT_EFFECT = ["approval", "timer", "call_plan", "none"]
_WITHOUT_EFFECT += [name for name, node in EFFECT_TYPES.items() if not node.is_irreversible]


async def delivering(db: Database, tx: Transaction, tenant: str, key: str, wake_id: str) -> list[str]:
    """The runs with this business key that report to this wake, reruns included."""
    found = db["runs"].find({"tenant": tenant, "key": key}, ["replyTo"], session=tx.session)
    return [run["_id"] async for run in found if jsontext.loads(run.get("replyTo", "{}")).get("wakeId") == wake_id]


async def are_irreversible(db: Database, tx: Transaction, run_ids: Collection[str]) -> bool:
    """Whether a run has delivered, a person has approved, or a step has sent a message, acted or written state.

    Child runs count too. A child that has succeeded counts only by what its steps did.
    """
    session, among = tx.session, {"$in": list(run_ids)}
    related = {"$or": [{"_id": among}, {"lineage": among}]}
    family = await db["runs"].find(related, ["status", "reply", "handedOut"], session=session).to_list()
    if any(run.get("handedOut") or (run["_id"] in run_ids and _delivered(run)) for run in family):
        return True
    of_family = {"runId": {"$in": [run["_id"] for run in family]}}
    with_effect: Document = {"$or": [{"kind": {"$nin": _WITHOUT_EFFECT}}, {"kind": "approval", "port": "approved"}]}
    # A message that goes to no channel has no step record.
    posted = await db["messages"].find_one(of_family, ["_id"], session=session)
    with_effect["_id"] = {"$not": {"$regex": " unopened$"}}
    return bool(posted or await db["steps"].find_one(of_family | with_effect, ["_id"], session=session))


def _delivered(run: Document) -> bool:
    return bool(run["status"] == "succeeded" and run.get("reply", {"status": "ok"})["status"] == "ok")
