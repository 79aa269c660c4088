"""Runs' records.

A record is also its own outbox entry. If `due` is set, a worker must still start the workflow, cancel it, or report the
run's end, from that time on. The rest of the record shows which.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime, timedelta

from pymongo import IndexModel
from pymongo.errors import DuplicateKeyError

from loopplan.base import clock, jsontext
from loopplan.base.shapes import JsonObject, Model
from loopplan.base.words import words_in
from loopplan.model.messages import OPEN_STATUSES
from loopplan.model.runs import MigrationOutcome, RunHead, RunRecord
from loopplan.model.visibility import readers_of
from loopplan.store import agent_runs, attempts, traces
from loopplan.store.database import Database, Document, Transaction

IN_OUTBOX: Document = {"due": {"$exists": True}}
_HAS_ASKED: Document = {"asked": {"$exists": True}}
INDEXES = {
    "runs": [
        IndexModel(["tenant", "order"]),
        IndexModel(["tenant", "plan", "order"]),
        IndexModel(["tenant", "status", "order"]),
        IndexModel(["tenant", "plan", "status", "order"]),
        IndexModel(["tenant", "readers", "status", "order"]),
        IndexModel(["tenant", "readers", "plan", "status", "order"]),
        IndexModel(["tenant", "asked", "status", "order"], partialFilterExpression=_HAS_ASKED),
        IndexModel(["tenant", "asked", "plan", "status", "order"], partialFilterExpression=_HAS_ASKED),
        IndexModel(["tenant", "key", "order"], partialFilterExpression={"key": {"$exists": True}}),
        # Nothing in it changes after the start, and a run without words is not in it.
        IndexModel(["tenant", "words", "order"], partialFilterExpression={"words": {"$exists": True}}),
        IndexModel("claim", unique=True, sparse=True),
        IndexModel("startKey", unique=True, sparse=True),
        IndexModel("lineage", sparse=True),
        IndexModel(["tenant", "due"], partialFilterExpression=IN_OUTBOX),
        IndexModel("rerunOf", sparse=True),
        IndexModel("order", partialFilterExpression={"status": "running"}),
        IndexModel(["lineage", "status"], partialFilterExpression={"lineage": {"$exists": True}, "status": "running"}),
    ]
}
DUE_TOPIC = "runs-due"
Guard = Callable[[Transaction, RunRecord], Awaitable[None]]
"""Runs in the transaction that stores a new run. If it raises, nothing is stored."""
_AS_TEXT = ("input", "state", "output", "replyTo")
BRIEF = dict.fromkeys((*_AS_TEXT, "words"), 0)
_WORDS_OF_A_CHILD = 100
"""One transaction may store hundreds of child runs, and each word is an entry in an index."""


def ended_topic(run_id: str) -> str:
    return f"ended {run_id}"


def events_topic(run_id: str) -> str:
    return f"events {run_id}"


def next_order() -> str:
    """Text that sorts by time and that no two records share."""
    return f"{time.time_ns():016x}{secrets.token_hex(3)}"


def order_at(moment: datetime) -> str:
    """It sorts before every order from that time on, and after every earlier one."""
    nanoseconds = (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1) * 1000
    return f"{min(max(nanoseconds, 0), 16**16 - 1):016x}"


def searchable(key: str | None, run_input: JsonObject, *, is_child: bool) -> Document:
    words = [*map(key_word, words_in(key)), *words_in(run_input)[: _WORDS_OF_A_CHILD if is_child else None]]
    return {"words": words} if words else {}


def key_word(word: str) -> str:
    """The key's words are marked, because some may read a run's key and not its input."""
    return f"#{word}"


def to_document(run: RunRecord, due: datetime) -> Document:
    # An empty list would put the run in the indexes on `asked`.
    empty = {
        name
        for name in ("asked", "plans_above", "awaits_launch", "keeps_records", "has_undo", "is_forced")
        if not getattr(run, name)
    }
    document = run.model_dump(exclude_none=True, exclude={"input", "state", "output", "reply_to", *empty})
    texts = zip(_AS_TEXT, (run.input, run.state, run.output, run.reply_to), strict=True)
    readers = readers_of(run.started_by, run.started_via, [*run.plans_above, run.plan])
    own = {"_id": run.run_id, "order": next_order(), "readers": readers, "events": 0, "due": due}
    own |= searchable(run.key, run.input, is_child=run.parent is not None)
    return document | own | {name: jsontext.dumps(value) for name, value in texts if value is not None}


def _read(document: Document) -> RunRecord:
    return RunRecord.model_validate(document | {k: jsontext.loads(document[k]) for k in _AS_TEXT if k in document})


async def insert(
    db: Database, run: RunRecord, due: datetime, *, claim: str | None, start_key: str | None, guard: Guard | None = None
) -> bool:
    """False if another run has the start key, or holds the claim. A run lets go of its claim unless it succeeds."""
    unique = {name: value for name, value in (("claim", claim), ("startKey", start_key)) if value}
    document = to_document(run, due) | unique | traces.of_new_run()
    if guard is None:
        return await db.insert("runs", document)

    async def work(tx: Transaction) -> None:
        await guard(tx, run)
        await db["runs"].insert_one(document, session=tx.session)

    try:
        await db.transact(work)
    except DuplicateKeyError:
        return False
    return True


async def get(db: Database, run_id: str) -> RunRecord | None:
    found = await db.by_id("runs", run_id)
    return _read(found) if found else None


async def by_start_key(db: Database, start_key: str) -> RunRecord | None:
    return await _one(db, {"startKey": start_key})


async def by_claim(db: Database, claim: str) -> RunRecord | None:
    return await _one(db, {"claim": claim})


async def _one(db: Database, query: Document) -> RunRecord | None:
    found = await db["runs"].find_one(query)
    return _read(found) if found else None


async def summary(db: Database, tenant: str, run_id: str) -> RunHead | None:
    found = await db["runs"].find_one({"_id": run_id, "tenant": tenant}, BRIEF)
    return RunHead.model_validate(found) if found else None


async def summaries(db: Database, run_ids: Collection[str]) -> list[RunHead]:
    return [RunHead.model_validate(run) async for run in db["runs"].find({"_id": {"$in": list(run_ids)}}, BRIEF)]


async def still_running(db: Database, run_ids: Collection[str]) -> list[str]:
    found = db["runs"].find({"_id": {"$in": list(run_ids)}, "status": "running"}, {"_id": 1})
    return [document["_id"] async for document in found]


class OpenRun(Model):
    """What is needed to compare a run's record with its workflow."""

    run_id: str
    order: str
    commits: int
    due: datetime | None = None
    checked_history_length: int = 0
    execution: int = 1
    awaits_launch: bool = False


