"""What the state layer stores and gives back. Pure."""

from datetime import datetime
from typing import Any, Literal

from loopplan.shapes import Actor, Failure, Model

Dispatch = Literal["started", "pending"]
Mode = Literal["local-skill", "intake-only", "supplier-attached", "plan", "trigger"]
WakeStatus = Literal["pending", "started", "ready", "failed"]


class Entry(Model):
    path: str
    value: Any
    version: int
    event_id: str
    seq: int
    actor: Actor
    updated_at: datetime


class Receipt(Model):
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

    def entry(self) -> Entry:
        return Entry(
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
    """What one event owes one subscriber. While it is pending, it is the outbox's record."""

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

    @property
    def id(self) -> str:
        return wake_id(self.event_id, self.subscriber)

    @property
    def workflow_id(self) -> str:
        return f"wake:{self.subscriber.id}:{self.event_id}:{self.attempt}"

    @property
    def open(self) -> bool:
        return self.status in ("pending", "started")


class Outcome(Model):
    status: Literal["pending", "ready", "failed"]
    output: Any = None
    error: Failure | None = None
    run_id: str | None = None


class Lag(Model):
    pending: int
    oldest_seconds: float
