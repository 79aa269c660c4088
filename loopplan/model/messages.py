"""What passes between the API, the PlanRun workflow and its activities. Pure; histories hold these formats."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, StringConstraints, model_validator

from loopplan.base import jsontext
from loopplan.base.shapes import Actor, Failure, JsonObject, Key, Model, StrictModel
from loopplan.language.delays import BusinessDays
from loopplan.language.steps.end import ReplyStatus
from loopplan.language.times import parse_duration
from loopplan.model.access import Credential
from loopplan.model.jobs import AttemptRecord, FinishedJob, JobKind
from loopplan.model.step_requests import StoredRequest

RUN_WORKFLOW = "PlanRun"
COMMIT, RECORD_IGNORED_SIGNALS, CLOSE_RUN, SIGNAL_TIMES = "commit", "record_strays", "close_run", "signal_times"
RUN_STRETCH, RUN_JOBS = "run_stretch", "run_jobs"
PREPARE_MIGRATION = "prepare_migration"
COMMITS_QUERY = "commits"
ENGINE = 3
"""The version of the kernel's behaviour that new runs get. A run keeps its own to the end, so that it replays."""
DECIDE, CALLBACK, REASSIGN, MIGRATE = "decide", "callback", "reassign", "migrate"

Status = Literal["running", "undoing", "succeeded", "failed", "cancelled"]
OPEN_STATUSES = ("running", "undoing")


class Decision(StrictModel):
    decision: Annotated[str, StringConstraints(max_length=128)]
    """`approved`, `rejected`, or one of the approval's `outcomes`."""
    form: JsonObject | None = None
    idempotency_key: Key
    comment: Annotated[str, StringConstraints(max_length=10_000)] | None = None


class DecisionRequest(Decision):
    """A decision over REST. To approve what has been asked anew, it must name the revision or the token."""

    revision: Annotated[int, Field(ge=1)] | None = None
    token: Key | None = None


class ReportedError(StrictModel):
    code: Key
    message: Annotated[str, StringConstraints(max_length=10_000)] = ""


class Callback(StrictModel):
    output: JsonObject | None = None
    error: ReportedError | None = None
    idempotency_key: Key

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if (self.output is None) == (self.error is None):
            raise ValueError("give either `output` or `error`")
        return self


Answer = Decision | Callback


class Fingerprint(Model):
    """Enough of an answer to know it again."""

    kind: Literal["approval", "callback"]
    key: str
    digest: str


def fingerprint(answer: Answer) -> Fingerprint:
    if isinstance(answer, Decision):
        digest = jsontext.digest([answer.decision, answer.comment or "", *([answer.form] if answer.form else [])])
        return Fingerprint(kind="approval", key=answer.idempotency_key, digest=digest)
    digest = jsontext.digest([answer.output, answer.error and answer.error.model_dump()])
    return Fingerprint(kind="callback", key=answer.idempotency_key, digest=digest)


class Addressed(StrictModel):
    """What a signal has on top of the answer that it carries."""

    step_id: Annotated[str, StringConstraints(max_length=8192)]
    token: Key
    request_id: Key | None = None
    """Lets a REST request tell its own signal from an identical one."""
    credential: Annotated[str, StringConstraints(max_length=2048)] | None = None
    """How the sender signed in to the API, signed by the API."""
    sent_at: AwareDatetime | None = None
    """The sender's word for when it was sent. It is read only to replay what release 0.1.0 made of it."""


class DecideSignal(Addressed, Decision):
    idempotency_key: Key = "signal"


class CallbackSignal(Addressed, Callback):
    idempotency_key: Key = "signal"


class ReassignSignal(Addressed):
    """Only the API sends this. Its token is a MAC of all that it says."""

    seat: Annotated[int, Field(ge=0)]
    to: Annotated[str, StringConstraints(max_length=256)]
    reason: Annotated[str, StringConstraints(max_length=10_000)]
    by: Actor


class MigrateSignal(StrictModel):
    """Only the API sends this. Its token is a MAC of all that it says."""

    request_id: Key
    token: Key
    from_version: int
    version: int
    force: bool
    by: Actor


AnswerSignal = DecideSignal | CallbackSignal
Signal = AnswerSignal | ReassignSignal


class Accepted(Model):
    """An answer that counted: the one that settled a step, or a vote towards its quorum."""

    actor: Actor
    fingerprint: Fingerprint
    request_id: str | None = None
    comment: str | None = None
    decision: str | None = None
    form: str | None = None
    """As JSON text, because MongoDB cannot hold every JSON value."""


