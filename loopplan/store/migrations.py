"""Brings the documents of an earlier format up to date.

Every process that starts runs the migrations that are pending, and serves nothing until they are done. Several may
therefore run one at once, a process may die halfway, and a slow one may still be at it when another has begun to serve.
So a migration must change nothing when it is repeated, and must not undo what the product writes meanwhile.
"""

import logging
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from pymongo import UpdateOne
from pymongo.errors import OperationFailure

from loopplan.base import jsontext
from loopplan.base.shapes import Actor
from loopplan.model import audit
from loopplan.model.messages import Event, Seat
from loopplan.model.state import StateEvent
from loopplan.model.verdict import hash_token
from loopplan.model.visibility import readers_of
from loopplan.store import state, steps
from loopplan.store.database import Database, Document
from loopplan.store.events import audited
from loopplan.store.runs import searchable

log = logging.getLogger(__name__)

STAMP = {"_id": "format"}
"""The document in `meta` with the format's `version`, the `pending` migrations, and how far each has `reached`."""
_BATCH, _FEW = 1000, 50


@dataclass(frozen=True)
class Progress:
    """One migration's way through one collection. Processes share it, and a restart goes on from it."""

    db: Database
    name: str

    async def batches(self, collection: str, query: Document, fields: Document) -> AsyncIterator[list[Document]]:
        """A batch counts as done once the next is asked for."""
        pending, mark = STAMP | {"pending": self.name}, f"reached.{self.name}"
        while stamp := await self.db["meta"].find_one(pending):
            later = query | {"_id": {"$gt": stamp.get("reached", {}).get(self.name, "")}}
            found = self.db[collection].find(later, fields, sort=[("_id", 1)], limit=_BATCH, hint="_id_")
            if not (batch := await found.to_list()):
                return
            yield batch
            await self.db["meta"].update_one(pending, {"$max": {mark: batch[-1]["_id"]}})


async def drop_replaced_indexes(db: Database, _: Progress) -> None:
    """Nothing reads them any more, and every write would pay for them."""
    for collection, index in (
        ("runs", "due_1"),
        ("messages", "runId_1"),
        ("directory", "tenant_1_names_1"),
        ("runs", "tenant_1_starter_1_order_1"),
    ):
        with suppress(OperationFailure):
            await db[collection].drop_index(index)


async def index_runs_by_reader(db: Database, progress: Progress) -> None:
    fields = dict.fromkeys(("plan", "startedBy", "startedVia", "lineage"), 1)
    # What retention leaves of a run has no tenant, and no readers.
    async for runs in progress.batches("runs", {"tenant": {"$ne": ""}}, fields):
        above = {"_id": {"$in": list({name for run in runs for name in _runs_above(run)})}}
        plan_of = {run["_id"]: run["plan"] async for run in db["runs"].find(above, ["plan"])}
        changes = []
        for run in runs:
            plans_above = [plan_of[name] for name in _runs_above(run) if name in plan_of]
            via = Actor(**run["startedVia"]) if run.get("startedVia") else None
            readers = readers_of(Actor(**run["startedBy"]), via, [*plans_above, run["plan"]])
            change = {"readers": readers} | ({"plansAbove": plans_above} if plans_above else {})
            changes.append(UpdateOne({"_id": run["_id"]}, {"$set": change, "$unset": {"starter": 1}}))
        await db["runs"].bulk_write(changes, ordered=False)


async def note_who_was_asked(db: Database, progress: Progress) -> None:
    approvals = {"kind": "approval", "actor.type": "member"}
    async for found in progress.batches("steps", approvals, {"runId": 1, "actor": 1}):
        these = {"_id": {"$in": list({step["runId"] for step in found})}}
        family = {run["_id"]: [run["_id"], *_runs_above(run)] async for run in db["runs"].find(these, ["lineage"])}
        asked = defaultdict(set)
        for step in found:
            for run_id in family.get(step["runId"], ()):
                asked[run_id].add(step["actor"]["id"])
        if changes := [
            UpdateOne({"_id": run_id}, {"$addToSet": {"asked": {"$each": sorted(members)}}})
            for run_id, members in asked.items()
        ]:
            await db["runs"].bulk_write(changes, ordered=False)


async def give_approvals_seats(db: Database, progress: Progress) -> None:
    """An approval had an actor with a token, which becomes its one seat."""
    async for found in progress.batches("steps", {"kind": "approval", "seats": {"$exists": False}}, {"_id": 1}):
        # Each may be large, so they are read a few at a time.
        async with db["steps"].find({"_id": {"$in": [one["_id"] for one in found]}}, batch_size=_FEW) as documents:
            while some := await documents.to_list(_FEW):
                these = {"_id": {"$in": [document["runId"] for document in some]}}
                runs = {run["_id"]: run async for run in db["runs"].find(these, ["startedBy", "key"])}
                await db["steps"].bulk_write(
                    [_with_seat(one, runs.get(one["runId"], {})) for one in some], ordered=False
                )


