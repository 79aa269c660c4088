"""Brings the documents of an earlier format up to date.

Every process that starts runs the migrations that are pending, and serves nothing until they are done. Several may
therefore run one at once, a process may die halfway, and a slow one may still be at it when another has begun to serve.
So a migration must change nothing when it is repeated, and must not undo what the product writes meanwhile.
"""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from pymongo import UpdateOne
from pymongo.errors import OperationFailure

from loopplan.base.shapes import Actor
from loopplan.model.state import StateEvent
from loopplan.model.visibility import readers_of
from loopplan.store import state
from loopplan.store.database import Database, Document

log = logging.getLogger(__name__)

STAMP = {"_id": "format"}
"""The document in `meta` with the format's `version`, the `pending` migrations, and how far each has `reached`."""
_BATCH = 1000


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
    async for steps in progress.batches("steps", approvals, {"runId": 1, "actor": 1}):
        these = {"_id": {"$in": list({step["runId"] for step in steps})}}
        family = {run["_id"]: [run["_id"], *_runs_above(run)] async for run in db["runs"].find(these, ["lineage"])}
        asked = defaultdict(set)
        for step in steps:
            for run_id in family.get(step["runId"], ()):
                asked[run_id].add(step["actor"]["id"])
        if changes := [
            UpdateOne({"_id": run_id}, {"$addToSet": {"asked": {"$each": sorted(members)}}})
            for run_id, members in asked.items()
        ]:
            await db["runs"].bulk_write(changes, ordered=False)


async def note_where_agents_were_woken(db: Database, progress: Progress) -> None:
    async for events in progress.batches("state_events", {"woke.kind": "agent"}, {"value": 0}):
        read = ((found["tenant"], StateEvent.model_validate(found | {"value": None})) for found in events)
        if changes := [change for tenant, event in read for change in state.admissions(tenant, [event])]:
            await db["state_namespaces"].bulk_write(changes, ordered=False)


def _runs_above(run: Document) -> list[str]:
    """A lineage names each run above, and after it the step that called the next."""
    return list(run.get("lineage", ())[::2])


MIGRATIONS: dict[int, list[Callable[[Database, Progress], Awaitable[None]]]] = {
    3: [drop_replaced_indexes, index_runs_by_reader, note_who_was_asked, note_where_agents_were_woken],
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
