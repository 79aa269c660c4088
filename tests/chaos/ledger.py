"""What the clients asked, and what they were told."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass
class Start:
    key: str
    run_ids: set[str] = field(default_factory=set)
    """What the request and its repeats were given."""
    cancel: str | None = None
    """The door that a cancellation was sent through, if one was."""
    cancelled: bool = False
    """REST said that it had cancelled the run."""
    end: dict | None = None


@dataclass
class Answer:
    run_id: str
    step_id: str
    body: dict
    outcomes: list[str] = field(default_factory=list)
    """Each outcome or refusal that this very request got, in order."""


@dataclass
class Vote:
    run_id: str
    member: str
    comment: str
    """No other vote has the same."""
    outcome: str | None
    """None if the request may or may not have been carried out."""


@dataclass
class Write:
    path: str
    value: object
    receipts: list[dict]


@dataclass
class Turn:
    session_id: str
    text: str
    told: dict
    result: dict | None = None


@dataclass
class Delivery:
    path: str
    body: dict
    event_ids: set[str]
    """What the delivery and its repeats were acknowledged with."""


@dataclass
class Claim:
    """Its times are the API's own."""

    run_id: str
    step_id: str
    since: datetime
    until: datetime
    fate: str = "answered"


@dataclass
class Ledger:
    starts: list[Start] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    votes: list[Vote] = field(default_factory=list)
    approved_shipments: set[str] = field(default_factory=set)
    writes: list[Write] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)
    """What no fault excuses: a 500, a refusal of a sound request, a process that ended by itself."""
    retries: int = 0
