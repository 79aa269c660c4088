"""Stores commits and notes. Any number of them, of any runs, share one transaction and so one journal write."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Actor
from loopplan.model.messages import (
    OPEN_STATUSES,
    Accepted,
    Commit,
    Event,
    Lookup,
    Migration,
    Receipt,
    Recorded,
    RunError,
    SeatReply,
    StepClosed,
    StepOpened,
    StretchTurn,
    Vote,
)
from loopplan.model.runs import (
    MigrationOutcome,
    Parent,
    RunRecord,
    SeatChange,
    StepOpening,
    StepRecord,
    Withdrawal,
    message_id,
    step_digest,
)
from loopplan.model.step_requests import CallbackRequest, ChildRunRequest, NoRequest, Post, UndoChildRequest
from loopplan.store import attempts, events, run_ends, runs, steps, traces
from loopplan.store.database import Database, Document, Transaction

_OUTPUTS = {"finished": {"__all__": {"result": {"output"}}}}


_TIMED_OUT = Withdrawal(code="step.timed_out", message="its time ran out")
_RUN_ENDED = Withdrawal(code="run.ended", message="the run has ended")
_WENT_ON = Withdrawal(code="step.superseded", message="the run has gone on without it")
_Change = Document | UpdateOne | DeleteOne | ReplaceOne[Document]
"""A bare document is to be inserted."""


@dataclass
class LookedUp:
    """A commit, with what the directory said of the steps that it opens."""

    commit: Commit
    lookups: dict[str, Lookup] = field(default_factory=dict)
    records: dict[str, Document] = field(default_factory=dict)
    """By the step's id: what its record has besides its look-up, and the kernel is not told."""
    seat_change: SeatChange | None = None
    business_days: dict[str, datetime] = field(default_factory=dict)
    recorded: dict[str, Recorded | None] = field(default_factory=dict)
    replaced: dict[str, Document] = field(default_factory=dict)
    """By the step's id: the records from an earlier execution of the steps that it opens."""
    children_with_undo: set[str] = field(default_factory=set)
    children_to_resume: set[str] = field(default_factory=set)
    steps: list[StepRecord] = field(default_factory=list)
    """Filled in when the commit is stored: the records of the steps that it has opened."""

    @property
    def run_id(self) -> str:
        return self.commit.run_id


@dataclass(frozen=True)
class Note:
    """Events that the kernel has no part in, such as a refusal. Each key is stored once."""

    run_id: str
    key: str
    events: Sequence[Event]


async def store(db: Database, writes: Sequence[LookedUp | Note]) -> list[Receipt]:
    return await db.transact(lambda tx: _Group(db, tx).store(writes))


async def turns(db: Database, run_id: str, after: int) -> list[StretchTurn]:
    """The turns of the stretch that began with this commit, as far as they are stored, and without their outputs."""
    found: list[StretchTurn] = []
    while not (found and found[-1].is_last):
        batch = await db["run_events"].find_one({"_id": events.batch_id(run_id, after + len(found) + 1)}, ["turn"])
        if not batch or "turn" not in batch:
            break
        found.append(StretchTurn.from_stored(batch["turn"]))
    return found


