"""All that the kernel remembers. A run that continues as new carries it as JSON, so it is a stored format."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from loopplan.base.shapes import Actor, Failure, JsonObject
from loopplan.language.delays import BusinessDays
from loopplan.model.jobs import Job, JobKind
from loopplan.model.messages import (
    Cause,
    Event,
    Migration,
    PendingRetry,
    Recorded,
    RunError,
    RunResult,
    Seat,
    SeatRequest,
    SoughtStep,
    StepClosed,
    StepFailedUnopened,
    StepOpened,
    Vote,
)
from loopplan.model.tool_approvals import ToolApproval

_BYTES_PER_OPEN_STEP = 64
Input = Literal["answer", "job", "timer", "unknown"]


@dataclass(slots=True)
class Place:
    """Where a thread of the run is: in which branch or pass of which frame."""

    frame: str | None = None
    index: int = 0
    prefix: str = ""
    """What the ids of the steps here begin with."""


@dataclass(slots=True)
class Step:
    """One activation of a node."""

    id: str
    node: str
    place: Place
    input: JsonObject
    cause: Cause | None = None
    """The last thing that went wrong on the way here."""
    size: int = 0
    deadline_timer: int | None = None
    """The number of the timer for its `timeout`."""


@dataclass(slots=True)
class Ballot:
    """What an open approval remembers."""

    seats: list[Seat] = field(default_factory=list)
    initial: JsonObject = field(default_factory=dict)
    voters: list[str] = field(default_factory=list)
    """In the order of their votes."""
    reminders: int = 0
    reminder_timer: int | None = None
    escalation_timer: int | None = None
    of_tool: ToolApproval | None = None
    """Set if it approves an agent's tool call. Its quorum and its delays are then these, and not its node's."""


@dataclass(slots=True)
class Waiting:
    step: Step
    kind: str
    label: str
    recorded: bool = False
    """MongoDB has a record of it."""
    actor: Actor | None = None
    token_hashes: list[str] = field(default_factory=list)
    deliveries: list[str] = field(default_factory=list)
    work: JobKind | None = None
    port_on_time: str | None = None
    is_call: bool = False
    """It counts against the `maxConcurrency` of each `forEach` around it."""
    ballot: Ballot | None = None
    opening: int = 1
    approvals: list[str] = field(default_factory=list)
    """This and the rest are for an agent's step. The open approvals of its tool calls."""
    next_attempt: int | None = None
    """Set while it has no job, because it waits for those approvals or for a place."""
    needs_place: bool = False
    """It must become a call again before its job may run."""
    failure: Failure | None = None
    """Why one of its approvals could not be opened."""

    @property
    def takes_answers(self) -> bool:
        return bool(self.actor or (self.ballot and self.ballot.seats))

    @property
    def inputs(self) -> list[Input]:
        """What could be the next thing to move this step."""
        possible: dict[Input, object] = {
            "answer": self.takes_answers,
            "job": self.deliveries or self.work,
            "timer": self.port_on_time,
        }
        return [kind for kind, is_possible in possible.items() if is_possible] or ["unknown"]


@dataclass(slots=True)
class Scope:
    """What the steps of a run, an item or a pass can read. Only an output that some step reads is kept."""

    names: JsonObject = field(default_factory=dict)
    outputs: JsonObject = field(default_factory=dict)
    size: int = 0


@dataclass(slots=True)
class Leave:
    """Follow the edge from a port."""

    step: Step
    port: str
    output: JsonObject
    place: Place


@dataclass(slots=True)
class Spawn:
    """Begin a frame's next branch, if it has one and room for it."""

    frame: str


@dataclass(slots=True)
class Proceed:
    """Give an agent's step its next job, if the loops around it have room for a call."""

    agent_step: str


Task = Leave | Spawn | Proceed


@dataclass(slots=True)
class Frame:
    """An open parallel, fan-out or loop."""

    step: Step
    members: dict[str, None] = field(default_factory=dict)
    """The waiting steps and frames directly inside it, in order. A set's order would break replay."""
    items: list[Any] = field(default_factory=list)
    """A fan-out's items, or a parallel's branch names."""
    at_once: int = 1
    started: int = 0
    ended: int = 0
    spawning: bool = False
    results: dict[int, Any] = field(default_factory=dict)
    counted: dict[str, None] = field(default_factory=dict)
    blamed: list[str] = field(default_factory=list)
    """The failed steps inside it that have cost it an item or a branch."""
    failures: dict[int, RunError] = field(default_factory=dict)
    """This and the rest are for a list of steps. The items or branches that have failed, by their index."""
    scopes: dict[int, Scope] = field(default_factory=dict)
    """Of the items or the pass that are under way."""
    calls: int = 0
    queue: deque[Task] = field(default_factory=deque)
    """What waits for one of those calls to end."""