def _with_seat(document: Document, run: Document) -> UpdateOne:
    old = steps.from_document(document | {name: run[name] for name in ("startedBy", "key") if name in run})
    assert old.actor and old.token_hash and old.spare_token
    vote = old.answer and old.answer.model_copy(update={"decision": old.port})
    seat = Seat(holder=old.actor.id, token_hashes=(old.token_hash, hash_token(old.spare_token)), vote=vote)
    step = old.model_copy(update={"seats": [seat], "seat_spares": [old.spare_token]})
    fields = step.model_dump(include={"started_by", "key"}) | steps.seating(step) | steps.searchable(step)
    if step.status != "waiting":
        del fields["approvers"]
    if vote and step.closed_at:
        order = f"{int(step.closed_at.timestamp() * 1e9):016x}{document['_id'][:10]}"
        fields |= {"decidedBy": [steps.inbox_name(step.tenant, vote.actor)], "decidedOrder": order}
    return UpdateOne({"_id": document["_id"], "seats": {"$exists": False}}, {"$set": fields})


async def note_where_agents_were_woken(db: Database, progress: Progress) -> None:
    async for events in progress.batches("state_events", {"woke.kind": "agent"}, {"value": 0}):
        read = ((found["tenant"], StateEvent.model_validate(found | {"value": None})) for found in events)
        if changes := [change for tenant, event in read for change in state.admissions(tenant, [event])]:
            await db["state_namespaces"].bulk_write(changes, ordered=False)


async def index_runs_by_word(db: Database, progress: Progress) -> None:
    async for found in progress.batches("runs", {"tenant": {"$ne": ""}}, {"_id": 1}):
        changes = []
        async for run in db["runs"].find(_these(found), ["key", "input", "parent"], batch_size=_FEW):
            if words := searchable(run.get("key"), jsontext.loads(run["input"]), is_child="parent" in run):
                changes.append(UpdateOne({"_id": run["_id"], "tenant": {"$ne": ""}}, {"$set": words}))
        if changes:
            await db["runs"].bulk_write(changes, ordered=False)


async def index_actions(db: Database, progress: Progress) -> None:
    with_actions = {"items": {"$regex": "|".join(map(re.escape, audit.ACTIONS))}}
    async for found in progress.batches("run_events", with_actions, {"runId": 1}):
        runs, changes = await _runs_of(db, found), []
        async for batch in db["run_events"].find(_these(found), ["runId", "items"], batch_size=_FEW):
            listed = [Event.model_validate(item) for item in jsontext.loads(batch["items"])]
            if (run := runs.get(batch["runId"])) and (fields := audited(run, listed)):
                changes.append(UpdateOne({"_id": batch["_id"]}, {"$set": fields}))
        if changes:
            await db["run_events"].bulk_write(changes, ordered=False)


async def index_effects(db: Database, progress: Progress) -> None:
    async for found in progress.batches("steps", {"kind": {"$in": list(audit.EFFECTS)}}, {"_id": 1}):
        await db["steps"].update_many(_these(found), {"$set": {"isEffect": True}})


async def index_messages_by_plan(db: Database, progress: Progress) -> None:
    async for found in progress.batches("messages", {}, {"runId": 1}):
        runs = await _runs_of(db, found)
        if changes := [
            UpdateOne({"_id": message["_id"]}, {"$set": {"plan": runs[message["runId"]]["plan"]}})
            for message in found
            if message["runId"] in runs
        ]:
            await db["messages"].bulk_write(changes, ordered=False)


def _these(documents: list[Document]) -> Document:
    return {"_id": {"$in": [document["_id"] for document in documents]}}


async def _runs_of(db: Database, documents: list[Document]) -> dict[str, Document]:
    these = {"_id": {"$in": list({document["runId"] for document in documents})}}
    return {run["_id"]: run async for run in db["runs"].find(these, ["tenant", "plan"])}


def _runs_above(run: Document) -> list[str]:
    """A lineage names each run above, and after it the step that called the next."""
    return list(run.get("lineage", ())[::2])


MIGRATIONS: dict[int, list[Callable[[Database, Progress], Awaitable[None]]]] = {
    3: [
        drop_replaced_indexes,
        index_runs_by_reader,
        note_who_was_asked,
        give_approvals_seats,
        note_where_agents_were_woken,
        index_runs_by_word,
        index_actions,
        index_effects,
        index_messages_by_plan,
    ],
}
"""By the format that they lead to. Their names are stored. Every document of format 1 is one of format 2."""


async def migrate(db: Database, stamp: Document, target: int) -> None:
    meta = db["meta"]
    if stamp["version"] < target:
        # The version goes up first, so that an earlier release cannot add documents behind a migration's back.
        names = [one.__name__ for version, some in MIGRATIONS.items() if version > stamp["version"] for one in some]
        change = {"$set": {"version": target}, "$addToSet": {"pending": {"$each": names}}}
        await meta.update_one(STAMP | {"version": stamp["version"]}, change)
        stamp = await meta.find_one(STAMP) or stamp
    for migration in (one for some in MIGRATIONS.values() for one in some):
        if (name := migration.__name__) in stamp.get("pending", ()):
            log.info("migrating the database: %s", name.replace("_", " "))
            await migration(db, Progress(db, name))
            await meta.update_one(STAMP, {"$pull": {"pending": name}, "$unset": {f"reached.{name}": 1}})