class _Group:
    def __init__(self, db: Database, tx: Transaction) -> None:
        self._db, self._tx, self._at = db, tx, clock.now()
        self._changes: dict[str, list[_Change]] = {
            name: [] for name in ("run_events", "steps", "attempts", "messages", "runs")
        }
        self._batches: dict[str, Document] = {}
        self._fenced: list[str] = []
        self._asked: dict[str, set[str]] = defaultdict(set)

    async def store(self, writes: Sequence[LookedUp | Note]) -> list[Receipt]:
        db, session = self._db, self._tx.session
        found = db["runs"].find({"_id": {"$in": [write.run_id for write in writes]}}, run_ends.HEAD, session=session)
        heads = {run["_id"]: run async for run in found}
        if maybe_stored := [_batch_id(write) for write in writes if _may_repeat(write, heads.get(write.run_id))]:
            stored = db["run_events"].find({"_id": {"$in": maybe_stored}}, {"items": 0}, session=session)
            self._batches = {batch["_id"]: batch async for batch in stored}
        for write in writes:
            if isinstance(write, LookedUp):
                write.steps.clear()
        receipts = [self._one(write, heads.get(write.run_id)) for write in writes]
        for run_id, members in self._asked.items():
            self._changes["runs"].append(
                UpdateOne({"_id": run_id}, {"$addToSet": {"asked": {"$each": sorted(members)}}})
            )
        for collection, changes in self._changes.items():
            if changes:
                await db[collection].bulk_write(_as_one_command(changes), session=session)
        await traces.steps_closed(db, self._tx, heads, writes, receipts)
        if self._fenced:
            await run_ends.close_descendants(db, self._tx, self._fenced)
        return receipts

    def _one(self, write: LookedUp | Note, run: Document | None) -> Receipt:
        if run is None:
            return Receipt(at=self._at, refused="closed")
        earlier = self._batches.get(_batch_id(write))
        if isinstance(write, Note):
            if not earlier:
                self._append(run, write.key, write.events)
                self._changes["runs"].append(UpdateOne({"_id": run["_id"]}, {"$set": {"events": run["events"]}}))
            return Receipt(at=self._at)
        if earlier and earlier["course"] == _course(write.commit):
            return Receipt.from_stored(earlier["receipt"]).model_copy(update={"is_repeat": True})
        if run["status"] == "cancelled" or write.commit.execution != run.get("execution", 1):
            return Receipt(at=self._at, refused="closed")
        if run["status"] not in OPEN_STATUSES or write.commit.number != run["commits"]:
            return Receipt(at=self._at, refused="diverged")
        return self._commit(write, run)

    def _commit(self, write: LookedUp, run: Document) -> Receipt:
        commit, seat_change = write.commit, write.seat_change
        reply = seat_change and SeatReply(
            seats=seat_change.step.seats, nudges=seat_change.nudges, voter=seat_change.voter
        )
        receipt = Receipt(
            at=self._at,
            lookups=write.lookups,
            business_days=write.business_days,
            seat_reply=reply,
            recorded=write.recorded,
        )
        started = (
            [Event(type="run.started", actor=run["startedBy"], via=run.get("startedVia"))] if commit.number == 0 else []
        )
        batch = self._append(
            run, commit.number, [*started, *commit.events, *(seat_change.events if seat_change else ())]
        )
        batch |= {"course": _course(commit), "receipt": receipt.model_dump_json(exclude_defaults=True)}
        if commit.turn:
            # The attempts keep the outputs. They must have the very results that the kernel took, for a replay.
            batch["turn"] = commit.turn.model_dump_json(exclude_defaults=True, exclude=_OUTPUTS)
            self._changes["attempts"] += (
                attempts.finishing(one, self._at, overwrite=True) for one in commit.turn.finished
            )
        self._changes["attempts"] += map(attempts.to_document, commit.marks)
        for step_id, retry in commit.retries.items():
            pending = {"$set": {"retry": retry.model_dump()}}
            self._changes["steps"].append(UpdateOne({"_id": step_digest(commit.run_id, step_id)}, pending))
        run["commits"] += 1
        # A run that is undoing stays in the outbox, which is how it is noticed if its workflow is lost.
        done = ("awaitsLaunch",) if commit.reopens == "undo" else ("due", "lease", "awaitsLaunch")
        change: Document = {"$set": {}, "$unset": dict.fromkeys(done, 1)}
        if commit.migration:
            run["hasUndo"] = commit.migration.has_undo
        if commit.ending:
            change = run_ends.ended(self._tx, run, commit.ending, self._at, outside=False)
        change["$set"] |= {"commits": run["commits"], "events": run["events"]}
        if commit.number == 0 and commit.keeps_records:
            change["$set"]["keepsRecords"] = True
        if commit.migration:
            change["$set"] |= _migrated(commit.migration)
        if commit.state is not None:
            change["$set"]["state"] = jsontext.dumps(commit.state)
        order = runs.next_order()
        for index, vote in enumerate(commit.votes):
            self._vote(run, vote, f"{order}{index:04x}")
        if seat_change:
            self._change_seats(run, seat_change)
        timed_out = {event.step_id for event in commit.events if event.port == "timed_out"} if commit.closed else set()
        for place, closed in enumerate(commit.closed):
            self._close(commit, closed, place, has_timed_out=closed.step_id in timed_out)
        for index, opened in enumerate(commit.opened):
            self._open(run, write, receipt, opened, index, f"{order}{index:04x}")
            if isinstance(opened.request, CallbackRequest) and not write.lookups[opened.step_id].error:
                change["$set"]["handedOut"] = True
        for index, failed in enumerate(commit.unopened):
            record = dict(failed) | {"request": NoRequest(), "input": {}}
            self._note_failure(run, record, (commit.number, failed.place), f"{order}x{index:04x}", commit)
        self._mark(commit)
        self._changes["runs"].append(UpdateOne({"_id": run["_id"]}, change))
        return receipt

    def _update(self, run_id: str, step_id: str, update: Document) -> None:
        self._changes["steps"].append(UpdateOne({"_id": step_digest(run_id, step_id)}, update))
        self._tx.topics.add(steps.step_topic(run_id, step_id))

    def _vote(self, run: Document, vote: Vote, order: str) -> None:
        self._update(run["_id"], vote.step_id, steps.voted(run["tenant"], vote, order, self._at))
        self._announce(vote.accepted)
        if vote.accepted.actor.id != vote.holder:
            self._note_asked(run, [vote.accepted.actor.id])

    def _announce(self, answer: Accepted | None) -> None:
        if answer and answer.request_id:
            self._tx.topics.add(steps.applied_topic(answer.request_id))

    def _change_seats(self, run: Document, change: SeatChange) -> None:
        step, refusal = change.step, steps.noting("refusals", change.refusal) if change.refusal else {}
        self._update(step.run_id, step.step_id, {"$set": steps.seating(step)} | refusal)
        self._ask(run, step)

    def _close(self, commit: Commit, closed: StepClosed, place: int, *, has_timed_out: bool) -> None:
        turn = commit.number, place
        if closed.port:
            answer = closed.answer and closed.answer.model_dump()
            update = steps.closed("settled", self._at, port=closed.port, answer=answer, turn=turn)
            update["$set"] |= {"error": closed.error.model_dump()} if closed.error else {}
            update["$set"] |= {} if closed.output is None else {"output": jsontext.dumps(closed.output)}
        else:
            why = closed.reason or (_TIMED_OUT if has_timed_out else _RUN_ENDED if commit.ending else _WENT_ON)
            update = steps.closed("fenced", self._at, withdrawal=why.model_dump(), turn=turn)
            self._fenced.append(step_digest(commit.run_id, closed.step_id))
        self._update(commit.run_id, closed.step_id, update)
        self._announce(closed.answer)

    def _append(self, run: Document, key: str | int, new: Sequence[Event]) -> Document:
        batch, *_ = documents = events.append(run, key, new, self._at)
        self._batches[batch["_id"]] = batch
        self._changes["run_events"] += documents
        self._tx.topics.add(runs.events_topic(run["_id"]))
        return batch

    def _mark(self, commit: Commit) -> None:
        """Note on steps that have ended what a resume must know of them."""
        run_id = commit.run_id
        for step_id, is_blamed in commit.blamed.items():
            for identity in (step_digest(run_id, step_id), steps.failure_id(run_id, step_id)):
                self._changes["steps"].append(UpdateOne({"_id": identity}, {"$set": {"blamed": is_blamed}}))
        for step_id in commit.undone:
            self._changes["steps"].append(UpdateOne({"_id": step_digest(run_id, step_id)}, {"$set": {"undone": True}}))
            self._changes["messages"].append(
                UpdateOne({"_id": message_id(run_id, step_id)}, {"$set": {"undone": True}})
            )

    def _record(self, run: Document, fields: Document, commit: Commit) -> StepRecord:
        own = {"tenant": run["tenant"], "run_id": run["_id"], "plan": run["plan"], "created_at": self._at}
        own |= {
            "trigger_depth": run.get("triggerDepth"),
            "undo_execution": commit.execution if commit.reopens == "undo" else None,
        }
        return StepRecord.model_validate(own | fields)

    def _note_failure(self, run: Document, fields: Document, turn: tuple[int, int], order: str, commit: Commit) -> None:
        step = self._record(run, fields | {"status": "settled", "closed_at": self._at}, commit)
        own = {
            "_id": steps.failure_id(step.run_id, step.step_id),
            "turn": turn,
            "heldApproval": fields.get("held_approval"),
            "isEffect": False,
        }
        self._changes["steps"].append(
            ReplaceOne({"_id": own["_id"]}, steps.to_document(step, order) | own, upsert=True)
        )

    def _open(
        self, run: Document, write: LookedUp, receipt: Receipt, opened: StepOpened, index: int, order: str
    ) -> None:
        commit, lookup = write.commit, write.lookups.get(opened.step_id)
        # The kernel ends such a step on reading the receipt, so before anything that the next commit closes.
        turn_of_receipt = commit.number + 1, index - len(commit.opened)
        if lookup is None:
            assert isinstance(opened.request, Post)
            return self._post(
                run, opened, opened.request, message_id(run["_id"], opened.step_id), order, turn_of_receipt
            )
        if lookup.error:
            return self._note_failure(
                run, dict(opened) | {"port": "failed", "error": lookup.error}, turn_of_receipt, order, commit
            )
        timeout = commit.timeouts.get(opened.step_id)
        fields = dict(opened) | {"actor": lookup.actor, "token_hash": next(iter(lookup.token_hashes), None)}
        fields |= {"deadline": timeout and receipt.end_of(timeout), "opening": lookup.opening}
        if lookup.seats:
            fields |= {"seats": lookup.seats, "started_by": run["startedBy"], "key": run.get("key")}
        step = self._record(run, fields | write.records.get(opened.step_id, {}), commit)
        write.steps.append(step)
        self._insert(step, order, write.replaced.get(step.step_id))
        if isinstance(step.request, Post):
            self._post(run, opened, step.request, step.client_message_id, order, None)
        if isinstance(step.request, ChildRunRequest):
            return self._start_child(run, write, step, step.request)
        return (
            self._undo_child(step, step.request) if isinstance(step.request, UndoChildRequest) else self._ask(run, step)
        )

    def _insert(self, step: StepRecord, order: str, earlier: Document | None) -> None:
        document = steps.to_document(step, order)
        if earlier is None or "kind" not in earlier:
            return self._changes["steps"].append(document)
        if step.seats and step.revision == earlier.get("revision", 1):
            # It is the same approval still, with the same votes.
            document |= {name: earlier[name] for name in ("decidedBy", "decidedOrder", "votedAt") if name in earlier}
        else:
            self._changes["steps"].append(earlier | {"_id": f"{earlier['_id']} {step.opening - 1}", "replaced": True})
        self._tx.topics.add(steps.step_topic(step.run_id, step.step_id))
        return self._changes["steps"].append(ReplaceOne({"_id": document["_id"]}, document))

    def _post(
        self, run: Document, opened: StepOpened, post: Post, identity: str, order: str, turn: tuple[int, int] | None
    ) -> None:
        """With a turn, the message is also its step's only record. An unchanged step does not post twice."""
        message = {
            "_id": identity,
            "clientMessageId": identity,
            "tenant": run["tenant"],
            "plan": run["plan"],
            "scope": post.scope,
            "order": order,
            "text": post.text,
            "mentions": post.mentions,
            "runId": run["_id"],
            "stepId": opened.step_id,
            "nodeId": opened.node_id,
            "createdAt": self._at,
        }
        once = UpdateOne({"_id": identity}, {"$setOnInsert": message}, upsert=True)
        self._changes["messages"].append(message | {"turn": turn} if turn else once)

    def _ask(self, run: Document, step: StepRecord) -> None:
        holders = [Actor(type="member", id=seat.holder) for seat in step.seats] or ([step.actor] if step.actor else [])
        self._tx.topics.update(
            steps.inbox_topic(step.tenant, one, only) for one in holders for only in (None, step.run_id)
        )
        if step.seats:
            self._note_asked(run, step.undecided)

    def _note_asked(self, run: Document, members: list[str]) -> None:
        """Whoever is asked to decide may read the status of the run, and of the runs above it."""
        for run_id in (run["_id"], *run.get("lineage", ())[::2]):
            self._asked[run_id].update(members)

    def _undo_child(self, step: StepRecord, request: UndoChildRequest) -> None:
        """Whether the child has succeeded, is undoing or has been undone, it reports to this step once it has ended."""
        error = RunError(code="run.cancelled", message="it was undone with its parent run").model_dump()
        begin = run_ends.undoing(0, "cancelled", self._at) | {
            "execution": {"$add": [{"$ifNull": ["$execution", 1]}, 1]}
        }
        begin |= {"error": {"$literal": error}, "output": "$$REMOVE", "endedAt": "$$REMOVE"}
        report = {"reportsTo": {"stepId": step.step_id, "opening": step.opening}, "due": self._at}
        self._changes["runs"].append(UpdateOne({"_id": request.run_id, "status": "succeeded"}, [{"$set": begin}]))
        self._changes["runs"].append(UpdateOne({"_id": request.run_id}, {"$set": report, "$unset": {"lease": 1}}))
        self._tx.topics.add(runs.DUE_TOPIC)

    def _start_child(self, run: Document, write: LookedUp, step: StepRecord, request: ChildRunRequest) -> None:
        assert step.actor is not None
        child_id, has_undo = step.actor.id, step.step_id in write.children_with_undo
        reports_to = StepOpening(step_id=step.step_id, opening=step.opening)
        self._tx.topics.add(runs.DUE_TOPIC)
        if child_id in write.children_to_resume:
            is_forced = run.get("isForced", False)
            change = run_ends.reopened(
                request.version, request.input, has_undo=has_undo, is_forced=is_forced, due=self._at
            )
            change["$set"]["reportsTo"] = reports_to.model_dump()
            self._changes["runs"].append(UpdateOne({"_id": child_id}, change))
            return
        child = RunRecord(
            run_id=child_id,
            tenant=step.tenant,
            plan=request.plan,
            version=request.version,
            input=request.input,
            started_by=Actor(**run["startedBy"]),
            started_via=run.get("startedVia"),
            started_at=self._at,
            parent=Parent(run_id=step.run_id, step_id=step.step_id),
            plans_above=[*run.get("plansAbove", ()), run["plan"]],
            trigger_depth=step.trigger_depth,
            has_undo=has_undo,
            reports_to=reports_to if step.opening > 1 else None,
        )
        lineage = [*run.get("lineage", ()), step.run_id, step_digest(step.run_id, step.step_id)]
        self._changes["runs"].append(
            runs.to_document(child, self._at) | {"lineage": lineage} | traces.of_child_run(run, step)
        )


