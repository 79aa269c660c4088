"""Stores commits and notes. Any number of them, of any runs, share one transaction and so one journal write."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pymongo import DeleteOne, InsertOne, ReplaceOne, UpdateOne

from loopplan.base import clock, jsontext
from loopplan.base.shapes import Actor
from loopplan.model.messages import (
    Accepted,
    Commit,
    Event,
    Lookup,
    Receipt,
    SeatReply,
    StepClosed,
    StepOpened,
    StretchTurn,
    Vote,
)
from loopplan.model.runs import (
    Parent,
    RunRecord,
    SeatChange,
    StepRecord,
    Withdrawal,
    message_id,
    step_digest,
)
from loopplan.model.step_requests import CallbackRequest, ChildRunRequest, Post
from loopplan.store import attempts, events, run_ends, runs, steps
from loopplan.store.database import Database, Document, Transaction

_OUTPUTS = {"finished": {"__all__": {"result": {"output"}}}}


_TIMED_OUT = Withdrawal(code="step.timed_out", message="its time ran out")
_RUN_ENDED = Withdrawal(code="run.ended", message="the run has ended")
_WENT_ON = Withdrawal(code="step.superseded", message="the run has gone on without it")
_Change = Document | UpdateOne | DeleteOne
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
        if run["status"] == "cancelled":
            return Receipt(at=self._at, refused="closed")
        if run["status"] != "running" or write.commit.number != run["commits"]:
            return Receipt(at=self._at, refused="diverged")
        return self._commit(write, run)

    def _commit(self, write: LookedUp, run: Document) -> Receipt:
        commit, seat_change = write.commit, write.seat_change
        reply = seat_change and SeatReply(
            seats=seat_change.step.seats, nudges=seat_change.nudges, voter=seat_change.voter
        )
        receipt = Receipt(at=self._at, lookups=write.lookups, business_days=write.business_days, seat_reply=reply)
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
        change: Document = {"$set": {}, "$unset": {"due": 1, "lease": 1}}
        if commit.ending:
            change = run_ends.ended(self._tx, run, commit.ending, self._at, outside=False)
        change["$set"] |= {"commits": run["commits"], "events": run["events"]}
        if commit.state is not None:
            change["$set"]["state"] = jsontext.dumps(commit.state)
        order = runs.next_order()
        for index, vote in enumerate(commit.votes):
            self._vote(run, vote, f"{order}{index:04x}")
        if seat_change:
            self._change_seats(run, seat_change)
        timed_out = {event.step_id for event in commit.events if event.port == "timed_out"} if commit.closed else set()
        for closed in commit.closed:
            self._close(commit, closed, has_timed_out=closed.step_id in timed_out)
        for index, opened in enumerate(commit.opened):
            lookup = write.lookups.get(opened.step_id)
            if lookup and lookup.error:
                continue
            if isinstance(opened.request, Post):
                self._post(run, opened, opened.request, f"{order}{index:04x}")
            if lookup:
                timeout = commit.timeouts.get(opened.step_id)
                more = write.records.get(opened.step_id, {}) | {"deadline": timeout and receipt.end_of(timeout)}
                write.steps.append(self._open(run, opened, lookup, more, f"{order}{index:04x}"))
            if isinstance(opened.request, CallbackRequest):
                change["$set"]["handedOut"] = True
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

    def _close(self, commit: Commit, closed: StepClosed, *, has_timed_out: bool) -> None:
        if closed.port:
            answer = closed.answer and closed.answer.model_dump()
            update = steps.closed("settled", self._at, port=closed.port, answer=answer)
        else:
            why = _TIMED_OUT if has_timed_out else _RUN_ENDED if commit.ending else _WENT_ON
            update = steps.closed("fenced", self._at, withdrawal=why.model_dump())
            self._fenced.append(step_digest(commit.run_id, closed.step_id))
        self._update(commit.run_id, closed.step_id, update)
        self._announce(closed.answer)

    def _append(self, run: Document, key: str | int, new: Sequence[Event]) -> Document:
        batch, *_ = documents = events.append(run, key, new, self._at)
        self._batches[batch["_id"]] = batch
        self._changes["run_events"] += documents
        self._tx.topics.add(runs.events_topic(run["_id"]))
        return batch

    def _post(self, run: Document, opened: StepOpened, post: Post, order: str) -> None:
        identity = message_id(run["_id"], opened.step_id)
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
        self._changes["messages"].append(message)

    def _open(self, run: Document, opened: StepOpened, lookup: Lookup, more: Document, order: str) -> StepRecord:
        if lookup.seats:
            more = more | {"seats": lookup.seats, "started_by": run["startedBy"], "key": run.get("key")}
        step = StepRecord(
            tenant=run["tenant"],
            run_id=run["_id"],
            step_id=opened.step_id,
            node_id=opened.node_id,
            plan=run["plan"],
            request=opened.request,
            input=opened.input,
            created_at=self._at,
            token_hash=next(iter(lookup.token_hashes), None),
            trigger_depth=run.get("triggerDepth"),
            **{"actor": lookup.actor} | more,
        )
        self._changes["steps"].append(steps.to_document(step, order))
        if step.actor and isinstance(step.request, ChildRunRequest):
            self._start_child(run, step, step.request, step.actor.id)
        else:
            self._ask(run, step)
        return step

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

    def _start_child(self, run: Document, step: StepRecord, request: ChildRunRequest, child_id: str) -> None:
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
        )
        lineage = [*run.get("lineage", ()), step.run_id, step_digest(step.run_id, step.step_id)]
        self._changes["runs"].append(runs.to_document(child, self._at) | {"lineage": lineage})
        self._tx.topics.add(runs.DUE_TOPIC)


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