async def open_runs(db: Database, after: str, started_before: datetime, limit: int) -> list[OpenRun]:
    """Of all tenants, the oldest first."""
    query = {"status": "running", "order": {"$gt": after, "$lt": order_at(started_before)}}
    found = db["runs"].find(query, BRIEF, sort=[("order", 1)], limit=limit)
    return [OpenRun.model_validate(document) async for document in found]


async def note_checked(db: Database, run_id: str, history_length: int) -> None:
    await db["runs"].update_one({"_id": run_id}, {"$set": {"checkedHistoryLength": history_length}})


async def start_again(db: Database, run_id: str) -> None:
    """Put a run that has done nothing yet back in the outbox."""
    has_not_begun = {"_id": run_id, "status": "running", "$or": [{"commits": 0}, {"awaitsLaunch": True}]}
    await db["runs"].update_one(has_not_begun, {"$set": {"due": clock.now()}})


async def postpone(db: Database, token: str, run_id: str, seconds: float) -> None:
    """Keep a run that has been leased in the outbox."""
    later = {"$set": {"due": clock.now() + timedelta(seconds=seconds)}, "$unset": {"lease": 1}}
    await db["runs"].update_one({"_id": run_id, "lease": token}, later)


async def note_migration(db: Database, run_id: str, outcome: MigrationOutcome) -> None:
    await db["runs"].update_one({"_id": run_id}, {"$set": {"lastMigration": outcome.model_dump()}})


async def was_rerun(db: Database, run_id: str) -> bool:
    return await db["runs"].find_one({"rerunOf": run_id}, ["_id"]) is not None