def _migrated(migration: Migration) -> Document:
    own = {"version": migration.version, "input": jsontext.dumps(migration.input), "hasUndo": migration.has_undo}
    return own | {
        "isForced": migration.is_forced,
        "lastMigration": MigrationOutcome(request_id=migration.request_id).model_dump(),
    }


def _as_one_command(changes: list[_Change]) -> list[InsertOne[Document] | ReplaceOne[Document] | UpdateOne | DeleteOne]:
    """pymongo makes a round trip wherever inserts and updates alternate, so among updates an insert is an upsert."""
    if all(isinstance(change, dict) for change in changes):
        return [InsertOne(change) for change in changes if isinstance(change, dict)]
    return [ReplaceOne({"_id": one["_id"]}, one, upsert=True) if isinstance(one, dict) else one for one in changes]


def _batch_id(write: LookedUp | Note) -> str:
    return events.batch_id(write.run_id, write.key if isinstance(write, Note) else write.commit.number)


def _may_repeat(write: LookedUp | Note, run: Document | None) -> bool:
    return isinstance(write, Note) or (run is not None and write.commit.number < run["commits"])


def _course(commit: Commit) -> str:
    """Tells a repeat of a commit from another with its number, which comes from a reset or a rival stretch."""
    taken = [(event.type, event.step_id, event.port) for event in commit.events]
    answers = [closed.answer and closed.answer.fingerprint.digest for closed in commit.closed]
    return jsontext.digest([taken, answers, *([commit.turn.driver] if commit.turn else [])])
