"""What MongoDB holds about runs, as the rest of the code sees it. Pure."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Literal

from loopplan.base.shapes import Actor, Failure, JsonObject, Model
from loopplan.model.messages import (
    OPEN_STATUSES,
    Accepted,
    Event,
    Fingerprint,
    PendingRetry,
    RunError,
    RunFacts,
    RunReply,
    Seat,
    Status,
)
from loopplan.model.step_requests import ApprovalRequest, StoredRequest


class Parent(Model):
    run_id: str
    step_id: str


class StepOpening(Model):
    step_id: str
    opening: int = 1


class RunSummary(Model):
    run_id: str
    plan: str
    version: int
    status: Status = "running"
    key: str | None = None
    started_by: Actor
    started_via: Actor | None = None
    """The agent that started it on that member's behalf."""
    started_at: datetime
    ended_at: datetime | None = None
    error: RunError | None = None
    reply: RunReply | None = None
    parent: Parent | None = None
    rerun_of: str | None = None

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_STATUSES

    def belongs_to(self, actor: Actor) -> bool:
        return actor in (self.started_by, self.started_via)


class RunListing(RunSummary):
    """A run's summary as one caller may see it."""

    limited: bool = False
    """The caller was only asked to decide in the run, so all but its status and their own steps is left out."""


class RunHead(RunSummary):
    """A run's summary, with what decides who reads it."""

    tenant: str
    plans_above: list[str] = []
    """For a child run: the plan of each run above it."""
    asked: list[str] = []
    """The members who have been asked to decide in it or below it."""


class LateRefusal(Model):
    """Why the workflow refused a request that was in order when the API sent it."""

    request_id: str | None
    status: int
    code: str
    message: str


class MigrationOutcome(Model):
    request_id: str
    refusal: LateRefusal | None = None


class RunRecord(RunHead):
    input: JsonObject
    state: JsonObject = {}
    output: JsonObject | None = None
    commits: int = 0
    trigger_depth: int | None = None
    """The depth of the state event that led to this run, if one did."""
    reply_to: JsonObject | None = None
    """Where the state layer wants the outcome, in its own terms."""
    request_digest: str | None = None
    closed_outside: bool = False
    """The record was closed by a cancellation, so the workflow may still have to be told."""

    execution: int = 1
    awaits_launch: bool = False
    """Its latest execution, which is not its first, has yet to store a commit."""
    keeps_records: bool = False
    has_undo: bool = False
    is_forced: bool = False
    """The latest resume may repeat or leave behind unsafe effects."""
    ends_as: Status | None = None
    """While it is undoing."""
    reports_to: StepOpening | None = None
    """The step of the parent that waits for it, unless that is the one that started it."""
    last_migration: MigrationOutcome | None = None

    @property
    def workflow_id(self) -> str:
        return workflow_id(self.run_id, self.execution if self.status == "undoing" else None)

    def facts(self) -> RunFacts:
        return RunFacts(
            id=self.run_id,
            tenant=self.tenant,
            plan=self.plan,
            version=self.version,
            key=self.key,
            started_by=self.started_by,
            started_at=self.started_at,
            execution=self.execution,
        )


class PendingAnswer(Model):
    """An answer that Temporal has stored, and that no worker had processed a moment later."""

    request_id: str
    actor: Actor
    fingerprint: Fingerprint
    decision: str | None = None
    seat: int | None = None
    sent_at: datetime


class Withdrawal(Failure):
    """Why a step was fenced."""

    by: Actor | None = None