class Seat(Model):
    """One member's place in an approval, which votes once. A seat's number is its place in the approval's list."""

    holder: str
    token_hashes: tuple[str, ...] = ()
    vote: Accepted | None = None
    """The holder's, or their delegate's."""
    reassigned_to: str | None = None
    """Set once the holder has been relieved. Whoever takes over has a seat of their own, with another token."""

    @property
    def is_open(self) -> bool:
        return not (self.vote or self.reassigned_to)


class Vote(Model):
    step_id: str
    seat: int
    holder: str
    accepted: Accepted


class SeatRequest(Model):
    """Something about an open approval that only the directory can settle. It has one of the last four keys."""

    step_id: str
    seats: list[Seat]
    reassignment: ReassignSignal | None = None
    delegated: DecideSignal | None = None
    escalation: bool = False
    reminder: int | None = None


class SeatReply(Model):
    seats: list[Seat]
    nudges: tuple[str, ...] = ()
    voter: tuple[str, int] | None = None
    """The delegate whose decision counts, and the seat in which it does."""


class Cause(Model):
    node_id: str
    step_id: str
    port: str | None = None
    code: str | None = None
    message: str | None = None


class RunError(Failure):
    cause: Cause | None = None
    not_undone: list[Cause] = Field([], exclude_if=lambda causes: not causes)
    """The first of the steps whose `undo` failed."""

    @property
    def is_rejection(self) -> bool:
        """Whether it is a rejection that nothing has handled."""
        return self.code == "rejected" and self.cause is not None and self.cause.port == "rejected"


DIVERGED = RunError(
    code="run.diverged",
    message="the workflow no longer matches its record: it was reset, or a database was restored from a backup",
)


class RunReply(Model):
    """What the run's outcome means to the person who asked for it, in the words of the plan's `end`."""

    status: ReplyStatus
    text: str


class RunResult(Model):
    status: Status
    output: JsonObject | None = None
    error: RunError | None = None
    reply: RunReply | None = None


class Event(Model):
    """One line of a run's audit trail. Its number and time are given when it is stored."""

    type: str
    step_id: str | None = None
    node_id: str | None = None
    port: str | None = None
    actor: Actor | None = None
    via: Actor | None = None
    """The agent that acted on the actor's behalf."""
    on_behalf_of: str | None = None
    """The member whose seat a delegate or an admin acted for."""
    to: str | None = None
    """The member whom a reassignment or an escalation brought in."""
    credential: Credential | None = None
    code: str | None = None
    message: str | None = None
    attempt: int | None = None
    items: int | None = Field(None, exclude_if=lambda items: items is None)
    """How many items a fan-out has, as it starts."""


class StepOpened(Model):
    step_id: str
    node_id: str
    request: StoredRequest
    input: JsonObject
    item: str | None = Field(None, exclude_if=lambda item: item is None)
    """In a loop over a list: the item, as JSON text."""


class StepClosed(Model):
    step_id: str
    port: str | None
    """None if the step was fenced."""
    answer: Accepted | None = None
    output: JsonObject | None = None
    """Of an answer. The output of a job is in the record of its attempt."""
    error: Failure | None = None
    reason: Failure | None = None
    """Why it was fenced, if its commit does not show that."""


class StepFailedUnopened(Model):
    """A step that failed before it could ask for anything, or a loop or `parallel` that failed or timed out."""

    step_id: str
    node_id: str
    item: str | None
    port: str
    error: Failure | None = None
    place: int
    """How many of the commit's steps had closed before it."""
    held_approval: bool = False


class SoughtStep(Model):
    """A step of a resumed run, whose result an earlier execution may have recorded."""

    step_id: str
    opened: StepOpened | None
    """None for a loop or a `parallel`, whose only result is that it timed out."""
    has_timeout: bool


class Recorded(Model):
    """How a step ended in an earlier execution."""

    turn: tuple[int, int]
    """The number of the commit that stored it, and its place in that."""
    port: str
    output: JsonObject | None = None
    error: Failure | None = None
    answer: Accepted | None = None
    at: datetime


class Migration(Model):
    request_id: str
    version: int
    input: JsonObject
    has_undo: bool
    is_forced: bool
    callee_versions: dict[str, int] = {}
    """By the step's id: the version that the new plan would call, where an open child run stays on another."""


class PendingRetry(Model):
    """Why a step's latest attempt failed, and when the next one is due."""

    attempt: int
    error: Failure
    next_attempt_at: datetime


class StretchTurn(Model):
    """What a stretch fed the kernel before one commit. See `workflows/kernel/stretch.py`."""

    at: datetime
    driver: str
    """A random name for the activity that chose these inputs."""
    finished: list[FinishedJob] = []
    is_last: bool = False