async def acted_below(db: Database, run_id: str) -> set[str]:
    """Those of a run's descendants in which, or below which, an agent or another system may have acted."""
    found: set[str] = set()
    async with db["runs"].find({"lineage": run_id}, ["handedOut", "lineage"]) as below:
        while some := await below.to_list(200):
            acted = await attempts.runs_that_acted(db, [run["_id"] for run in some])
            for run in some:
                found.update([run["_id"], *run["lineage"]] if run.get("handedOut") or run["_id"] in acted else ())
    return found


async def open_in_family(db: Database, run_id: str) -> int:
    """How many runs are open below the run at the top of this one's lineage."""
    run = await db["runs"].find_one({"_id": run_id}, ["lineage"]) or {}
    query = {"lineage": {"$eq": run.get("lineage", [run_id])[0], "$exists": True}, "status": "running"}
    return await db["runs"].count_documents(query, hint="lineage_1_status_1")


async def attempts_at(db: Database, run_id: str) -> list[RunHead]:
    """A run, and every other attempt at the same business: those linked to it by reruns, and those with its key."""
    found: dict[str, Document] = {}
    linked: list[Document] = [{"_id": run_id}]
    while new := [run async for run in db["runs"].find({"$or": linked}, BRIEF) if run["_id"] not in found]:
        found |= {run["_id"]: run for run in new}
        earlier = [run["rerunOf"] for run in new if "rerunOf" in run]
        linked = [{"_id": {"$in": earlier}}, {"rerunOf": {"$in": [run["_id"] for run in new]}}]
        if "key" in (first := new[0]) and len(found) == 1:
            linked.append({name: first[name] for name in ("tenant", "plan", "key")})
    return [RunHead.model_validate(run) for run in found.values()]


async def keeps_records(db: Database, run_id: str) -> bool:
    """False for a run on an engine of an earlier release, which can be neither resumed nor open a tool's approval."""
    return bool((await db.by_id("runs", run_id, ("keepsRecords",)) or {}).get("keepsRecords"))


async def hand_out(db: Database, run_id: str) -> bool:
    """Note that an agent is about to act for the run. False if the run has ended, and the agent must not act."""
    found = await db["runs"].update_one(
        {"_id": run_id, "status": {"$in": OPEN_STATUSES}}, {"$set": {"handedOut": True}}
    )
    return bool(found.matched_count)


async def has_handed_out_work(db: Database, run_id: str) -> bool:
    """Whether an agent or another system may have acted in any run for this business, or in a run below one.

    An agent may have acted once it has been given a message to call back on, or once it has called a tool.
    """
    tops = {"$in": [run.run_id for run in await attempts_at(db, run_id)]}
    family = await db["runs"].find({"$or": [{"_id": tops}, {"lineage": tops}]}, ["handedOut"]).to_list()
    if any(run.get("handedOut") for run in family) or await attempts.runs_that_acted(
        db, [run["_id"] for run in family]
    ):
        return True
    steps = db["steps"].find({"runId": {"$in": [run["_id"] for run in family]}, "kind": "run_agent"}, ["tenant"])
    found = await steps.to_list()
    return bool(found) and await agent_runs.may_have_called_a_tool(
        db, found[0]["tenant"], (f"step:{step['_id']}" for step in found)
    )


async def tenants_with_due(db: Database) -> list[str]:
    return await db["runs"].distinct("tenant", IN_OUTBOX, hint="tenant_1_due_1")


async def lease_due(db: Database, tenant: str, most: int, lease: timedelta) -> tuple[str, list[RunRecord]]:
    """Take runs from the outbox. Unless they are settled, they fall due again when the lease ends."""
    now, token = clock.now(), secrets.token_hex(8)
    due = {"tenant": tenant, "due": {"$lte": now}}
    found = await db["runs"].find(due, {"_id": 1}, sort=[("due", 1)], limit=most).to_list()
    if not found:
        return token, []
    these = {"_id": {"$in": [document["_id"] for document in found]}}
    await db["runs"].update_many(these | due, {"$set": {"due": now + lease, "lease": token}})
    return token, [_read(document) async for document in db["runs"].find(these | {"lease": token})]


async def settle_due(db: Database, token: str, run_ids: Collection[str]) -> None:
    """A run that has entered the outbox again meanwhile has lost its lease, and stays due."""
    query = {"_id": {"$in": list(run_ids)}, "lease": token}
    await db["runs"].update_many(query, {"$unset": {"due": 1, "lease": 1}})