class StepRecord(Model):
    """A step that had to wait for something, or that failed."""

    tenant: str
    run_id: str
    step_id: str
    node_id: str
    plan: str
    request: StoredRequest
    input: JsonObject
    created_at: datetime
    status: Literal["waiting", "settled", "fenced"] = "waiting"
    actor: Actor | None = None
    """The responder, or the assignee unless a group is asked; for `call_plan`, the child run."""
    token_hash: str | None = None
    spare_token: str | None = None
    trigger_depth: int | None = None
    port: str | None = None
    answer: Accepted | None = None
    closed_at: datetime | None = None
    claim_id: str | None = None
    claimed_until: datetime | None = None
    lease_seconds: float | None = None
    retry: PendingRetry | None = None

    seats: list[Seat] = []
    seat_spares: list[str] = []
    """Each seat's spare token."""
    barred: list[str] = []
    """The members whom no change may bring into an approval, because the plan excludes them."""
    started_by: Actor | None = None
    key: str | None = None
    deadline: datetime | None = None
    pending: list[PendingAnswer] = []
    refusals: list[LateRefusal] = []
    withdrawal: Withdrawal | None = None
    item: str | None = None
    output: str | None = None
    """Of an answer, as JSON text."""
    error: Failure | None = None
    revision: int = 1
    """It goes up when the step is done anew as something else, and so gets new tokens and a new idempotency key."""
    opening: int = 1
    """It goes up whenever a resume opens the step again."""
    undone: bool = False
    reversed: bool = False
    """It was undone by its own `undo`, and not only by those in its child run."""
    child_opening: int = 1
    """The opening that began its child run. Later ones resume that run, until the call has been reversed."""
    undo_execution: int | None = None
    """Set if the step is an undo, which is part of that execution."""

    @property
    def subject(self) -> str:
        """What the step's tokens and idempotency keys are made from."""
        return with_revision(self.step_id, self.revision)

    @property
    def work_key(self) -> str:
        """For an outside agent's work on the step, which begins afresh with each opening."""
        return step_digest(self.run_id, with_revision(self.step_id, self.opening))

    @property
    def workflow_id(self) -> str:
        return workflow_id(self.run_id, self.undo_execution)

    @property
    def child_run_id(self) -> str | None:
        return self.actor.id if self.actor and self.actor.type == "run" else None

    def has_asked(self, actor: Actor) -> bool:
        """Whether this actor is, or ever was, asked to answer the step, or has answered it as a delegate."""
        held = actor.type == "member" and any(seat.holder == actor.id for seat in self.seats)
        return held or actor == self.actor or any(vote.actor == actor for vote in self.votes)

    @property
    def approval(self) -> ApprovalRequest:
        assert isinstance(self.request, ApprovalRequest)
        return self.request

    @property
    def votes(self) -> list[Accepted]:
        return [seat.vote for seat in self.seats if seat.vote]

    @property
    def undecided(self) -> list[str]:
        """The holders of the seats that have yet to vote."""
        return [seat.holder for seat in self.seats if seat.is_open]

    def unprocessed(self) -> list[PendingAnswer]:
        """The pending answers that may still count, in the order in which they were sent."""
        refused = {refusal.request_id for refusal in self.refusals}
        left = [one for one in self.pending if one.seat is None or self.seats[one.seat].is_open]
        left = [one for one in left if one.request_id not in refused and self.status == "waiting"]
        return sorted(left, key=lambda one: one.sent_at)

    @property
    def client_message_id(self) -> str:
        return message_id(self.run_id, self.subject)


@dataclass(frozen=True)
class SeatChange:
    """What came of a commit's `SeatRequest`."""

    step: StepRecord
    """With its seats as they are to be."""
    events: Sequence[Event] = ()
    nudges: Sequence[str] = ()
    voter: tuple[str, int] | None = None
    refusal: LateRefusal | None = None


class WaitingStep(Model):
    step_id: str
    node_id: str
    kind: str
    assignee: str | None
    candidates: list[str] | None = None
    """Those who may still decide an approval, if it has more than one seat."""
    since: datetime
    deadline: datetime | None = None
    retry: PendingRetry | None = None


class MessageRecord(Model):
    client_message_id: str
    scope: str
    text: str
    mentions: list[str]
    run_id: str
    step_id: str
    node_id: str
    created_at: datetime


class StoredEvent(Event):
    seq: int
    at: datetime


@lru_cache(maxsize=4096)
def step_digest(run_id: str, step_id: str) -> str:
    return hashlib.sha256(f"{run_id}/{step_id}".encode()).hexdigest()[:32]


def agent_run_key(run_id: str, step_id: str, revision: int) -> str:
    """For the record of a facade's run, which goes on through every opening of the same revision."""
    return f"step:{step_digest(run_id, with_revision(step_id, revision))}"


def with_revision(step_id: str, revision: int) -> str:
    return step_id if revision == 1 else f"{step_id}@{revision}"


UNDO_MARK = "/undo-"


def workflow_id(run_id: str, undo_execution: int | None) -> str:
    """Undoing has a workflow of its own, so that the run's can go on sending its last notifications."""
    return f"{run_id}{UNDO_MARK}{undo_execution}" if undo_execution else run_id


def message_id(run_id: str, step_id: str) -> str:
    return f"msg_{step_digest(run_id, step_id)}"


def child_run_id(plan: str, run_id: str, step_id: str) -> str:
    return f"{plan}-{step_digest(run_id, step_id)[:20]}"
