"""What the state layer stores and gives back, and what passes between its workflows and their activities."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from loopplan.base.shapes import Actor, Failure, Model
from loopplan.model.messages import RunReply

Dispatch = Literal["started", "pending"]
Mode = Literal["local-skill", "intake-only", "supplier-attached", "plan", "trigger"]
WakeStatus = Literal["pending", "started", "ready", "failed", "handled", "dismissed", "replaced"]
"""A person marks a ready intake request as `handled`, and a failed wake as `dismissed`."""


class StateEntry(Model):
    path: str
    value: Any
    version: int
    event_id: str
    seq: int
    actor: Actor
    updated_at: datetime


class WriteReceipt(Model):
    path: str
    version: int
    event_id: str
    seq: int
    dispatch: Dispatch = "pending"


class Subscriber(Model):
    kind: Literal["agent", "trigger"]
    id: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.id}"


class Skipped(Model):
    """A subscriber whose pattern matched an event that did not wake it, for another reason than a false `when`."""

    subscriber: Subscriber
    reason: Failure


class StateEvent(Model):
    event_id: str
    namespace: str
    seq: int
    path: str
    value: Any
    version: int
    actor: Actor
    at: datetime
    trigger_depth: int
    woke: list[Subscriber] = []
    skipped: list[Skipped] = []

    @property
    def from_dialogue(self) -> bool:
        """Whether this is a request that a person confirmed, and so may later replace."""
        return isinstance(self.value, dict) and "conversation_id" in self.value

    def entry(self) -> StateEntry:
        return StateEntry(
            path=self.path,
            value=self.value,
            version=self.version,
            event_id=self.event_id,
            seq=self.seq,
            actor=self.actor,
            updated_at=self.at,
        )


class Subscription(Model):
    subscriber: Subscriber
    pattern: str
    when: str | None
    mode: Mode
    snapshot: str
    """Names the contract or trigger as it was published."""
    only_from: Actor | None = None


def wake_id(event_id: str, subscriber: Subscriber) -> str:
    return f"{event_id}:{subscriber}"


class Wake(Model):
    """One delivery of one event to one subscriber. While it is pending, it is the outbox's record."""

    tenant: str
    event_id: str
    namespace: str
    seq: int
    path: str
    subscriber: Subscriber
    mode: Mode
    snapshot: str
    trigger_depth: int
    queued_at: datetime
    attempt: int = 1
    status: WakeStatus = "pending"
    run_id: str | None = None
    result_event_id: str | None = None
    error: Failure | None = None
    ended_at: datetime | None = None
    run_ids: list[str] = []
    """The runs of earlier attempts, the reruns and, for a request from a dialogue, every run from when it is stored."""
    handed_out: bool = False
    """The request came from a dialogue, and was given to an agent that can act outside loopplan."""
    reply: RunReply | None = None
    """What a run that failed had to say to the person who asked."""
    closed_by: Actor | None = None
    """Who handled or dismissed it, or replaced its request."""
    trace: str | None = None
    """The `traceparent` of the span that wrote the event."""

    @property
    def id(self) -> str:
        return wake_id(self.event_id, self.subscriber)

    @property
    def workflow_id(self) -> str:
        return self.workflow_ids[-1]

    @property
    def workflow_ids(self) -> list[str]:
        """One for each attempt so far."""
        return [f"wake:{self.subscriber.id}:{self.event_id}:{attempt}" for attempt in range(1, self.attempt + 1)]

    @property
    def open(self) -> bool:
        return self.status in ("pending", "started")

    @property
    def awaits_pickup(self) -> bool:
        return self.mode == "intake-only" and self.status == "ready"

    @property
    def own_runs(self) -> list[str]:
        # After `run.duplicate`, `run_id` names the run that holds the key, which another wake started.
        own = self.run_id and not (self.error and self.error.code == "run.duplicate")
        return list(dict.fromkeys([*self.run_ids, *([self.run_id] if self.run_id and own else [])]))


class ReplyTo(Model):
    """Stored with a run that delivers a request: the wake to report to, and the path for the result."""

    wake_id: str
    attempt: int
    path: str


class Outcome(Model):
    status: Literal["pending", "ready", "failed"]
    output: Any = None
    error: Failure | None = None
    run_id: str | None = None
    reply: RunReply | None = None
    handled: bool = Field(False, exclude=True)


class Lag(Model):
    pending: int
    oldest_seconds: float


WAKE_WORKFLOW, TICK_WORKFLOW = "Wake", "Tick"
WAKE, TICK = "wake", "tick"


class WakeCall(Model):
    """Names a wake and nothing else, so no request's content enters a history."""

    wake_id: str
    attempt: int


class WakeResult(Model):
    error: Failure | None = None
    run_id: str | None = None
    again_after: float | None = None
    """The agent is busy: ask again in so many seconds."""


class Tick(Model):
    tenant: str
    trigger_id: str


class TickCall(Tick):
    key: str
    scheduled_at: datetime