@dataclass(slots=True)
class Batch:
    """What has happened since the last commit."""

    events: list[Event] = field(default_factory=list)
    opened: dict[str, StepOpened] = field(default_factory=dict)
    closed: list[StepClosed] = field(default_factory=list)
    retries: dict[str, PendingRetry] = field(default_factory=dict)
    timeouts: dict[str, str | BusinessDays] = field(default_factory=dict)
    business_days: dict[str, BusinessDays] = field(default_factory=dict)
    votes: list[Vote] = field(default_factory=list)
    credentials: dict[int, str] = field(default_factory=dict)
    seat_request: SeatRequest | None = None
    """The kernel takes no further input until the commit's receipt has the reply."""
    sought: dict[str, SoughtStep] = field(default_factory=dict)
    replayed_commit: int | None = None
    """The earlier commit whose results it is replaying."""
    opens_deferred: bool = False
    unopened: list[StepFailedUnopened] = field(default_factory=list)
    blamed: dict[str, bool] = field(default_factory=dict)
    undone: list[str] = field(default_factory=list)
    reversed: list[str] = field(default_factory=list)
    migration: Migration | None = None
    variables_changed: bool = False
    effort: int = 0
    awaiting_time: Leave | None = None
    """An edge that reads the time of a decision, which only the commit's receipt can tell."""


Timer = tuple[datetime, int, str, Job | None]
"""When, a tie-breaker, the step, and the job to try again, if it is not the step itself that is due."""


@dataclass(slots=True)
class Replay:
    """What a resumed or migrated run has left of its earlier executions. `replay.py` explains how it is used."""

    reusable: dict[str, None] = field(default_factory=dict)
    """The steps that have a recorded result, and have not been reached yet."""
    unsafe: dict[str, str | None] = field(default_factory=dict)
    """The steps whose effects have yet to be reused, each with the one request with which it may be opened again."""
    results: list[tuple[tuple[int, int], str, Recorded]] = field(default_factory=list)
    """A heap of the results that have been looked up, in their original order."""
    deferred: dict[str, StepOpened | None] = field(default_factory=dict)
    """The steps that have been reached and are not yet stored. None stands for a timeout that has yet to begin."""
    asked_people: dict[str, None] = field(default_factory=dict)
    """The agents' steps that have waited for an approval, and so let later items of their loops go ahead."""
    is_dry_run: bool = False
    """Nothing is ever opened."""


@dataclass(slots=True)
class Undo:
    """A completed step that is to be reversed."""

    step: Step
    data: JsonObject
    """What its `undo` reads of the run, as it was when the step began."""
    child: str | None = None
    """Set if it is the steps of this child run that are to be reversed, and not the step itself."""
    has_completed: bool = True


@dataclass(slots=True)
class Undoing:
    ending: RunResult
    queue: deque[Undo]
    current: Undo | None = None
    failures: list[Cause] = field(default_factory=list)


@dataclass(slots=True)
class RunState:
    variables: JsonObject
    held: int
    """The bytes of users' data in all this."""
    begun: bool = False
    scope: Scope = field(default_factory=Scope)
    agenda: deque[Task] = field(default_factory=deque)
    waiting: dict[str, Waiting] = field(default_factory=dict)
    frames: dict[str, Frame] = field(default_factory=dict)
    timers: list[Timer] = field(default_factory=list)
    """A heap. A timer that no longer counts stays in it until it is swept."""
    timers_set: int = 0
    jobs: dict[str, Job] = field(default_factory=dict)
    """The jobs that should be running now."""
    detached: dict[str, str] = field(default_factory=dict)
    """The jobs that no step waits for, running or between attempts, and their nodes. They outlast the run."""
    batch: Batch = field(default_factory=Batch)
    commits: int = 0
    ending: RunResult | None = None
    replay: Replay | None = None
    undoing: Undoing | None = None

    @property
    def estimated_bytes(self) -> int:
        return self.held + _BYTES_PER_OPEN_STEP * (len(self.waiting) + len(self.frames))

    def frames_around(self, place: Place) -> Iterator[tuple[Frame, int]]:
        """From the inside out, each with the index of the item, pass or branch that the place is in."""
        while place.frame:
            frame = self.frames[place.frame]
            yield frame, place.index
            place = frame.step.place