class Commit(Model):
    """All that one turn of the kernel caused, stored at once and in order."""

    run_id: str
    tenant: str
    number: int
    events: list[Event]
    opened: list[StepOpened]
    closed: list[StepClosed]
    state: JsonObject | None
    """The run's variables, if they changed."""
    ending: RunResult | None
    effort: int = 0
    """How much work the kernel did for it, in small steps."""
    retries: dict[str, PendingRetry] = {}
    """By the step's id."""
    starter: str | None = None
    """The member who started the run, if one did."""
    execution: int = 1
    keeps_records: bool = False
    """Whether the run's engine stores all that a resume needs."""
    reopens: Literal["steps", "undo"] | None = None
    """Set if the steps that it opens may have records from an earlier execution."""
    sought: list[SoughtStep] = []
    unopened: list[StepFailedUnopened] = []
    blamed: dict[str, bool] = {}
    """By a failed step's id: whether that is why its item, branch or run failed. A resume redoes those."""
    undone: list[str] = []
    reversed: list[str] = []
    """Those of them that their own `undo` has reversed, as opposed to the undos in a child run."""
    migration: Migration | None = None
    votes: list[Vote] = []
    seat_request: SeatRequest | None = None
    timeouts: dict[str, str | BusinessDays] = {}
    """By the step's id. They run from the time of the commit."""
    business_days: list[BusinessDays] = []
    """The delays that begin with this commit, and that the receipt must therefore work out."""
    credentials: dict[int, str] = {}
    """By their place among the events: what each answer's signal said of its credential."""
    turn: StretchTurn | None = None
    marks: list[AttemptRecord] = []
    """In a stretch: the start marks of calls that are ready to go as soon as their steps are stored."""


class Lookup(Model):
    """What the directory said of an opened step."""

    error: Failure | None = None
    actor: Actor | None = None
    token_hashes: tuple[str, ...] = ()
    seats: tuple[Seat, ...] = ()
    """An approval has these in place of an actor and its tokens, unless an earlier release opened it."""
    deliveries: tuple[str, ...] = ()
    """Channels that must take the message before it counts as delivered."""
    nudges: tuple[str, ...] = ()
    work: JobKind | None = None
    """The job that produces the step's result, once the deliveries are done."""
    opening: int = 1


class Receipt(Model):
    """The kernel's only source of time and of look-ups. A repeated commit gets the first one's receipt."""

    at: datetime
    lookups: dict[str, Lookup] = {}
    """A message that was delivered by being stored has none, and no step record."""
    refused: Literal["closed", "diverged"] | None = None
    is_repeat: bool = Field(False, exclude=True)
    """The commit had been stored before, so nothing was written this time."""
    seat_reply: SeatReply | None = None
    recorded: dict[str, Recorded | None] = {}
    """For the sought steps, or for as many as fit. None means that there is no result to reuse."""
    business_days: dict[str, datetime] = {}
    """When each of the commit's business days are over, unless their calendar does not exist."""

    def end_of(self, delay: str | BusinessDays) -> datetime | None:
        """When a delay that began with the commit is over."""
        return self.at + parse_duration(delay) if isinstance(delay, str) else self.business_days.get(delay.key)


class IgnoredSignal(Model):
    """A signal that changed nothing. Unless it was malformed, its step's record tells why."""

    number: int
    problem: str | None = None
    code: str | None = None
    """Of the problem."""
    step_id: str | None = None
    token_hash: str = ""
    delegate: tuple[str, int] | None = None
    """The member and the seat that its token names, if it is a delegate's."""
    fingerprint: Fingerprint | None = None


class IgnoredSignals(Model):
    run_id: str
    execution: int = 1
    signals: Annotated[list[IgnoredSignal], Field(min_length=1)]
    commits: int = 0
    """How many commits the workflow has stored. If the record has fewer, it has lost some."""


class SignalRange(Model):
    """The signals whose times are wanted. A run numbers its signals from 0, through all of its executions."""

    run_id: str
    """Or the id of the workflow that undoes the run."""
    execution_id: str
    first_in_execution: int
    start: int
    end: int


class CloseRun(Model):
    run_id: str
    ending: RunResult
    execution: int = 1


class RunFacts(Model):
    """What a run knows of itself."""

    id: str
    tenant: str
    plan: str
    version: int
    key: str | None
    started_by: Actor
    started_at: datetime | None = None
    execution: int = 1
    """A resume, and undoing the run, each begin a new one. Only the latest may write to the record."""


class RunStart(Model):
    """The PlanRun workflow's input."""

    run: RunFacts
    input: JsonObject
    plan: str
    """The compiled plan, as JSON text."""
    engine: int = 1
    carried: str | None = None
    """Where the run stood when it continued as new or was resumed, in the workflow's own terms."""
